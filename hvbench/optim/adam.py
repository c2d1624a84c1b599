"""Adam, and the rules that are built on its two moments."""

import tensorflow as tf

from hvbench.config.optimizers import AdamConfig, DecayedMoments, LambConfig, SamConfig
from hvbench.optim.base import Gradients, UpdateRule, l2_norm


class Adam(UpdateRule[AdamConfig]):
    takes_factors = True

    def _make_state(self) -> None:
        self._add_slots("m", "v")

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        updates = self._count_update()
        step_size = learning_rate * tf.sqrt(1 - config.beta2**updates) / (1 - config.beta1**updates)
        kernel = self.kernels.lazy_adam if self.is_lazy else self.kernels.adam
        for name, weight in self.weights.items():
            variables = (weight, self.state[f"m/{name}"], self.state[f"v/{name}"])
            kernel(variables, gradients[name], step_size, config.beta1, config.beta2, config.epsilon)


class LazyAdam(Adam):
    is_lazy = True


class AdamW(UpdateRule[DecayedMoments]):
    _looks_ahead = False

    def _make_state(self) -> None:
        self._add_slots("m", "v")

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        updates = self._count_update()
        for name, weight in self.weights.items():
            if config.weight_decay:
                weight.assign(weight * (1 - learning_rate * config.weight_decay), read_value=False)
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self.state[f"m/{name}"].handle,
                v=self.state[f"v/{name}"].handle,
                beta1_power=config.beta1**updates,
                beta2_power=config.beta2**updates,
                lr=learning_rate,
                beta1=config.beta1,
                beta2=config.beta2,
                # The op adds it before the second moment is corrected.
                epsilon=config.epsilon * tf.sqrt(1 - config.beta2**updates),
                grad=gradients[name],
                use_nesterov=self._looks_ahead,
            )


class NadamW(AdamW):
    _looks_ahead = True


class Sam(AdamW):
    config: SamConfig
    takes_second_gradient = True

    def _make_state(self) -> None:
        super()._make_state()
        # Subtracting the way uphill again would not give the same bits.
        self._before_ascent = {name: tf.Variable(weight) for name, weight in self.weights.items()}

    def ascend(self, gradients: Gradients) -> None:
        norm = tf.linalg.global_norm(list(gradients.values()))
        for name, weight in self.weights.items():
            self._before_ascent[name].assign(weight, read_value=False)
            weight.assign_add(tf.math.divide_no_nan(self.config.rho, norm) * gradients[name], read_value=False)

    def descend(self) -> None:
        for name, weight in self.weights.items():
            weight.assign(self._before_ascent[name], read_value=False)


class Lamb(UpdateRule[LambConfig]):
    def _make_state(self) -> None:
        self._add_slots("m", "v")

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        updates = self._count_update()
        for name, weight in self.weights.items():
            mean = self._move_mean(f"m/{name}", gradients[name], config.beta1)
            mean = mean / (1 - config.beta1**updates)
            square = self._move_mean(f"v/{name}", tf.square(gradients[name]), config.beta2)
            square = square / (1 - config.beta2**updates)
            step = mean / (tf.sqrt(square) + config.epsilon) + config.weight_decay * weight
            weight_norm = l2_norm(weight)
            step_norm = l2_norm(step)
            trust = tf.where(tf.minimum(weight_norm, step_norm) > 0, weight_norm / step_norm, 1.0)
            weight.assign_sub(learning_rate * trust * step, read_value=False)
