"""`hvbench checkpoint`: measuring, checking, comparing, averaging and exporting checkpoints."""

import enum
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench import units
from hvbench.cli.common import Assignments, Json, print_json, progress_aside, settings_from
from hvbench.cli.force import Force
from hvbench.errors import UserError
from hvbench.terminal import print_table, say

if TYPE_CHECKING:
    from hvbench.checkpoints.describe import CheckpointSize
    from hvbench.checkpoints.model import Checkpoint
    from hvbench.outputs.user_files import Output

app = typer.Typer(help="Read anyone's checkpoints: TensorFlow, Keras, PyTorch, safetensors.", no_args_is_help=True)

_PATH_HELP = "A run, a folder, a prefix or any one of a checkpoint's files."
CheckpointPath = Annotated[Path, typer.Argument(help=_PATH_HELP)]
OutputPath = Annotated[Path, typer.Option("--output", "-o", help="A checkpoint prefix, or an .npz file.")]
_LISTED_TENSORS = 10


class ExportFormat(enum.StrEnum):
    WEIGHTS = "weights"
    SAVED_MODEL = "saved-model"


@app.command()
def size(path: CheckpointPath, as_json: Json = False) -> None:
    """The newest checkpoint's files, and what its bytes are for."""
    from hvbench.checkpoints.describe import size_of
    from hvbench.checkpoints.locate import open_checkpoint

    result = size_of(open_checkpoint(path))
    if as_json:
        print_json(asdict(result))
    else:
        _print_size(result)
    _refuse_faults(result.faults)


@app.command()
def inspect(path: CheckpointPath, as_json: Json = False) -> None:
    """Every tensor's name, shape, type and role. Runs no code from the checkpoint and loads no weights."""
    from hvbench.checkpoints.describe import size_of
    from hvbench.checkpoints.locate import open_checkpoint
    from hvbench.checkpoints.steps import step_of

    checkpoint = open_checkpoint(path)
    checkpoint_size = size_of(checkpoint)
    step = step_of(checkpoint)
    if as_json:
        tensors = [asdict(tensor) for tensor in checkpoint.tensors]
        print_json(asdict(checkpoint_size) | {"step": step, "epoch": checkpoint.epoch, "tensors": tensors})
    else:
        rows = [
            (tensor.name, str(list(tensor.shape)), tensor.dtype, tensor.role, f"{tensor.bytes:,}")
            for tensor in checkpoint.tensors
        ]
        print_table(("Tensor", "Shape", "Type", "Role", "Bytes"), rows)
        say("\nStep: not recorded" if step is None else f"\nStep: {step:,}")
        if checkpoint.epoch is not None:
            say(f"Epoch: {checkpoint.epoch:,}")
        _print_size(checkpoint_size)
    _refuse_faults(checkpoint.faults)


@app.command()
def verify(path: CheckpointPath, as_json: Json = False) -> None:
    """Read every tensor and name what is missing, damaged or not finite. Exits with 2 if anything is."""
    from hvbench.checkpoints import compare
    from hvbench.checkpoints.formats import open_one
    from hvbench.checkpoints.locate import all_checkpoints

    found = all_checkpoints(path)[-1]
    lacks_checksums = False
    with progress_aside(as_json):
        try:
            checkpoint = open_one(found)
            faults = compare.verify(checkpoint)
            lacks_checksums = not checkpoint.has_checksums
        except UserError as error:
            faults = [str(error)]
    if as_json:
        print_json({"path": str(found), "ok": not faults, "faults": faults})
    elif not faults and lacks_checksums:
        say(f"{found}: every tensor was read, and all weights are finite. It has no checksums to show changed ones.")
    elif not faults:
        say(f"{found} is whole: every tensor was read, and all weights are finite.")
    _refuse_faults(faults)


@app.command()
def diff(
    first: CheckpointPath,
    second: CheckpointPath,
    everything: Annotated[bool, typer.Option("--all", help="Compare optimizer state and counters too.")] = False,
    as_json: Json = False,
) -> None:
    """The largest differences between two checkpoints' weights."""
    from hvbench.checkpoints import compare
    from hvbench.checkpoints.locate import open_checkpoint

    with progress_aside(as_json):
        result = compare.diff(open_checkpoint(first), open_checkpoint(second), everything)
    if as_json:
        print_json(asdict(result))
        return
    say(f"{result.first} against {result.second}")
    changed = [tensor for tensor in result.tensors if tensor.max_abs_difference]
    if changed:
        rows = [(tensor.name, f"{tensor.max_abs_difference:.3e}") for tensor in changed[:_LISTED_TENSORS]]
        print_table(("Tensor", "Largest difference"), rows)
    say(f"{len(changed):,} of {units.counted(len(result.tensors), 'compared tensor')} differ.")
    _print_names("Only in first", result.only_in_first)
    _print_names("Only in second", result.only_in_second)
    _print_names("Different shapes", result.different_shapes)
    _print_names("Not finite", result.not_finite)


