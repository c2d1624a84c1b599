"""Keras's .keras and .h5 files. Only arrays are read: the model's config, which can hold code, is never parsed."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hvbench.checkpoints.containers import READ_ERRORS, StoredMember, listed_shards, require_plausible
from hvbench.checkpoints.model import Checkpoint, Tensor, numpy_type
from hvbench.checkpoints.roles import role_of
from hvbench.errors import UserError

_SHARD_MAP = ".weights.json"
_SHARD = re.compile(r"(.+)_\d{5}\.weights\.h5")
_WEIGHTS_MEMBER = "model.weights.h5"


@contextmanager
def _arrays(path: Path) -> Iterator[Any]:
    """Opens the HDF5 file of weights, which in a .keras file is a member of the zip archive."""
    import h5py  # In each function, because every training rank loads this module and opens no such file.

    with ExitStack() as stack:
        source: Any = path
        if path.suffix == ".keras":
            file = stack.enter_context(path.open("rb"))
            archive = zipfile.ZipFile(file)
            member = archive.getinfo(_WEIGHTS_MEMBER)
            require_plausible(path, sum(info.file_size for info in archive.infolist()))
            source = StoredMember(file, member) if member.compress_type == zipfile.ZIP_STORED else archive.open(member)
        yield stack.enter_context(h5py.File(source, "r"))


def is_keras(path: Path) -> bool:
    return path.name.endswith((".keras", ".h5", ".hdf5", _SHARD_MAP))


def is_plain_hdf5(path: Path) -> bool:
    """Whether it has arrays at its top level only, as data and predictions do. Keras puts weights into groups."""
    import h5py

    if path.suffix not in (".h5", ".hdf5"):
        return False
    try:
        with h5py.File(path, "r") as file:
            return len(file) > 0 and all(_is_array(file, name) for name in file)
    except READ_ERRORS:
        return False


def _is_array(file: Any, name: str) -> bool:
    """Whether the entry is an array in this file. A link to another file is not followed."""
    import h5py

    return isinstance(file.get(name, getlink=True), h5py.HardLink) and isinstance(file[name], h5py.Dataset)


def whole_of(path: Path) -> Path:
    """The file that lists all shards, given one shard of sharded weights. Any other path stays as it is."""
    match = _SHARD.fullmatch(path.name)
    if match is None:
        return path
    listing = path.with_name(match[1] + _SHARD_MAP)
    return listing if listing.exists() else path


def open_keras(path: Path) -> Checkpoint:
    if not path.name.endswith(_SHARD_MAP):
        return _open_file(path)
    files = listed_shards(path)
    shards = [_open_file(file) for file in files if file.is_file()]
    tensors = {}
    shard_by_name = {}
    for shard in shards:
        for tensor in shard.tensors:
            tensors[tensor.name] = tensor
            shard_by_name[tensor.name] = shard
    return Checkpoint(
        path=path,
        format="Keras",
        files=[*(shard.path for shard in shards), path],
        tensors=list(tensors.values()),
        faults=[f"{file} is missing." for file in files if not file.is_file()],
        read=lambda name: shard_by_name[name].read(name),
        has_checksums=False,
    )


def _open_file(path: Path) -> Checkpoint:
    import h5py

    tensors = []

    def add(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise UserError(f"{path} keeps {name} in another file. Keras never does that, so it is not opened.")
        dtype = _dtype_name(item)
        require_plausible(path, item.nbytes)
        role = role_of(name, item.shape, dtype, ())
        tensors.append(Tensor(name, item.shape, dtype, role, item.id.get_storage_size()))

    try:
        with _arrays(path) as arrays:
            arrays.visititems(add)
    except READ_ERRORS as error:
        raise UserError(f"{path} is damaged, or not a Keras file: {error}") from None

    def read(name: str) -> np.ndarray:
        try:
            with _arrays(path) as arrays:
                values = np.asarray(arrays[name])
                return values.view(numpy_type("bfloat16")) if _is_bfloat16(arrays[name]) else values
        except READ_ERRORS as error:
            raise UserError(f"{path} is damaged: {name}: {error}.") from None

    archives = [path] if path.suffix == ".keras" else []
    return Checkpoint(
        path=path,
        format="Keras",
        files=[path],
        tensors=tensors,
        faults=[],
        read=read,
        archives=archives,
        has_checksums=bool(archives),
    )


def _dtype_name(dataset: Any) -> str:
    if _is_bfloat16(dataset):
        return "bfloat16"
    if dataset.dtype.kind in "OS":
        return "string"
    return dataset.dtype.name


def _is_bfloat16(dataset: Any) -> bool:
    return dataset.attrs.get("dtype") == "bfloat16"
