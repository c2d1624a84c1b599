"""Opening one checkpoint, whatever its format."""

import dataclasses
from pathlib import Path

from hvbench.checkpoints import keras_file
from hvbench.checkpoints.bundle import index_file, open_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.pytorch import layout
from hvbench.checkpoints.pytorch.opening import open_pytorch
from hvbench.checkpoints.v1_file import open_v1, v1_files

_SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
SAVED_MODEL_FILES = (*_SAVED_MODEL_GRAPHS, "fingerprint.pb", "keras_metadata.pb")


def open_one(path: Path) -> Checkpoint:
    """Opens a prefix, a SavedModel's folder or a single file, as `locate` finds them."""
    if index_file(path).is_file():
        return open_bundle(path)
    if path.is_file() and keras_file.is_keras(path):
        return keras_file.open_keras(path)
    if path.is_dir():
        return _open_saved_model(path) if is_saved_model(path) else open_pytorch(path)
    if v1_files(path):
        return open_v1(path)
    if layout.is_pytorch_file(path):
        return open_pytorch(path)
    return open_bundle(path)  # It names the missing index.


def has_graph(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _SAVED_MODEL_GRAPHS)


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SAVED_MODEL_FILES) or index_file(_variables(folder)).is_file()


def _variables(saved_model: Path) -> Path:
    return saved_model / "variables" / "variables"


def _open_saved_model(folder: Path) -> Checkpoint:
    bundle = open_bundle(_variables(folder))
    graph_files = [folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()]
    assets = sorted(file for file in folder.glob("assets*/**/*") if file.is_file())
    faults = list(bundle.faults)
    if not has_graph(folder):
        faults.append(f"{folder / _SAVED_MODEL_GRAPHS[0]} is missing.")
    files = [*bundle.files, *graph_files, *assets]
    return dataclasses.replace(bundle, path=folder, format="SavedModel", files=files, faults=faults)
