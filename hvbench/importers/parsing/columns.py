"""The columns of many rows of text, found in the text's bytes. A string for each of millions of cells is too slow."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

_WORD_BYTES = 8
_MAX_COMPARED_BYTES = 64
# It lets the last cell be read at the same width as any other.
_PADDING = "\0" * (_MAX_COMPARED_BYTES + 1)
# The bits of a word that belong to a cell, by how many of its bytes do.
_MASKS = np.array([256**count - 1 for count in range(_WORD_BYTES + 1)], np.uint64)


class Coded(NamedTuple):
    """A value for each row, as a list of values and each row's place in it."""

    values: list[Any]
    codes: np.ndarray

    def of_row(self, row: int) -> Any:
        return self.values[self.codes[row]]


class Column:
    """One cell of each row, as the bytes of `content` from its start to its end."""

    def __init__(self, content: bytes, starts: np.ndarray, ends: np.ndarray) -> None:
        self._content = content
        follows_space = np.frombuffer(content, np.uint8)[starts] == ord(" ")
        self._starts = np.where(follows_space, starts + 1, starts)
        self.lengths = ends - self._starts
        """Each cell's bytes, not counting one space before it."""

    def texts_of(self, rows: np.ndarray) -> list[str]:
        """The cells of some rows, without the space around them."""
        starts = self._starts[rows]
        ends = starts + self.lengths[rows]
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return [self._content[start:end].decode().strip() for start, end in spans]

    def first_bytes(self, count: int) -> np.ndarray:
        """The first bytes of each cell, at most 64. A shorter cell comes with whatever follows it."""
        from_each_byte = np.ndarray(len(self._content) - count, f"S{count}", self._content, strides=(1,))
        return from_each_byte[self._starts]

    def coded(self) -> Coded:
        """The cells as text. They are compared eight bytes at a time, and a very long one counts as unlike any."""
        longest = self.lengths.max()
        word_count = math.ceil(longest.clip(1, _MAX_COMPARED_BYTES) / _WORD_BYTES)
        words = self.first_bytes(word_count * _WORD_BYTES).view("<u8").reshape(-1, word_count)
        parts = []
        for number in range(word_count):
            bytes_in_cell = (self.lengths - number * _WORD_BYTES).clip(0, _WORD_BYTES)
            parts.append(words[:, number] & _MASKS[bytes_in_cell])
        if longest > _MAX_COMPARED_BYTES:
            parts.append(np.where(self.lengths > _MAX_COMPARED_BYTES, self._starts, -1))
        codes, first_rows = combinations(parts, len(self.lengths))
        return Coded(self.texts_of(first_rows), codes)


def split_columns(text: str, delimiter: str, places: dict[str, int]) -> dict[str, Column]:
    """The columns at these places, by name. Every line must reach each place, and quotes mean nothing."""
    content = f"\n{text}\n{_PADDING}".encode()
    characters = np.frombuffer(content, np.uint8)
    borders = np.flatnonzero((characters == ord(delimiter)) | (characters == ord("\n")))
    borders_before_rows = np.flatnonzero(characters[borders] == ord("\n"))[:-1]
    by_row = sliding_window_view(borders, max(places.values(), default=0) + 2)[borders_before_rows]
    by_place = np.ascontiguousarray(by_row.T)
    return {name: Column(content, by_place[place] + 1, by_place[place + 1]) for name, place in places.items()}


def combinations(columns: list[np.ndarray], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """A code for each row that stands for its numbers in all these columns, and the first row with each such code."""
    combined = np.zeros(row_count, np.int64)
    for column in columns:
        if (column == column[0]).all():
            continue
        codes, different = pd.factorize(column)
        if combined.any():
            codes, _ = pd.factorize(combined * len(different) + codes)
        combined = codes
    if not combined.any():
        return combined, np.zeros(1, int)
    # pandas numbers values as they first appear, so a code's first row is where the highest code so far rises.
    return combined, np.flatnonzero(np.diff(np.maximum.accumulate(combined), prepend=-1))
