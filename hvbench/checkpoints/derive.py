"""New checkpoints from old ones: the weights alone, or their average."""

import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hvbench.checkpoints import keras_file
from hvbench.checkpoints.bundle import OBJECT_GRAPH, data_file, index_file, write_bundle
from hvbench.checkpoints.compare import require_not_pytorch, require_whole
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import Origin, run_id_behind
from hvbench.checkpoints.roles import OWN_STEP
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose
from hvbench.rundir.layout import is_own_name
from hvbench.rundir.records import is_record
from hvbench.terminal import Progress


def write_mean_weights(checkpoints: Sequence[Checkpoint], output: Path, force: bool = False) -> list[Output]:
    """Writes the mean weights of one model's checkpoints, given oldest first, and returns the files written.

    The mean of a single checkpoint is its export.
    """
    require_not_pytorch(checkpoints[-1])
    files = _outputs(checkpoints, output, force)
    values = _mean_weights(checkpoints)
    if output.suffix == ".npz":
        _write_npz(files[0], values)
        return files
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".hvbench-", dir=output.parent) as scratch:
        prefix = Path(scratch, "weights")
        write_bundle(prefix, values | _labels(checkpoints))
        for file, file_of in zip(files, (data_file, index_file), strict=True):
            file.move_in(file_of(prefix))
    return files


def _outputs(checkpoints: Sequence[Checkpoint], output: Path, force: bool) -> list[Output]:
    if keras_file.is_keras(output):
        raise UserError(f"Cannot write {output.suffix}. Give a checkpoint prefix, or a name that ends in .npz.")
    if output.is_dir():
        raise UserError(f"{output} is a folder. Give a prefix inside it, such as {output / 'weights'}.")
    if output.suffix == ".npz":
        paths = [output]
    elif output.exists():
        raise UserError(f"{output} is a file, so it cannot be the prefix of a checkpoint too. Choose another --output.")
    elif is_own_name(output.name) and is_record(output.resolve()):
        raise UserError(f"The run saves its own checkpoints under names like {output.name}. Choose another --output.")
    else:
        paths = [data_file(output), index_file(output)]
    # The sources are part of the purpose, because a run deletes its old checkpoints: weights from those are unique.
    oldest = checkpoints[0].path.resolve()
    newest = checkpoints[-1].path.resolve()
    if len(checkpoints) == 1:
        purpose = Purpose(f"the export of {newest}")
    else:
        purpose = Purpose(f"the mean of {len(checkpoints)} checkpoints from {oldest} to {newest}")
    inputs = [file for checkpoint in checkpoints for file in checkpoint.files]
    return [Output(path, purpose, inputs=inputs, force=force, makes_folder=True) for path in paths]


def _mean_weights(checkpoints: Sequence[Checkpoint]) -> dict[str, np.ndarray]:
    *older, newest = checkpoints
    require_whole(newest)
    weights = newest.with_role("weights")
    if not weights:
        raise UserError(f"{newest.path} holds no model weights.")
    values = {}
    with Progress("Reading tensors", len(weights)) as progress:
        for done, tensor in enumerate(weights):
            progress.update(done)
            values[tensor.name] = _mean(checkpoints, tensor.name) if older else newest.read(tensor.name)
    return values


def _mean(checkpoints: Sequence[Checkpoint], name: str) -> np.ndarray:
    total = np.zeros(())
    for checkpoint in checkpoints:
        value = checkpoint.read(name)
        if np.isnan(value).any():
            raise UserError(f"{checkpoint.path} has weights that are NaN, in {name}. Average earlier checkpoints.")
        total = total + value.astype(np.complex128 if np.iscomplexobj(value) else np.float64)
    mean = total / len(checkpoints)
    return np.asarray(np.rint(mean) if value.dtype.kind in "iu" else mean).astype(value.dtype)


def _labels(checkpoints: Sequence[Checkpoint]) -> dict[str, np.ndarray]:
    """The tensors to write beside the weights: the step, the run, and the graph by which TensorFlow 2 finds them."""
    newest = checkpoints[-1]
    names = [tensor.name for tensor in newest.tensors if tensor.name in (OBJECT_GRAPH, OWN_STEP)]
    labels = {name: newest.read(name) for name in names}
    for checkpoint in checkpoints:
        run_id = run_id_behind(checkpoint)
        if run_id:
            return labels | Origin(run_id=run_id, is_derived=True).as_tensors()
    return labels


def _write_npz(output: Output, values: Mapping[str, np.ndarray]) -> None:
    with output.writing() as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, value in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # NumPy's format has no bfloat16; float32 holds it exactly.
                np.save(member, value.astype(np.float32) if value.dtype.kind == "V" else value)
