"""One shape for all passes over sentence pairs, for kernels that are compiled for each shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hvbench.data.batching import BatchStream
from hvbench.data.splits import Batch
from hvbench.data.token_pairs import SIDES, TokenPairs
from hvbench.data.vocabulary import PAD

# The shape fits the largest batch of this many steps. So about one later step in as many has a batch that is larger.
SAMPLED_STEPS = 400
# Tensor cores want the sides of a matrix in multiples of 8.
_SIZE_UNIT = 8


@dataclass(frozen=True)
class PassShape:
    sentences: int
    length: int
    """Tokens of the longest sentence on either side, with its end mark."""
    source_rows: int
    """Tokens of all sentences together."""
    target_rows: int

    def padded_size(self, side: str, axis: str, needed: int) -> int:
        """The size to which one axis of a side is padded. It is this shape's, whatever a batch that fits needs."""
        if axis == "sentences":
            return self.sentences
        if axis == "length":
            return self.length
        return self.source_rows if side == "source" else self.target_rows

    def long_enough_for(self, batch: Batch) -> "PassShape":
        """This shape, unless a submission has made a sentence longer than any in the data."""
        last_column = max(np.flatnonzero((batch[side] != PAD).any(axis=0)).max(initial=0) for side in SIDES)
        length = self.length
        while length <= last_column:
            length *= 2
        return PassShape(self.sentences, length, max(self.source_rows, length), max(self.target_rows, length))

    def parts_that_fit(self, batch: Batch) -> list[Batch]:
        """The whole batch in order, in as few parts as can be. No sentence may be longer than `length`."""
        source_tokens = (batch["source"] != PAD).sum(axis=1)
        target_tokens = (batch["target"] != PAD).sum(axis=1)
        parts = []
        start = 0
        while start < len(source_tokens):
            fits = source_tokens[start:].cumsum() <= self.source_rows
            fits &= target_tokens[start:].cumsum() <= self.target_rows
            stop = start + min(int(fits.sum()), self.sentences)
            parts.append({side: batch[side][start:stop] for side in SIDES})
            start = stop
        return parts


def shape_for_one_rank(stream: BatchStream, pairs: TokenPairs) -> PassShape:
    """A shape that holds all of the stream's passes in a sample of its steps, and any sentence of the data.

    It does not depend on where a launch starts, so a resumed run computes in the same shape, and so the same bits.
    """
    length = min(_rounded_up(pairs.longest_sentence()), pairs.max_length)
    sentences = 1
    rows = dict.fromkeys(SIDES, length)
    for indices in stream.sample_of_passes(SAMPLED_STEPS):
        sentences = max(sentences, len(indices))
        for side in SIDES:
            rows[side] = max(rows[side], int(pairs.lengths(side, indices).sum()))
    return PassShape(sentences, length, _rounded_up(rows["source"]), _rounded_up(rows["target"]))


def shape_for_all(shapes: Sequence[PassShape]) -> PassShape:
    """The smallest shape that holds each of the shapes."""
    return PassShape(
        sentences=max(shape.sentences for shape in shapes),
        length=max(shape.length for shape in shapes),
        source_rows=max(shape.source_rows for shape in shapes),
        target_rows=max(shape.target_rows for shape in shapes),
    )


def _rounded_up(size: int) -> int:
    return size + -size % _SIZE_UNIT
