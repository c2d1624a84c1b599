"""One sparse layer's locality-sensitive hash tables. docs/sparse.md describes them."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.config.networks import BIN_SIZE, Sampling
from hvbench.kernels.sparse import Vectors


class Choice(NamedTuple):
    active: tf.Tensor
    """[examples, active neurons], each example's labels first."""
    buckets: tf.Tensor
    """[examples, tables]"""
    is_missed: tf.Tensor
    """For each label, whether none of its example's buckets held it."""
    drawn: tf.Tensor
    """For each example, how many of its last neurons are random ones."""


class HashTables:
    def __init__(self, ops: Any, sampling: Sampling, kernel: tf.Variable) -> None:
        """`kernel` has a row for each neuron. The tables are empty until `fill`."""
        self._ops = ops
        self._sampling = sampling
        self._kernel = kernel
        shapes = {
            "bins": [sampling.tables, sampling.hashes, BIN_SIZE],
            "offered": [sampling.tables, sampling.buckets],
            "neurons": [sampling.tables, sampling.buckets, sampling.reservoir],
        }
        self.variables = {name: tf.Variable(tf.zeros(shape, tf.int32)) for name, shape in shapes.items()}

    def draw_hashes(self, random: np.random.RandomState) -> None:
        bins = self.variables["bins"]
        width = self._kernel.shape[1]
        needed = bins.shape.num_elements()
        coordinates = np.concatenate([random.permutation(width) for _ in range(-(-needed // width))])
        bins.assign(coordinates[:needed].reshape(bins.shape).astype(np.int32))

    def fill(self, random: np.random.RandomState) -> None:
        self._ops.hvbench_fill_tables(self._kernel, self.variables["bins"], *self._to_change(random))

    def insert(self, buckets: np.ndarray, neurons: np.ndarray, random: np.random.RandomState) -> None:
        """Each neuron into its own bucket of each table."""
        self._ops.hvbench_insert_neurons(buckets, neurons, self._sampling.buckets, *self._to_change(random))

    def choose(self, inputs: Vectors, labels: Vectors | None, keys: tf.Tensor) -> Choice:
        """`keys`, one for each example, decide the neurons that fill up."""
        forced = labels[:2] if labels else (tf.zeros_like(keys, tf.int32), tf.zeros([0], tf.int32))
        size = self._sampling.active
        tables = self.variables.values()
        active, buckets, is_missed, drawn = self._ops.hvbench_active_neurons(
            self._kernel.shape, *inputs, *forced, *tables, keys, size, self._sampling.reserved if labels else 0
        )
        buckets = tf.ensure_shape(buckets, [None, self._sampling.tables])
        return Choice(
            tf.ensure_shape(active, [None, size]),
            buckets,
            tf.ensure_shape(is_missed, [None]),
            tf.ensure_shape(drawn, [None]),
        )

    def _to_change(self, random: np.random.RandomState) -> tuple[Any, ...]:
        offered = self.variables["offered"]
        neurons = self.variables["neurons"]
        return offered.handle, neurons.handle, self._sampling.reservoir, np.int64(random.randint(1 << 31))