def _print_names(title: str, names: list[str]) -> None:
    if names:
        say(f"{title} ({len(names):,}): {', '.join(names[:_LISTED_TENSORS])}")


@app.command()
def average(
    paths: Annotated[list[Path], typer.Argument(help=f"{_PATH_HELP} A run or folder means all its checkpoints.")],
    output: OutputPath,
    last: Annotated[int | None, typer.Option(min=2, help="Use only this many, those with the highest steps.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the mean weights of several checkpoints of one run."""
    from hvbench.checkpoints.to_average import choose_for_average

    with progress_aside(as_json):
        sources = choose_for_average(paths, last)
    _write(sources, output, force, as_json)


@app.command()
def export(
    path: CheckpointPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A checkpoint prefix or an .npz file; for saved-model, a folder.")
    ],
    export_format: Annotated[
        ExportFormat, typer.Option("--format", help="saved-model is for runs of hvbench's dense models.")
    ] = ExportFormat.WEIGHTS,
    checkpoint: Annotated[
        str | None, typer.Option(help="Which of a run's: latest, best, or a checkpoint's name or path.")
    ] = None,
    assignments: Assignments = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the weights without optimizer state, or a SavedModel that TensorFlow serves without hvbench."""
    from hvbench.checkpoints.locate import open_checkpoint
    from hvbench.rundir.layout import RunDirectory
    from hvbench.tensorflow_start import import_tensorflow

    if export_format == ExportFormat.SAVED_MODEL:
        _export_saved_model(path, checkpoint, assignments, output, force, as_json)
        return
    if assignments:
        raise UserError("--set changes how an exported model translates, so it needs --format saved-model.")
    if checkpoint is None:
        source = open_checkpoint(path)
    else:
        import_tensorflow()
        from hvbench.training.saving.restore import choose_checkpoint

        source = choose_checkpoint(RunDirectory(path), checkpoint)
    _write([source], output, force, as_json)


def _export_saved_model(
    path: Path, choice: str | None, assignments: list[str] | None, folder: Path, force: bool, as_json: bool
) -> None:
    from hvbench.tensorflow_start import import_tensorflow
    from hvbench.training.serving.request import export_request

    request = export_request(path, choice, settings_from(assignments), folder)
    import_tensorflow()
    from hvbench.training.serving.export import export_saved_model

    with progress_aside(as_json):
        exported = export_saved_model(request, force)
    _print_written([exported.source], folder, exported.files, as_json)
    if not as_json:
        say(f"{folder / 'README.md'} shows how to use it.")


def _write(sources: list["Checkpoint"], output: Path, force: bool, as_json: bool) -> None:
    from hvbench.checkpoints.derive import write_mean_weights

    with progress_aside(as_json):
        files = write_mean_weights(sources, output, force)
    _print_written(sources, output, files, as_json)


def _print_written(sources: list["Checkpoint"], output: Path, files: list["Output"], as_json: bool) -> None:
    total_bytes = sum(file.size_bytes for file in files)
    if as_json:
        print_json(
            {
                "path": str(output),
                "sources": [str(source.path) for source in sources],
                "total_bytes": total_bytes,
                "files": [{"path": str(file.path), "bytes": file.size_bytes} for file in files],
            }
        )
    else:
        say(f"Wrote {output} ({units.size(total_bytes)}) from {', '.join(source.path.name for source in sources)}")


def _print_size(result: "CheckpointSize") -> None:
    from hvbench.checkpoints.describe import ROLE_LABELS

    total = f"{units.size(result.total_bytes)} ({result.total_bytes:,} bytes)"
    say(f"{result.path}: {result.format} checkpoint, {total} in {units.counted(len(result.files), 'file')}\n")
    print_table(("File", "Bytes"), [(Path(file.path).name, f"{file.bytes:,}") for file in result.files])
    say()
    all_roles_bytes = max(1, sum(result.bytes_by_role.values()))
    shares = [
        (ROLE_LABELS[role], f"{role_bytes:,}", units.percent(role_bytes / all_roles_bytes, decimals=1))
        for role, role_bytes in result.bytes_by_role.items()
    ]
    print_table(("Holding", "Bytes", "Share"), shares)
    say(f"\n{result.explanation}")


def _refuse_faults(faults: list[str]) -> None:
    if not faults:
        return
    lines = faults[:_LISTED_TENSORS]
    if len(faults) > len(lines):
        lines.append(f"And {len(faults) - len(lines):,} more.")
    raise UserError("\n".join(lines))
