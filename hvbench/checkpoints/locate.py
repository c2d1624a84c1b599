"""From whatever path a user gives (a run, a folder, a prefix, one file) to the checkpoint it means."""

import dataclasses
import glob
import re
from collections.abc import Callable
from pathlib import Path

from hvbench.checkpoints import keras_file
from hvbench.checkpoints.bundle import index_file, open_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.errors import UserError
from hvbench.rundir.layout import BEST_NAME, PERIODIC_NAME, RunDirectory, loss_in_name

STATE_FILE = "checkpoint"
_SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_FILES = (*_SAVED_MODEL_GRAPHS, "fingerprint.pb", "keras_metadata.pb")
_BUNDLE_FILE = re.compile(r"(.+)\.(index|meta|data-\d+-of-\d+)")


def step_in_name(path: Path) -> int | None:
    match = re.search(r"[-_](\d+)(\.weights)?(\.keras|\.h5|\.hdf5|\.json)?$", path.name)
    return int(match[1]) if match else None


def _own_bundles(folder: Path, is_own: Callable[[str], object]) -> list[Path]:
    """By step. An export or an average that the user put beside them is not the run's."""
    prefixes = (file.with_suffix("") for file in folder.glob("*.index"))
    return sorted((prefix for prefix in prefixes if is_own(prefix.name)), key=lambda p: step_in_name(p) or 0)


def periodic_checkpoints(run: RunDirectory) -> list[Path]:
    return _own_bundles(run.checkpoints, PERIODIC_NAME.fullmatch)


def best_checkpoints(run: RunDirectory) -> list[Path]:
    """The best last."""
    return sorted(_own_bundles(run.best_checkpoints, BEST_NAME.fullmatch), key=lambda p: -loss_in_name(p.name))


def best_and_periodic(run: RunDirectory) -> list[Path]:
    return [*best_checkpoints(run), *periodic_checkpoints(run)]


def run_checkpoints(run: RunDirectory) -> list[Path]:
    """One per saved step, oldest first."""
    by_step = {step_in_name(prefix) or 0: prefix for prefix in best_and_periodic(run)}
    return [by_step[step] for step in sorted(by_step)]


def _oldest_first(paths: list[Path]) -> list[Path]:
    # Copying resets file times, so names are the better guide where they differ only in a counter at the end.
    stems = {re.sub(r"^val_loss=[\d.]+|\d+(?=(\.[a-z]\w*)*$)", "", path.name) for path in paths}
    if len(stems) == 1 and all(step_in_name(path) is not None for path in paths):
        return sorted(paths, key=lambda path: (step_in_name(path), path))
    files = {path: index_file(path) if index_file(path).exists() else path for path in paths}
    return sorted(paths, key=lambda path: (files[path].exists() and files[path].stat().st_mtime, path))


def _is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _SAVED_MODEL_FILES) or index_file(_variables(folder)).is_file()


def _variables(saved_model: Path) -> Path:
    return saved_model / "variables" / "variables"


def all_checkpoints(path: Path) -> list[Path]:
    """Those that `path` means, oldest first; never empty."""
    if index_file(path).is_file():
        found = [path]
    elif path.is_file() and keras_file.is_keras(path):
        found = [keras_file.whole_of(path)]
    elif path.is_dir():
        found = _in_folder(path)
    elif path.is_file() and (path.name == STATE_FILE or path.name in _SAVED_MODEL_FILES):
        found = _in_folder(path.parent)
    elif path.is_file() and (match := _BUNDLE_FILE.fullmatch(path.name)):
        found = [path.with_name(match[1])]
    elif path.is_file() and path.parent.name.startswith("assets") and _has_graph(path.parent.parent):
        found = [path.parent.parent]
    elif any(path.parent.glob(f"{glob.escape(path.name)}.data-*-of-*")):
        found = [path]
    elif path.is_file():
        raise UserError(f"{path} is not part of a TensorFlow checkpoint (.index, .data-*), SavedModel or Keras file.")
    else:
        raise UserError(f"There is no checkpoint at {path}: no such file, folder or prefix.")
    return [p.parents[1] if p.parts[-2:] == ("variables",) * 2 and _has_graph(p.parents[1]) else p for p in found]


def _has_graph(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _SAVED_MODEL_GRAPHS)


def _in_folder(folder: Path) -> list[Path]:
    if RunDirectory(folder).manifest.is_file():
        if found := run_checkpoints(RunDirectory(folder)):
            return found
        raise UserError(f"The run {folder} has no checkpoint: it has not saved one yet, or ran with --benchmark.")
    if _is_saved_model(folder):
        return [folder]
    files = [file for file in folder.iterdir() if not file.name.startswith(".")]
    bundles = {file.with_name(match[1]) for file in files if (match := _BUNDLE_FILE.fullmatch(file.name))}
    others = {keras_file.whole_of(file) for file in files if keras_file.is_keras(file) or _has_graph(file)}
    found = _oldest_first([*bundles, *others])
    newest = _named_by_state_file(folder)
    if newest and (newest in found or not found):
        found = [path for path in found if path != newest] + [newest]
    if not found:
        raise UserError(f"{folder} holds no checkpoint: no .index, saved_model.pb, .keras or .h5 file.")
    return found


def _named_by_state_file(folder: Path) -> Path | None:
    if not (folder / STATE_FILE).is_file():
        return None
    with (folder / STATE_FILE).open(encoding="utf-8-sig", errors="replace") as file:
        match = re.search(r'^model_checkpoint_path: *"(.+)"', file.read(1 << 16), re.MULTILINE)
    # Often an absolute path on the machine that trained.
    return folder / re.split(r"[/\\]", match[1])[-1] if match else None


def open_checkpoint(path: Path) -> Checkpoint:
    """The newest checkpoint at `path`."""
    found = all_checkpoints(path)[-1]
    if found.is_file():
        return keras_file.open_keras(found)
    if found.is_dir() and not index_file(found).is_file():
        return _open_saved_model(found)
    return open_bundle(found)


def _open_saved_model(folder: Path) -> Checkpoint:
    bundle = open_bundle(_variables(folder))
    graph_files = [folder / name for name in _SAVED_MODEL_FILES if (folder / name).is_file()]
    assets = sorted(file for file in folder.glob("assets*/**/*") if file.is_file())
    faults = bundle.faults + ([] if _has_graph(folder) else [f"{folder / _SAVED_MODEL_GRAPHS[0]} is missing."])
    files = [*bundle.files, *graph_files, *assets]
    return dataclasses.replace(bundle, path=folder, format="SavedModel", files=files, faults=faults)
