"""What the training loop needs from an update rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import tensorflow as tf

from hvbench.kernels.stock import Kernels

Variables = Mapping[str, tf.Variable]
Gradients = Mapping[str, tf.Tensor]
Config = TypeVar("Config")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    total: Callable[[tf.Tensor], tf.Tensor] = tf.identity
    """The sum over all ranks. All must call it."""


class UpdateRule(ABC, Generic[Config]):
    takes_second_gradient = False
    """Then `ascend` gets the first, and `apply` the one of the same batch at the weights that it left."""
    is_lazy = False
    """It changes nothing where the gradient is 0, so `apply` also takes a gradient as `Factors`."""

    def __init__(self, config: Config, weights: Variables, kernels: Kernels) -> None:
        self.config = config
        self.weights = weights
        self.kernels = kernels
        self.state: dict[str, tf.Variable] = {}
        """What a checkpoint saves of the rule."""
        self.result: Variables = weights
        """The weights that are evaluated and saved."""
        self._make_state()

    @abstractmethod
    def _make_state(self) -> None: ...

    @abstractmethod
    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        """Traced into a graph, and run only if the gradients are finite."""

    def ascend(self, gradients: Gradients) -> None:
        """Traced too."""

    def descend(self) -> None:
        """Undoes `ascend`."""

    def after_update(self, ranks: Ranks) -> None:
        """Outside the graph, on all ranks together."""

    def use_result(self) -> None:
        """Puts `result` into the model."""

    def use_training_weights(self) -> None:
        """Gives the model the weights of the next gradient, after `use_result`."""

    def before_snapshot(self) -> None:
        """Brings `state` up to date."""

    def after_restore(self) -> None:
        self.use_training_weights()

    def _add_slots(self, *slots: str) -> None:
        """One of each for every weight, and a count of the updates."""
        self.state |= {
            f"{slot}/{name}": tf.Variable(tf.zeros_like(w)) for name, w in self.weights.items() for slot in slots
        }
        self.state["updates"] = tf.Variable(0, dtype=tf.int64)

    def _count_update(self) -> tf.Tensor:
        """From 1."""
        return tf.cast(self.state["updates"].assign_add(1), tf.float32)

    def _move_mean(self, slot: str, value: tf.Tensor, decay: float | tf.Tensor) -> tf.Tensor:
        return self.state[slot].assign(decay * self.state[slot] + (1 - decay) * value)


def length(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(values))


def as_matrix(values: tf.Tensor) -> tf.Tensor:
    """Inputs by outputs."""
    return tf.reshape(values, [-1, values.shape[-1]])
