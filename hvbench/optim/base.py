"""What the training loop needs from an update rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import tensorflow as tf

from hvbench.kernels.stock import Kernels

Variables = Mapping[str, tf.Variable]
Gradients = Mapping[str, tf.Tensor]
Config = TypeVar("Config")


@dataclass
class Ranks:
    """The job as a rule sees it that shares work out between the ranks. This class serves a lone rank."""

    rank: int = 0
    count: int = 1
    exchanged_bytes: int = 0
    """The size of an allreduce with the traffic of all collectives so far."""

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """The sum over all ranks. All must call it."""
        return values

    def joined(self, vector: tf.Tensor) -> tf.Tensor:
        """The vectors of all ranks, end to end. All must call it."""
        return vector


class UpdateRule(ABC, Generic[Config]):
    """Turns gradients into changes of the weights. A rule defines `_make_state` and `apply`; the rest is optional."""

    takes_second_gradient = False
    """Whether a step computes two gradients of its batch: one for `ascend`, then one at the new weights for `apply`."""
    takes_factors = False
    """Whether `apply` takes a gradient as `Factors`, and so never makes a matrix of it."""
    is_lazy = False
    """Whether the rule changes nothing where the gradient is 0. Its factors may then be sparse."""
    is_linear = False
    """Whether twice the gradients give twice the update. Most rules instead divide by the gradients' size."""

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
    def _make_state(self) -> None:
        """Creates the rule's variables in `state`."""

    @abstractmethod
    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        """Updates the weights. It is traced into a graph, and runs only if the gradients are finite."""

    def ascend(self, gradients: Gradients) -> None:
        """Moves the weights to where the second gradient is taken. It is traced into a graph."""

    def descend(self) -> None:
        """Undoes `ascend`."""

    def share_work(self, ranks: Ranks) -> None:
        """Plans which rank does what. It is called before `apply` is traced, if all ranks get the same gradients."""

    def after_update(self, ranks: Ranks) -> None:
        """Work that follows an update outside the graph. All ranks call it together."""

    def use_result(self) -> None:
        """Puts `result` into the model."""

    def use_training_weights(self) -> None:
        """Gives the model the weights of the next gradient, after `use_result`."""

    def before_snapshot(self) -> None:
        """Brings `state` up to date."""

    def after_restore(self) -> None:
        """Brings the model in line with a `state` and a `result` that were read from a checkpoint."""
        self.use_training_weights()

    def _add_slots(self, *slots: str) -> None:
        """Adds to `state` a variable `SLOT/WEIGHT` of zeros for every slot and weight, and a count of the updates."""
        for name, weight in self.weights.items():
            for slot in slots:
                self.state[f"{slot}/{name}"] = tf.Variable(tf.zeros_like(weight))
        self.state["updates"] = tf.Variable(0, dtype=tf.int64)

    def _count_update(self) -> tf.Tensor:
        """Counts this update and returns its number, which is 1 for the first."""
        return tf.cast(self.state["updates"].assign_add(1), tf.float32)

    def _move_mean(self, slot: str, value: tf.Tensor, decay: float | tf.Tensor) -> tf.Tensor:
        """Moves the exponential mean in `state[slot]` towards `value`, and returns the new mean."""
        return self.state[slot].assign(decay * self.state[slot] + (1 - decay) * value)


def is_embedding(weight_name: str) -> bool:
    """Whether the weight is a table with a row for each token."""
    return "embedding" in weight_name


def l2_norm(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(values))


def as_matrix(values: tf.Tensor) -> tf.Tensor:
    """Reshapes a weight to [inputs, outputs]: all axes but the last become one."""
    return tf.reshape(values, [-1, values.shape[-1]])
