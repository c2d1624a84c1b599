"""Tokens travel through the model packed, one row each. Only attention sees sentences, and so padding."""

from collections.abc import Callable

import tensorflow as tf

from hvbench.data.vocabulary import PAD

MASKED = -1e9


def take_rows(matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """tf.gather with a dense gradient. Horovod would allgather a sparse one, which does not scale."""

    @tf.custom_gradient
    def take(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        count = tf.shape(values)[0]
        return tf.gather(values, rows), lambda gradient: tf.math.unsorted_segment_sum(gradient, rows, count)

    return take(tf.convert_to_tensor(matrix))


class Packing:
    """Where the real tokens of a padded [sentences, length] batch are."""

    def __init__(self, padded_ids: tf.Tensor) -> None:
        self._sentences, self.length = tf.unstack(tf.shape(padded_ids))
        real = padded_ids != PAD
        self._slots = tf.cast(tf.where(tf.reshape(real, [-1]))[:, 0], tf.int32)
        self.positions = self._slots % self.length
        self.padding_bias = tf.where(real, 0.0, MASKED)[:, None, None, :]

    def ids(self, padded_ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(padded_ids, [-1]), self._slots)

    def to_heads(self, packed: tf.Tensor, heads: int) -> tf.Tensor:
        """[tokens, width] to [sentences, heads, length, width / heads]."""
        padded = tf.scatter_nd(self._slots[:, None], packed, [self._sentences * self.length, packed.shape[1]])
        split = tf.reshape(padded, [self._sentences, self.length, heads, packed.shape[1] // heads])
        return tf.transpose(split, [0, 2, 1, 3])

    def from_heads(self, by_head: tf.Tensor) -> tf.Tensor:
        width = by_head.shape[1] * by_head.shape[3]
        return take_rows(tf.reshape(tf.transpose(by_head, [0, 2, 1, 3]), [-1, width]), self._slots)
