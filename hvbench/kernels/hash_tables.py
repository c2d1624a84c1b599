"""One sparse layer's locality-sensitive hash tables. docs/sparse.md describes them."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.config.networks import BIN_SIZE, Sampling
from hvbench.kernels.factors import Vectors


class Choice(NamedTuple):
    """The neurons that the tables chose for each example of a batch."""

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
        self._bins = tf.Variable(tf.zeros([sampling.tables, sampling.hashes, BIN_SIZE], tf.int32))
        self._offered = tf.Variable(tf.zeros([sampling.tables, sampling.buckets], tf.int32))
        self._neurons = tf.Variable(tf.zeros([sampling.tables, sampling.buckets, sampling.reservoir], tf.int32))
        self.variables = {"bins": self._bins, "offered": self._offered, "neurons": self._neurons}
        """What a checkpoint saves, in the order in which the op that chooses neurons takes them."""

    def draw_hashes(self, random: np.random.RandomState) -> None:
        """Draws new hash functions, each a bin of input coordinates. The tables must then be filled again."""
        width = self._kernel.shape[1]
        needed = self._bins.shape.num_elements()
        permutations = [random.permutation(width) for _ in range(math.ceil(needed / width))]
        coordinates = np.concatenate(permutations)[:needed]
        self._bins.assign(coordinates.reshape(self._bins.shape).astype(np.int32))

    def fill(self, random: np.random.RandomState) -> None:
        """Rebuilds the tables from the neurons' present weights."""
        self._ops.hvbench_fill_tables(self._kernel, self._bins, *self._writing_arguments(random))

    def insert(self, buckets: np.ndarray, neurons: np.ndarray, random: np.random.RandomState) -> None:
        """Inserts each of `neurons` into every table, in the buckets that its row of `buckets` names."""
        self._ops.hvbench_insert_neurons(buckets, neurons, self._sampling.buckets, *self._writing_arguments(random))

    def choose(self, inputs: Vectors, labels: Vectors | None, keys: tf.Tensor) -> Choice:
        """Chooses each example's active neurons: its labels if given, then its buckets' neurons, then random ones.

        `keys`, one for each example, seed the random neurons.
        """
        if labels is None:
            label_counts = tf.zeros_like(keys, tf.int32)
            label_ids = tf.zeros([0], tf.int32)
            reserved = 0
        else:
            label_counts = labels.lengths
            label_ids = labels.ids
            reserved = self._sampling.reserved
        size = self._sampling.active
        active, buckets, is_missed, drawn = self._ops.hvbench_active_neurons(
            self._kernel.shape, *inputs, label_counts, label_ids, *self.variables.values(), keys, size, reserved
        )
        return Choice(
            active=tf.ensure_shape(active, [None, size]),
            buckets=tf.ensure_shape(buckets, [None, self._sampling.tables]),
            is_missed=tf.ensure_shape(is_missed, [None]),
            drawn=tf.ensure_shape(drawn, [None]),
        )

    def _writing_arguments(self, random: np.random.RandomState) -> tuple[Any, ...]:
        """The last arguments of both ops that change the tables."""
        seed = np.int64(random.randint(1 << 31))
        return self._offered.handle, self._neurons.handle, self._sampling.reservoir, seed
