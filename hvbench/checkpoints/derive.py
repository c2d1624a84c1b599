"""New checkpoints from old ones: the weights alone, or their average."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hvbench.checkpoints import keras_file
from hvbench.checkpoints.bundle import OBJECT_GRAPH, data_file, index_file, write_bundle
from hvbench.checkpoints.compare import require_whole
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_STEP
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.terminal import Progress


def write_mean_weights(checkpoints: Sequence[Checkpoint], output: Path) -> list[Path]:
    """Of one checkpoint, that is its weights. Returns the files written."""
    _check_output(output)
    newest = checkpoints[-1]
    weights = newest.with_role("weights")
    if not weights:
        raise UserError(f"{newest.path} holds no model weights.")
    shapes = [{(t.name, t.shape) for t in checkpoint.with_role("weights")} for checkpoint in checkpoints]
    for checkpoint, own_shapes in zip(checkpoints, shapes, strict=True):
        require_whole(checkpoint)
        if mismatch := own_shapes ^ shapes[-1]:
            raise UserError(f"{checkpoint.path} and {newest.path} are different models: see {min(mismatch)[0]}.")
    values = {}
    with Progress("Reading tensors", len(weights)) as progress:
        for done, tensor in enumerate(weights):
            progress.update(done)
            value = newest.read(tensor.name)
            if len(checkpoints) > 1:
                total = value.astype(np.complex128 if np.iscomplexobj(value) else np.float64)
                for checkpoint in checkpoints[:-1]:
                    total += checkpoint.read(tensor.name).astype(total.dtype)
                value = np.asarray(total / len(checkpoints)).astype(value.dtype)
            values[tensor.name] = value
    output.parent.mkdir(parents=True, exist_ok=True)
    if output.suffix == ".npz":
        return _write_npz(output, values)
    # tf.train.Checkpoint finds its variables through the object graph; the step says where the weights came from.
    labels = {t.name: newest.read(t.name) for t in newest.tensors if t.name in (OBJECT_GRAPH, OWN_STEP)}
    write_bundle(output, values | labels)
    return [data_file(output), index_file(output)]


def _check_output(output: Path) -> None:
    if keras_file.is_keras(output):
        raise UserError(f"Cannot write {output.suffix}. Give a checkpoint prefix, or a name that ends in .npz.")
    if output.is_dir():
        raise UserError(f"{output} is a folder. Give a prefix inside it, such as {output / 'weights'}.")
    if any(path.exists() for path in (output, index_file(output), data_file(output))):
        raise UserError(f"{output} already exists, and is never overwritten. Choose another --output.")


def _write_npz(output: Path, values: Mapping[str, np.ndarray]) -> list[Path]:
    # NumPy's format has no bfloat16; float32 holds it exactly.
    arrays = {name: value.astype(np.float32) if value.dtype.kind == "V" else value for name, value in values.items()}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    write_atomically(output, content.getvalue())
    return [output]
