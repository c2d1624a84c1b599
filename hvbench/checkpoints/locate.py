"""From whatever path a user gives (a run, a folder, a prefix, one file) to the checkpoint it means."""

import glob
import re
from pathlib import Path

from hvbench.checkpoints import keras_file
from hvbench.checkpoints.bundle import index_file
from hvbench.checkpoints.formats import SAVED_MODEL_FILES, has_graph, is_saved_model, open_one
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import require_no_strangers
from hvbench.checkpoints.pytorch import layout as pytorch_layout
from hvbench.checkpoints.steps import STATE_FILE, named_by_state_file, oldest_first
from hvbench.checkpoints.v1_file import is_v1_file, prefix_of, v1_files
from hvbench.errors import UserError
from hvbench.rundir.layout import BEST_NAME, PERIODIC_NAME, RunDirectory, loss_in_name, step_in_name
from hvbench.rundir.records import records_of

_BUNDLE_FILE = re.compile(r"(.+)\.(index|meta|data-\d+-of-\d+)")


def _bundles_named(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """The prefixes whose names match, by step. So an export or an average that lies beside them is left out."""
    prefixes = [file.with_suffix("") for file in folder.glob("*.index")]
    matching = [prefix for prefix in prefixes if pattern.fullmatch(prefix.name)]
    return sorted(matching, key=lambda prefix: step_in_name(prefix.name))


def periodic_checkpoints(run: RunDirectory) -> list[Path]:
    return _bundles_named(run.checkpoints, PERIODIC_NAME)


def best_checkpoints(run: RunDirectory) -> list[Path]:
    """The checkpoints that the run keeps for their validation loss, the best last."""
    return sorted(_bundles_named(run.best_checkpoints, BEST_NAME), key=lambda prefix: -loss_in_name(prefix.name))


def best_and_periodic(run: RunDirectory) -> list[Path]:
    return [*best_checkpoints(run), *periodic_checkpoints(run)]


def run_checkpoints(run: RunDirectory) -> list[Path]:
    """One checkpoint for each step that the run has saved, oldest first."""
    by_step = {step_in_name(prefix.name): prefix for prefix in best_and_periodic(run)}
    return [by_step[step] for step in sorted(by_step)]


def all_checkpoints(path: Path) -> list[Path]:
    """The checkpoints that `path` means, oldest first. If there is none, it raises UserError."""
    if index_file(path).is_file():
        found = [path]
    elif path.is_dir():
        found = _in_folder(path)
    elif path.is_file():
        found = _of_file(path)
    elif any(path.parent.glob(f"{glob.escape(path.name)}.data-*-of-*")):
        found = [path]
    elif v1_files(prefix_of(path)):
        found = [prefix_of(path)]
    else:
        raise UserError(f"There is no checkpoint at {path}: no such file, folder or prefix.")
    return [_whole_saved_model(prefix) for prefix in found]


def open_checkpoint(path: Path) -> Checkpoint:
    """The newest checkpoint at `path`."""
    return open_one(all_checkpoints(path)[-1])


def _whole_saved_model(prefix: Path) -> Path:
    """The SavedModel's folder if the prefix is that of its variables, and otherwise the prefix."""
    if prefix.parts[-2:] == ("variables", "variables") and has_graph(prefix.parents[1]):
        return prefix.parents[1]
    return prefix


def _of_file(file: Path) -> list[Path]:
    checkpoint = _checkpoint_of(file)
    if checkpoint:
        return [checkpoint]
    if file.name == STATE_FILE or file.name in SAVED_MODEL_FILES:
        return _in_folder(file.parent)
    if file.parent.name.startswith("assets") and has_graph(file.parent.parent):
        return [file.parent.parent]
    if file.suffix == ".distcp" or file.name == ".metadata":
        pytorch_layout.refuse_distributed(file.parent)
    if pytorch_layout.is_pytorch_file(file):
        return [pytorch_layout.whole_of(file)]
    if not file.stat().st_size:
        raise UserError(f"{file} is empty.")
    raise UserError(
        f"{file} is not part of a TensorFlow checkpoint (.index, .data-* or V1), SavedModel, Keras or PyTorch file."
    )


def _checkpoint_of(path: Path) -> Path | None:
    """The checkpoint that an entry of a folder is, or is a part of."""
    if keras_file.is_keras(path):
        return keras_file.whole_of(path)
    match = _BUNDLE_FILE.fullmatch(path.name)
    if match:
        return path.with_name(match[1])
    if has_graph(path):
        return path
    if path.name != STATE_FILE and is_v1_file(path):
        return prefix_of(path)
    return None


def _in_folder(folder: Path) -> list[Path]:
    run = RunDirectory(folder)
    # Other programs write a run.json too.
    if run.manifest.is_file() and (records_of(folder) or run_checkpoints(run)):
        return _in_run(run)
    if is_saved_model(folder):
        return [folder]
    found = set()
    for entry in folder.iterdir():
        checkpoint = None if entry.name.startswith(".") else _checkpoint_of(entry)
        if checkpoint:
            found.add(checkpoint)
    # PyTorch's files may be data, as a plain HDF5 file is, so they count only where there is nothing else.
    with_weights = [path for path in found if not keras_file.is_plain_hdf5(path)]
    candidates = with_weights or _of_pytorch(folder) or list(found)
    if candidates:
        return oldest_first(candidates)
    lost = named_by_state_file(folder)
    if lost:
        return [lost]
    pytorch_layout.refuse_distributed(folder)
    raise UserError(
        f"{folder} holds no checkpoint: no .index, V1 file, saved_model.pb, .keras, .h5, PyTorch or .safetensors file."
    )


def _of_pytorch(folder: Path) -> list[Path]:
    found = pytorch_layout.checkpoints_in(folder)
    if len(found) < 2:
        return found
    return [path for path in found if _may_hold_a_model(path)] or found


def _may_hold_a_model(path: Path) -> bool:
    """Whether it has weights, or is damaged and so cannot tell."""
    try:
        return open_one(path).parameters > 0
    except UserError:
        return True


def _in_run(run: RunDirectory) -> list[Path]:
    found = run_checkpoints(run)
    if not found:
        raise UserError(f"The run {run.path} has no checkpoint: it has not saved one yet, or ran with --benchmark.")
    require_no_strangers(run, found)
    return found
