"""Sentence pairs as token ids, read one pair at a time so that a rank never holds the corpus."""

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hvbench.config.run import RunConfig
from hvbench.data.splits import Batch, Dataset
from hvbench.data.vocabulary import EOS, FIRST_PIECE, PAD
from hvbench.rundir.manifest import DataFacts

TOKEN_DTYPE = np.dtype("<i4")
OFFSET_DTYPE = np.dtype("<i8")
# The start and end marks count towards max_length.
MARKS = 2
SIDES = ("source", "target")
_SENTENCES_AT_A_TIME = 1 << 20


def pad_sentences(sentences: Sequence[Sequence[int] | np.ndarray], max_length: int) -> np.ndarray:
    """One row per sentence: its tokens, cut if need be, the end mark, then padding."""
    cut = [sentence[: max_length - MARKS] for sentence in sentences]
    rows = np.full((len(cut), max(map(len, cut)) + 1), PAD, np.int32)
    for row, sentence in zip(rows, cut, strict=True):
        row[: len(sentence)] = sentence
        row[len(sentence)] = EOS
    return rows


@dataclass(frozen=True)
class TokenPairs:
    offsets: np.ndarray
    """Pair i's source is tokens offsets[2i] to offsets[2i + 1]; its target follows, up to offsets[2i + 2]."""
    read_tokens: Callable[[int, int], np.ndarray]
    max_length: int
    references: list[str] | None = None
    """The targets as the user wrote them, for BLEU."""

    def __len__(self) -> int:
        return len(self.offsets) // 2

    def loss_terms(self, indices: np.ndarray) -> np.ndarray:
        return self.lengths("target", indices)

    def lengths(self, side: str, indices: np.ndarray) -> np.ndarray:
        """The lengths of these pairs' sentences on one side, as a batch holds them: cut, and with the end mark."""
        numbers = 2 * indices + SIDES.index(side)
        return np.minimum(self.offsets[numbers + 1] - self.offsets[numbers], self.max_length - MARKS) + 1

    def longest_sentence(self) -> int:
        """The largest of all `lengths`, on either side."""
        tokens = 0
        for start in range(0, len(self.offsets) - 1, _SENTENCES_AT_A_TIME):
            offsets = self.offsets[start : start + _SENTENCES_AT_A_TIME + 1]
            tokens = max(tokens, int(np.diff(offsets).max()))
        return min(tokens, self.max_length - MARKS) + 1

    def sources(self, indices: np.ndarray) -> list[np.ndarray]:
        return self._sentences(2 * indices)

    def batch(self, indices: np.ndarray) -> Batch:
        sides = {"source": self.sources(indices), "target": self._sentences(2 * indices + 1)}
        return {name: pad_sentences(sentences, self.max_length) for name, sentences in sides.items()}

    def _sentences(self, numbers: np.ndarray) -> list[np.ndarray]:
        return list(map(self.read_tokens, self.offsets[numbers].tolist(), self.offsets[numbers + 1].tolist()))


class TokenFile:
    """Reads ranges of tokens from a file. A memory map's pages would show as the rank's ever growing memory."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        width = TOKEN_DTYPE.itemsize
        return np.frombuffer(os.pread(self._descriptor, (stop - start) * width, start * width), TOKEN_DTYPE)


def max_length_of(split: str, config: RunConfig) -> int:
    return config.data.max_length if split == "train" else config.eval.max_length


def synthetic_pairs(config: RunConfig, vocabulary_size: int) -> Dataset:
    """A data set with log-normal lengths, targets about as long as their sources, and Zipf-like token frequencies."""
    random = np.random.RandomState(0)
    sizes = {"train": 20_000, "validation": 256, "test": 256}
    spread = 0.5
    splits = {}
    for split, count in sizes.items():
        typical = random.lognormal(np.log(config.data.synthetic_length - 1) - spread**2 / 2, spread, (count, 1))
        lengths = np.rint(typical * random.normal(1, 0.12, (count, 2))).clip(1, max_length_of(split, config))
        offsets = np.concatenate([[0], lengths.ravel().cumsum()]).astype(OFFSET_DTYPE)
        ranks = (vocabulary_size - FIRST_PIECE + 1) ** random.random_sample(offsets[-1])
        tokens = (FIRST_PIECE - 1 + ranks).astype(TOKEN_DTYPE)
        splits[split] = TokenPairs(offsets, _slicer(tokens), max_length_of(split, config))
    return Dataset(dict(splits), DataFacts.of_synthetic("text", sizes))


def _slicer(tokens: np.ndarray) -> Callable[[int, int], np.ndarray]:
    return lambda start, stop: tokens[start:stop]
