"""The ranks of a user's program, talking beside whatever that program itself sends through Horovod."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.recording.rank_group import RankGroup, Result
from hvbench.training.horovod_ranks import HorovodRanks


class GraphRanks(HorovodRanks):
    """The ranks with their collectives in named graphs, which another thread than the program's may use.

    Horovod pairs tensors by name, and ignores the name of an eager op: the program's `allgather` on one rank would
    meet ours on another. Only in a graph do ops keep their names.
    """

    def all_gather(self, value: Result) -> list[Result]:
        return _unpickled(*_graph(_all_gather)(_pickled(value)))

    def gather(self, value: Result) -> list[Result]:
        received, sizes = _graph(_gather)(_pickled(value))
        return _unpickled(received, sizes) if self.is_chief else []

    def count(self, condition: bool) -> int:
        return int(_graph(_count)(np.array([condition], np.uint8)))

    def from_chief(self, work: Callable[[], Result]) -> Result:
        return RankGroup.from_chief(self, work)


@functools.cache
def _graph(collective: Callable[[tf.Tensor], Any]) -> Callable[[np.ndarray], Any]:
    """The collective as a graph that runs on the CPU and takes bytes."""

    @tf.function(autograph=False)
    def on_cpu(payload: tf.Tensor) -> Any:
        with tf.device("CPU:0"):
            return collective(payload)

    # A concrete function stays a graph under `tf.config.run_functions_eagerly`.
    traced = on_cpu.get_concrete_function(tf.TensorSpec([None], tf.uint8))

    def call(payload: np.ndarray) -> Any:
        with tf.device("CPU:0"):
            return traced(tf.constant(payload))

    return call


def _all_gather(payload: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    received = hvd.allgather(payload, name="hvbench_all_gather")
    sizes = hvd.allgather(tf.shape(payload), name="hvbench_all_gather_sizes")
    return received, sizes


def _gather(payload: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    all_to_rank_0 = tf.pad(tf.shape(payload), [[0, hvd.size() - 1]])
    return hvd.alltoall(payload, splits=all_to_rank_0, name="hvbench_gather")


def _count(flag: tf.Tensor) -> tf.Tensor:
    return hvd.allreduce(tf.cast(flag[0], tf.int32), op=hvd.Sum, name="hvbench_count")


def _pickled(value: object) -> np.ndarray:
    return np.frombuffer(pickle.dumps(value), np.uint8)


def _unpickled(received: tf.Tensor, sizes: tf.Tensor) -> list[Any]:
    parts = np.split(received.numpy(), sizes.numpy().cumsum()[:-1])
    return [pickle.loads(part.tobytes()) for part in parts]
