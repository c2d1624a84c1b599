"""CIFAR-10 in its binary format: each record is a label, then a red, a green and a blue plane."""

import re
from pathlib import Path

import numpy as np

from hvbench.config.models import CIFAR_SIDE
from hvbench.config.run import DataConfig
from hvbench.data.choice import Candidate, choose_splits, data_files
from hvbench.data.digits import CLASSES, Images, image_dataset
from hvbench.data.splits import Dataset, open_data, require_path
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts, FileSize

_RECORD_BYTES = 1 + 3 * CIFAR_SIDE**2
_MAX_RECORDS = 1_000_000
_TRAINING_PART = re.compile(r"data_batch_\d+\.bin")
_UNPACKED_FOLDER = "cifar-10-batches-bin"


def _cifar_folder(path: Path) -> Path:
    """The folder of the batches, given that folder, one of its files, or the folder the archive was unpacked in."""
    if path.is_file() and path.name.removesuffix(".gz").endswith(".bin"):
        return path.parent
    if (path / _UNPACKED_FOLDER).is_dir():
        return path / _UNPACKED_FOLDER
    return path


def cifar_files(path: Path) -> dict[str, Path]:
    """The files that are called like CIFAR-10's batches, by name."""
    folder = _cifar_folder(path)
    if not folder.is_dir():
        return {}
    return {name: file for name, file in sorted(data_files(folder).items()) if re.search(r"_batch.*\.bin$", name)}


def load_cifar(config: DataConfig, resumed: DataFacts | None = None) -> Dataset:
    path = require_path(config)
    batches = cifar_files(path)
    parts = tuple(file for name, file in batches.items() if _TRAINING_PART.fullmatch(name.rpartition("/")[2]))
    if not parts:
        raise UserError(
            f"{path} has no data_batch_1.bin. Unpack CIFAR-10's binary version there, cifar-10-binary.tar.gz. "
            "The Python version is not read, because opening a pickle runs its code."
        )
    others = [Candidate.of_file(name, file) for name, file in batches.items() if file not in parts]
    candidates = [Candidate("train", parts, stem="data_batch"), *others]
    files = choose_splits(candidates, config, _cifar_folder(path), resumed)
    splits = {}
    sizes = {}
    for split, paths in files.items():
        records = np.concatenate([_read_records(file) for file in paths])
        planes = records[:, 1:].reshape(-1, 3, CIFAR_SIDE, CIFAR_SIDE)
        splits[split] = Images(np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), records[:, 0].copy())
        sizes[split] = [FileSize.of(file) for file in paths]
    return image_dataset(splits, sizes, config)


def _read_records(path: Path) -> np.ndarray:
    with open_data(path) as file:
        content = bytearray()
        while record := file.read(_RECORD_BYTES):
            content += record
            if len(content) > _MAX_RECORDS * _RECORD_BYTES:
                raise UserError(f"{path} holds more than {_MAX_RECORDS:,} images. Divide it.")
    if not content or len(content) % _RECORD_BYTES:
        raise UserError(
            f"{path} has {len(content):,} bytes, and each image takes {_RECORD_BYTES:,}. "
            "It is cut short, or not CIFAR-10."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    label = records[:, 0].max()
    if label >= CLASSES:
        raise UserError(f"{path} has the label {label}; labels must be 0 to {CLASSES - 1}.")
    return records
