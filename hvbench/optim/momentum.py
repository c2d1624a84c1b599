"""Gradient descent, plain and with momentum."""

import tensorflow as tf

from hvbench.config.optimizers import HeavyBallConfig, NesterovConfig, SgdConfig
from hvbench.optim.base import Gradients, UpdateRule


class Sgd(UpdateRule[SgdConfig]):
    is_linear = True

    def _make_state(self) -> None:
        pass

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        for name, weight in self.weights.items():
            weight.assign_sub(learning_rate * gradients[name], read_value=False)


class Momentum(UpdateRule[HeavyBallConfig | NesterovConfig]):
    is_linear = True

    def _make_state(self) -> None:
        self._add_slots("m")

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        self._count_update()
        for name, weight in self.weights.items():
            gradient = gradients[name]
            if config.weight_decay:
                gradient = gradient + config.weight_decay * weight
            tf.raw_ops.ResourceApplyMomentum(
                var=weight.handle,
                accum=self.state[f"m/{name}"].handle,
                lr=learning_rate,
                grad=gradient,
                momentum=config.beta1,
                use_nesterov=config.name == "nesterov",
            )
