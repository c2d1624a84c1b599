"""The collectives of an update rule that shares its work out. They are timed and counted as exchange."""

from collections.abc import Callable

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.optim.base import Ranks
from hvbench.probe.step_timer import StepTimer


def total(values: tf.Tensor | np.ndarray, name: str = "of_the_rule") -> tf.Tensor:
    """The sum of `values` over all ranks."""
    return hvd.allreduce(tf.convert_to_tensor(values), op=hvd.Sum, name=name)


class RuleRanks(Ranks):
    def __init__(self, timer: StepTimer) -> None:
        super().__init__(hvd.rank(), hvd.size())
        self._timer = timer

    def total(self, values: tf.Tensor) -> tf.Tensor:
        summed = self._timed(total, values)
        self.exchanged_bytes += _size_bytes(summed)
        return summed

    def joined(self, vector: tf.Tensor) -> tf.Tensor:
        vectors = self._timed(lambda own: hvd.allgather(own, name="parts_of_the_rule"), vector)
        self.exchanged_bytes += _size_bytes(vectors) // 2  # An allgather sends half as much as an allreduce.
        return vectors

    def _timed(self, collective: Callable[[tf.Tensor], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        with self._timer.exchanging(after="update_s"):
            return collective(values)


def _size_bytes(values: tf.Tensor) -> int:
    return values.shape.num_elements() * values.dtype.size
