"""Labelled images: digits from a folder of IDX files, or synthetic ones."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hvbench.config.models import DIGIT_SIDE
from hvbench.config.run import DataConfig
from hvbench.data.choice import Candidate, choose_splits, data_files, require_same_content
from hvbench.data.idx import read_idx
from hvbench.data.splits import Batch, Dataset, require_path, splits_to_hold_out
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts, FileSize, SplitFacts

SIDE = DIGIT_SIDE
CLASSES = 10
_IMAGES_AT_A_TIME = 1024
_FILE_NAME = re.compile(r"(?P<stem>.+?)[-_.](?P<kind>images|labels)[-_.]idx\d[-_.]ubyte")


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, which: np.ndarray) -> "Images":
        return Images(self.pixels[which], self.labels[which])

    def select_in_place(self, which: np.ndarray) -> "Images":
        """Like `select`, but moves the chosen pixels to the front of their array. These images are spoilt by it."""
        chosen = np.flatnonzero(which)
        for start in range(0, len(chosen), _IMAGES_AT_A_TIME):
            part = chosen[start : start + _IMAGES_AT_A_TIME]
            self.pixels[start : start + len(part)] = self.pixels[part]
        return Images(self.pixels[: len(chosen)], self.labels[chosen])

    def sha256(self) -> str:
        """A checksum of all pixels and then all labels, taken without a copy of them."""
        digest = hashlib.sha256()
        for values in (self.pixels, self.labels):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def loss_terms(self, indices: np.ndarray) -> np.ndarray:
        return np.ones(len(indices), np.int64)

    def batch(self, indices: np.ndarray) -> Batch:
        return {"pixels": self.pixels[indices], "labels": self.labels[indices].astype(np.int32)}


def idx_files(path: Path) -> dict[tuple[str, str], list[Path]]:
    """A folder's IDX files by (stem, `images` or `labels`), each in all its spellings. A file means its folder."""
    if path.is_file() and not _FILE_NAME.fullmatch(path.name.removesuffix(".gz")):
        return {}
    spellings: dict[tuple[str, str], list[Path]] = {}
    for name, file in data_files(path if path.is_dir() else path.parent).items():
        match = _FILE_NAME.fullmatch(name)
        if match:
            spellings.setdefault((match["stem"], match["kind"]), []).append(file)
    return spellings


def load_digits(config: DataConfig, resumed: DataFacts | None = None) -> Dataset:
    path = require_path(config)
    spellings = idx_files(path)
    if not spellings:
        raise UserError(
            f"{path} has no IDX files such as train-images-idx3-ubyte.gz. `hvbench data fetch mnist` downloads them."
        )
    files_by_stem: dict[str, list[Path]] = {}
    for (stem, _), files in sorted(spellings.items()):
        files_by_stem.setdefault(stem, []).append(files[0])
        for other in files[1:]:
            require_same_content(files[0], other)
    candidates = [Candidate(stem, tuple(files)) for stem, files in files_by_stem.items()]
    splits = {}
    sizes = {}
    for split, files in choose_splits(candidates, config, path, resumed).items():
        if len(files) == 1:
            lacking = "labels" if "images" in files[0].name else "images"
            raise UserError(f"{files[0]} has no {lacking} file. Each split needs its images and its labels.")
        splits[split] = _read_split(*files)
        sizes[split] = [FileSize.of(file) for file in files]
    return image_dataset(splits, sizes, config)


def image_dataset(splits: dict[str, Images], sizes: dict[str, list[FileSize]], config: DataConfig) -> Dataset:
    """The data set of these splits, with those that are missing held out of the training images.

    It takes the arrays over, so that the images are in memory only once.
    """
    path = require_path(config)
    held_out = splits_to_hold_out(splits, config)
    if held_out:
        # Every twelfth, not the first twelfth: a file may be sorted by label.
        bucket = -np.arange(1, len(splits["train"]) + 1) % config.hold_out_one_in
        splits |= {split: splits["train"].select(bucket == number) for number, split in enumerate(held_out)}
        splits["train"] = splits["train"].select_in_place(bucket >= len(held_out))
    if len(splits["train"]) == 0:
        raise UserError(f"The training files in {path} hold no images.")
    facts = {
        name: SplitFacts(
            examples=len(images),
            bytes=images.pixels.nbytes + images.labels.nbytes,
            files=sizes.get(name, []),
            held_out=name in held_out,
        )
        for name, images in splits.items()
    }
    fingerprint = splits["train"].sha256()
    filled = {name: images for name, images in splits.items() if len(images)}
    return Dataset(dict(filled), DataFacts(kind="images", path=str(path), fingerprint=fingerprint, splits=facts))


def _read_split(images_path: Path, labels_path: Path) -> Images:
    pixels = read_idx(images_path, 3)
    labels = read_idx(labels_path, 1)
    if len(pixels) != len(labels):
        raise UserError(f"{images_path} has {len(pixels):,} images but {labels_path} has {len(labels):,} labels.")
    if pixels.shape[1:] != (SIDE, SIDE):
        raise UserError(f"{images_path} holds {pixels.shape[1]} x {pixels.shape[2]} images, not {SIDE} x {SIDE}.")
    if labels.max(initial=0) >= CLASSES:
        raise UserError(f"{labels_path} has the label {labels.max()}; labels must be 0 to {CLASSES - 1}.")
    return Images(pixels, labels)


def synthetic_digits(side: int = SIDE, pixel_shape: tuple[int, ...] = ()) -> Dataset:
    random = np.random.RandomState(0)
    held_out_images = max(10, 1000 * SIDE**2 // max(side, SIDE) ** 2)  # Fewer of larger images, in the same memory.
    sizes = {"train": 10 * held_out_images, "validation": held_out_images, "test": held_out_images}
    splits = {
        name: Images(
            random.randint(0, 256, (count, side, side, *pixel_shape), np.uint8),
            random.randint(0, CLASSES, count, np.uint8),
        )
        for name, count in sizes.items()
    }
    return Dataset(dict(splits), DataFacts.of_synthetic("images", sizes))
