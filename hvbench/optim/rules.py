"""Each rule is one class and one line in RULES. Its `state` is what a checkpoint saves of it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import tensorflow as tf

from hvbench.config.optimizers import AdamConfig, SgdConfig

Variables = Mapping[str, tf.Variable]
Gradients = Mapping[str, tf.Tensor]


class UpdateRule(Protocol):
    state: dict[str, tf.Variable]

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None: ...


class Sgd:
    def __init__(self, config: SgdConfig, weights: Variables) -> None:
        self._weights = weights
        self.state: dict[str, tf.Variable] = {}

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        for name, weight in self._weights.items():
            weight.assign_sub(learning_rate * gradients[name], read_value=False)


class Adam:
    def __init__(self, config: AdamConfig, weights: Variables) -> None:
        self._config, self._weights = config, weights
        self.state = {f"{slot}/{name}": tf.Variable(tf.zeros_like(w)) for name, w in weights.items() for slot in "mv"}
        self.state["updates"] = tf.Variable(0, dtype=tf.int64)

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self._config
        updates = tf.cast(self.state["updates"].assign_add(1), tf.float32)
        shared = {
            "beta1": config.beta1,
            "beta2": config.beta2,
            "beta1_power": config.beta1**updates,
            "beta2_power": config.beta2**updates,
            "epsilon": config.epsilon,
            "lr": learning_rate,
        }
        for name, weight in self._weights.items():
            slots = {slot: self.state[f"{slot}/{name}"].handle for slot in "mv"}
            tf.raw_ops.ResourceApplyAdam(var=weight.handle, grad=gradients[name], **slots, **shared)


RULES: dict[str, Callable[[Any, Variables], UpdateRule]] = {"sgd": Sgd, "adam": Adam}
