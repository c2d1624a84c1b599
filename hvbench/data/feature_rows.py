"""Examples for Bolt's networks, as flat arrays in memory or in the cache, and their batches."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hvbench.data.feature_files import Example
from hvbench.data.splits import Batch
from hvbench.terminal import Progress

_DTYPES: dict[str, np.dtype] = {"labels": np.dtype("<f8"), "ids": np.dtype("<u4"), "values": np.dtype("<f4")}
_EDGE_DTYPE = np.dtype("<i8")
_EDGES = "edges"
_EXAMPLES_AT_A_TIME = 256


@dataclass(frozen=True)
class FeatureRows:
    arrays: dict[str, np.ndarray]
    """Each part of an `Example`, end to end."""
    edges: np.ndarray
    """[examples + 1, parts]: where each example starts in each of the arrays."""
    log_values: bool = False

    @classmethod
    def of(cls, **parts: tuple[np.ndarray, np.ndarray]) -> Self:
        """Builds the rows from `labels`, `ids` and `values`, each given as its examples' lengths and its entries."""
        lengths = np.stack([parts[name][0] for name in _DTYPES], axis=1)
        edges = np.concatenate([np.zeros((1, len(_DTYPES)), np.int64), lengths.cumsum(axis=0)])
        return cls({name: parts[name][1].ravel().astype(dtype) for name, dtype in _DTYPES.items()}, edges)

    @classmethod
    def open(cls, folder: Path, log_values: bool) -> Self:
        """Maps the files that `write_rows` wrote. Raises ValueError or OSError if one is cut short."""
        edges = np.memmap(folder / _EDGES, _EDGE_DTYPE, mode="r").reshape(-1, len(_DTYPES))
        arrays = {}
        for (name, dtype), size in zip(_DTYPES.items(), edges[-1], strict=True):
            if (folder / name).stat().st_size != size * dtype.itemsize:
                raise ValueError(f"{name} has the wrong size")
            arrays[name] = np.memmap(folder / name, dtype, mode="r") if size else np.zeros(0, dtype)
        return cls(arrays, edges, log_values)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def loss_terms(self, indices: np.ndarray) -> np.ndarray:
        return np.ones(len(indices), np.int64)

    def batch(self, indices: np.ndarray) -> Batch:
        batch = {"examples": indices.astype(np.int64)}
        starts = self.edges[indices].T
        lengths = (self.edges[indices + 1] - self.edges[indices]).T
        for name, starts_in_array, counts in zip(_DTYPES, starts, lengths, strict=True):
            starts_in_batch = counts.cumsum() - counts
            places = np.repeat(starts_in_array - starts_in_batch, counts) + np.arange(counts.sum())
            batch[name] = np.asarray(self.arrays[name][places])
            batch[f"{name}_lengths"] = np.asarray(counts, np.int32)
        if self.log_values:
            batch["values"] = np.sign(batch["values"]) * np.log1p(np.abs(batch["values"]))
        return batch


def write_rows(examples: Iterator[Example], folder: Path, activity: str) -> None:
    """Writes the examples into `folder`, as one flat file for each of their parts and one for the edges."""
    ends = np.zeros(len(_DTYPES), np.int64)
    count = 0
    with Progress(activity) as progress, (folder / _EDGES).open("wb") as edges:
        edges.write(ends.astype(_EDGE_DTYPE).tobytes())
        for name in _DTYPES:
            (folder / name).touch()
        while chunk := list(itertools.islice(examples, _EXAMPLES_AT_A_TIME)):
            lengths = np.array([list(map(len, example)) for example in chunk])
            chunk_ends = ends + lengths.cumsum(axis=0)
            edges.write(chunk_ends.astype(_EDGE_DTYPE).tobytes())
            for (name, dtype), part in zip(_DTYPES.items(), zip(*chunk, strict=True), strict=True):
                with (folder / name).open("ab") as file:
                    file.write(np.fromiter(itertools.chain.from_iterable(part), dtype).tobytes())
            ends = chunk_ends[-1]
            count += len(chunk)
            progress.update(count)
