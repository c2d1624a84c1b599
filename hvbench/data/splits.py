"""What every data set offers to training, and how files are assigned to splits."""

import gzip
import re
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

SPLITS = ("train", "validation", "test")
# Tried in this order. WMT names both of its held-out sets "newstest".
_SPLIT_PATTERNS = {
    "validation": r"(?<![a-z])(val|valid|validation|dev)(?![a-z])|newstest2013",
    "test": r"test|t10k",
    "train": r"train",
}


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


def data_files(folder: Path) -> dict[str, Path]:
    """By name without `.gz`. Where a file is there both packed and unpacked, the unpacked one counts."""
    files = sorted((p for p in folder.iterdir() if p.is_file() and not p.name.startswith(".")), reverse=True)
    return {file.name.removesuffix(".gz"): file for file in files}


def assign_splits(stems: Iterable[str], config: DataConfig, folder: Path) -> dict[str, str]:
    """Which file name, without its ending, is which split."""
    stems = sorted(stems)
    chosen = {split: stem for split in SPLITS if (stem := getattr(config, split)) is not None}
    for split, stem in chosen.items():
        if stem not in stems:
            raise UserError(f"data.{split} is {stem}, but {folder} has only {', '.join(stems)}.")
    guesses = {stem: _guess_split(stem) for stem in stems if stem not in chosen.values()}
    for split in SPLITS:
        candidates = [stem for stem, guess in guesses.items() if guess == split]
        if split == "train" and not candidates:
            candidates = [stem for stem, guess in guesses.items() if guess is None]
        if split in chosen or not candidates:
            continue
        if len(candidates) > 1:
            raise UserError(
                f"In {folder}, any of {', '.join(candidates)} could be the {split} split. "
                f"Choose one: --set data.{split}={candidates[0]}"
            )
        chosen[split] = candidates[0]
    if "train" not in chosen:
        raise UserError(f"{folder} has no training split among {', '.join(stems)}. Name one: --set data.train=NAME")
    return chosen


def _guess_split(stem: str) -> str | None:
    return next((split for split, pattern in _SPLIT_PATTERNS.items() if re.search(pattern, stem.lower())), None)


def splits_to_hold_out(present: Iterable[str], config: DataConfig) -> list[str]:
    missing = [split for split in ("validation", "test") if split not in set(present)]
    return missing if config.hold_out and "validation" in missing else []


@contextmanager
def open_data(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is cut short, damaged or not gzip ({error}). Get the file again.") from None
