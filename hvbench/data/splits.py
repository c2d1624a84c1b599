"""What every data set offers to training, and what the readers of all kinds share."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, cast

import numpy as np

from hvbench.config.run import DataConfig
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts

Batch = dict[str, np.ndarray]


class Split(Protocol):
    def __len__(self) -> int: ...

    def loss_terms(self, indices: np.ndarray) -> np.ndarray:
        """For each example, how many terms it adds to the loss: 1 for an image, its target tokens for a sentence."""

    def batch(self, indices: np.ndarray) -> Batch: ...


@dataclass(frozen=True)
class Dataset:
    splits: dict[str, Split]
    """`train`, and those of `validation` and `test` that have examples."""
    facts: DataFacts


def require_path(config: DataConfig) -> Path:
    assert config.path is not None
    path = Path(config.path)
    if not path.exists():
        raise UserError(f"There is no data at {path}. Check the path, or download a data set: hvbench data fetch.")
    return path


def splits_to_hold_out(present: Iterable[str], config: DataConfig) -> list[str]:
    """The splits to take out of the training data. With a validation split, a missing test split stays missing."""
    missing = [split for split in ("validation", "test") if split not in set(present)]
    if config.hold_out and "validation" in missing:
        return missing
    return []


@contextmanager
def open_data(path: Path) -> Iterator[IO[bytes]]:
    """Opens a plain or gzipped file. Damage that shows while it is read becomes a UserError."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is cut short, damaged or not gzip ({error}). Get the file again.") from None
