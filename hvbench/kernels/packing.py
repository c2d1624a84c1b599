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
    """A batch of sentences with one row for each token, as arrays or as tensors.

    Spare rows follow the last sentence. They hold PAD, and nothing may depend on them.
    """

    ids: Any
    positions: Any
    starts: Any
    """Each sentence's first row, and the end of the last."""
    rows: Any
    """[sentences, length]: the row of each token, and -1 for padding."""
    slots: Any
    """Where each row is in `rows`, flattened."""


_VECTOR = tf.TensorSpec([None], tf.int32)
PACKING_SPEC = Packing(
    ids=_VECTOR, positions=_VECTOR, starts=_VECTOR, rows=tf.TensorSpec([None, None], tf.int32), slots=_VECTOR
)


def pack(padded_ids: np.ndarray, name: str = "", padded_size: PaddedSize = exact_size) -> Packing:
    """Packs a [sentences, length] matrix of ids. `padded_size` gets `name`, and may ask for spare room on each axis."""
    sentences, positions = np.nonzero(padded_ids != PAD)
    tokens = len(positions)
    sentence_count = padded_size(name, "sentences", padded_ids.shape[0])
    length = padded_size(name, "length", padded_ids.shape[1])
    row_count = padded_size(name, "rows", tokens)

    def with_spare_rows(by_token: np.ndarray) -> np.ndarray:
        by_row = np.zeros(row_count, np.int32)
        by_row[:tokens] = by_token
        return by_row

    rows = np.full((sentence_count, length), -1, np.int32)
    rows[sentences, positions] = np.arange(tokens)
    return Packing(
        ids=with_spare_rows(padded_ids[sentences, positions]),
        positions=with_spare_rows(positions),
        starts=np.searchsorted(sentences, np.arange(sentence_count + 1)).astype(np.int32),
        rows=rows,
        slots=with_spare_rows(sentences * length + positions),
    )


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
    """[sentences, heads, length, width / heads] to [rows, width], the inverse of `to_heads`."""
    width = by_head.shape[1] * by_head.shape[3]
    return take_rows(tf.reshape(tf.transpose(by_head, [0, 2, 1, 3]), [-1, width]), packing.slots)
