"""Each rule is one class and one line in RULES. Its `state` is what a checkpoint saves of it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import tensorflow as tf

from hvbench.config.optimizers import AdamConfig, SgdConfig
from hvbench.kernels.stock import Kernels

Variables = Mapping[str, tf.Variable]
Gradients = Mapping[str, tf.Tensor]


class UpdateRule(Protocol):
    state: dict[str, tf.Variable]

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None: ...


class Sgd:
    def __init__(self, config: SgdConfig, weights: Variables, kernels: Kernels) -> None:
        self._weights = weights
        self.state: dict[str, tf.Variable] = {}

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        for name, weight in self._weights.items():
            weight.assign_sub(learning_rate * gradients[name], read_value=False)


class Adam:
    def __init__(self, config: AdamConfig, weights: Variables, kernels: Kernels) -> None:
        self._config, self._weights, self._kernels = config, weights, kernels
        self.state = {f"{slot}/{name}": tf.Variable(tf.zeros_like(w)) for name, w in weights.items() for slot in "mv"}
        self.state["updates"] = tf.Variable(0, dtype=tf.int64)

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self._config
        updates = tf.cast(self.state["updates"].assign_add(1), tf.float32)
        step_size = learning_rate * tf.sqrt(1 - config.beta2**updates) / (1 - config.beta1**updates)
        for name, weight in self._weights.items():
            variables = (weight, self.state[f"m/{name}"], self.state[f"v/{name}"])
            self._kernels.adam(variables, gradients[name], step_size, config.beta1, config.beta2, config.epsilon)


RULES: dict[str, Callable[[Any, Variables, Kernels], UpdateRule]] = {"sgd": Sgd, "adam": Adam}
