"""Tokens travel through a model packed, one row each, so that no work is spent on padding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.data.vocabulary import PAD

PaddedSize = Callable[[str, str, int], int]
"""From the name of an input, its axis (`rows`, `sentences` or `length`) and the size it needs, to the size it gets."""


def exact_size(name: str, axis: str, needed: int) -> int:
    return needed


class Packing(NamedTuple):
    """Arrays or tensors. Spare rows follow the last sentence; they hold PAD, and nothing may depend on them."""

    ids: Any
    positions: Any
    starts: Any
    """Each sentence's first row, and the end of the last."""
    rows: Any
    """[sentences, length]: the row of each token, and -1 for padding."""
    slots: Any
    """Where each row is in `rows`, flattened."""


PACKING_SPEC = Packing(*(tf.TensorSpec([None] * axes, tf.int32) for axes in (1, 1, 1, 2, 1)))


def pack(padded_ids: np.ndarray, name: str = "", padded_size: PaddedSize = exact_size) -> Packing:
    sentences, positions = np.nonzero(padded_ids != PAD)
    shape = [padded_size(name, *axis) for axis in zip(("sentences", "length"), padded_ids.shape, strict=True)]
    rows = np.full(shape, -1, np.int32)
    rows[sentences, positions] = np.arange(len(positions))
    by_row = np.zeros((3, padded_size(name, "rows", len(positions))), np.int32)
    by_row[:, : len(positions)] = padded_ids[sentences, positions], positions, sentences * shape[1] + positions
    starts = np.searchsorted(sentences, np.arange(shape[0] + 1)).astype(np.int32)
    return Packing(by_row[0], by_row[1], starts, rows, by_row[2])


def take_rows(matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """tf.gather with a dense gradient."""

    @tf.custom_gradient
    def take(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        # A count that is known now need not pass from the forward cluster to the backward one under XLA.
        count = values.shape[0] or tf.shape(values)[0]
        return tf.gather(values, rows), lambda gradient: tf.math.unsorted_segment_sum(gradient, rows, count)

    return take(matrix)


def to_heads(packed: tf.Tensor, packing: Packing, heads: int) -> tf.Tensor:
    """[rows, width] to [sentences, heads, length, width / heads]. Padding repeats the first row."""
    split = tf.reshape(packed, [-1, heads, packed.shape[1] // heads])
    return tf.transpose(take_rows(split, tf.maximum(packing.rows, 0)), [0, 2, 1, 3])


def from_heads(by_head: tf.Tensor, packing: Packing) -> tf.Tensor:
    width = by_head.shape[1] * by_head.shape[3]
    return take_rows(tf.reshape(tf.transpose(by_head, [0, 2, 1, 3]), [-1, width]), packing.slots)
