"""CIFAR-10 in its binary format: each record is a label, then a red, a green and a blue plane."""

import re
from pathlib import Path

import numpy as np

from hvbench.config.models import CIFAR_SIDE
from hvbench.config.run import DataConfig
from hvbench.data.digits import CLASSES, Images, image_dataset
from hvbench.data.splits import Dataset, data_files, open_data, require_path
from hvbench.errors import UserError
from hvbench.rundir.manifest import FileSize

_RECORD_BYTES, _MAX_RECORDS = 1 + 3 * CIFAR_SIDE**2, 1_000_000
_NAMES = {"train": r"data_batch_\d+\.bin", "test": r"test_batch\.bin"}
_UNPACKED_FOLDER = "cifar-10-batches-bin"


def cifar_files(path: Path) -> dict[str, list[Path]]:
    """By split. Naming one of the files, or the folder that the archive was unpacked in, means their folder."""
    folder = path.parent if path.name.removesuffix(".gz").endswith(".bin") and path.is_file() else path
    folder = folder / _UNPACKED_FOLDER if (folder / _UNPACKED_FOLDER).is_dir() else folder
    files = sorted(data_files(folder).items()) if folder.is_dir() else []
    found = {split: [file for name, file in files if re.fullmatch(form, name)] for split, form in _NAMES.items()}
    return {split: own for split, own in found.items() if own}


def load_cifar(config: DataConfig) -> Dataset:
    path = require_path(config)
    if "train" not in (files := cifar_files(path)):
        raise UserError(
            f"{path} has no data_batch_1.bin. Unpack CIFAR-10's binary version there, cifar-10-binary.tar.gz. "
            "The Python version is not read, because opening a pickle runs its code."
        )
    splits = {}
    for split, paths in files.items():
        records = np.concatenate(list(map(_read_records, paths)))
        planes = records[:, 1:].reshape(-1, 3, CIFAR_SIDE, CIFAR_SIDE)
        splits[split] = Images(np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), records[:, 0].copy())
    return image_dataset(splits, {split: list(map(FileSize.of, paths)) for split, paths in files.items()}, config)


def _read_records(path: Path) -> np.ndarray:
    with open_data(path) as file:
        content = b"".join(
            chunk for _, chunk in zip(range(_MAX_RECORDS), iter(lambda: file.read(_RECORD_BYTES), b""), strict=False)
        )
        if file.read(1):
            raise UserError(f"{path} holds more than {_MAX_RECORDS:,} images. Divide it.")
    if not content or len(content) % _RECORD_BYTES:
        raise UserError(
            f"{path} has {len(content):,} bytes, and each image takes {_RECORD_BYTES:,}. "
            "It is cut short, or not CIFAR-10."
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    if (label := records[:, 0].max()) >= CLASSES:
        raise UserError(f"{path} has the label {label}; labels must be 0 to {CLASSES - 1}.")
    return records
