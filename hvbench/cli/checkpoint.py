from pathlib import Path
from typing import Annotated, Any

import typer

from hvbench import units
from hvbench.cli.common import Json, print_json, progress_aside
from hvbench.errors import UserError
from hvbench.terminal import print_table, say

app = typer.Typer(help="Read anyone's checkpoints: TF1, TF2, sharded, SavedModel, Keras.", no_args_is_help=True)

_PATH_HELP = "A run, a folder, a prefix or any one of a checkpoint's files."
CheckpointPath = Annotated[Path, typer.Argument(help=_PATH_HELP)]
Output = Annotated[Path, typer.Option("--output", "-o", help="A new checkpoint prefix, or a new .npz file.")]
_LISTED_TENSORS = 10


@app.command()
def size(path: CheckpointPath, as_json: Json = False) -> None:
    """The newest checkpoint's files, and what its bytes are for."""
    from hvbench.checkpoints.describe import size_of
    from hvbench.checkpoints.locate import open_checkpoint

    result = size_of(open_checkpoint(path))
    if as_json:
        print_json(result)
    else:
        _print_size(result)
    _refuse_faults(result["faults"])


@app.command()
def inspect(path: CheckpointPath, as_json: Json = False) -> None:
    """Every tensor's name, shape, type and role. Runs no code from the checkpoint and loads no weights."""
    from hvbench.checkpoints import describe
    from hvbench.checkpoints.locate import open_checkpoint

    result = describe.inspect(open_checkpoint(path))
    if as_json:
        print_json(result)
    else:
        rows = ((t["name"], str(t["shape"]), t["dtype"], t["role"], f"{t['bytes']:,}") for t in result["tensors"])
        print_table(("Tensor", "Shape", "Type", "Role", "Bytes"), rows)
        say("\nStep: " + ("not recorded" if result["step"] is None else f"{result['step']:,}"))
        _print_size(result)
    _refuse_faults(result["faults"])


@app.command()
def verify(path: CheckpointPath, as_json: Json = False) -> None:
    """Read every tensor and name what is missing, damaged or not finite. Exits with 2 if anything is."""
    from hvbench.checkpoints import compare
    from hvbench.checkpoints.locate import all_checkpoints, open_checkpoint

    found = all_checkpoints(path)[-1]
    with progress_aside(as_json):
        try:
            faults = compare.verify(open_checkpoint(found))
        except UserError as error:
            faults = [str(error)]
    if as_json:
        print_json({"path": str(found), "ok": not faults, "faults": faults})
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
        print_json(result)
        return
    say(f"{result['first']} against {result['second']}")
    if changed := [tensor for tensor in result["tensors"] if tensor["max_abs_difference"]]:
        rows = ((tensor["name"], f"{tensor['max_abs_difference']:.3e}") for tensor in changed[:_LISTED_TENSORS])
        print_table(("Tensor", "Largest difference"), rows)
    say(f"{len(changed):,} of {units.counted(len(result['tensors']), 'compared tensor')} differ.")
    for key in ("only_in_first", "only_in_second", "different_shapes", "not_finite"):
        if names := result[key]:
            say(f"{key.replace('_', ' ').capitalize()} ({len(names):,}): {', '.join(names[:_LISTED_TENSORS])}")


@app.command()
def average(
    paths: Annotated[list[Path], typer.Argument(help=f"{_PATH_HELP} A run or folder means all its checkpoints.")],
    output: Output,
    last: Annotated[int | None, typer.Option(min=2, help="Use only this many, the newest.")] = None,
    as_json: Json = False,
) -> None:
    """Write the mean of several checkpoints' weights."""
    from hvbench.checkpoints.locate import all_checkpoints

    # One folder stands for all it holds; of several, each stands for its newest.
    found = all_checkpoints(paths[0]) if len(paths) == 1 else [all_checkpoints(path)[-1] for path in paths]
    found = list({path.resolve(): path for path in found}.values())
    if len(found) < (last or 2):
        raise UserError(f"Found {units.counted(len(found), 'checkpoint')}, and {last or 2} are needed to average.")
    _write(found[-last:] if last else found, output, as_json)


@app.command()
def export(path: CheckpointPath, output: Output, as_json: Json = False) -> None:
    """Write the weights alone, without optimizer state."""
    from hvbench.checkpoints.locate import all_checkpoints

    _write(all_checkpoints(path)[-1:], output, as_json)


def _write(sources: list[Path], output: Path, as_json: bool) -> None:
    from hvbench.checkpoints.derive import write_mean_weights
    from hvbench.checkpoints.locate import open_checkpoint

    with progress_aside(as_json):
        files = write_mean_weights([open_checkpoint(source) for source in sources], output)
    sizes = {str(file): file.stat().st_size for file in files}
    if as_json:
        listed = [{"path": path, "bytes": size_bytes} for path, size_bytes in sizes.items()]
        totals = {"total_bytes": sum(sizes.values()), "files": listed}
        print_json({"path": str(output), "sources": list(map(str, sources))} | totals)
    else:
        say(f"Wrote {output} ({units.size(sum(sizes.values()))}) from {', '.join(source.name for source in sources)}")


def _print_size(result: dict[str, Any]) -> None:
    from hvbench.checkpoints.describe import ROLE_LABELS

    total = f"{units.size(result['total_bytes'])} ({result['total_bytes']:,} bytes)"
    say(f"{result['path']}: {result['format']} checkpoint, {total} in {units.counted(len(result['files']), 'file')}\n")
    print_table(("File", "Bytes"), ((Path(file["path"]).name, f"{file['bytes']:,}") for file in result["files"]))
    say()
    parts = result["bytes_by_role"]
    shares = (
        (ROLE_LABELS[role], f"{n:,}", units.percent(n / max(1, sum(parts.values())), 1)) for role, n in parts.items()
    )
    print_table(("Holding", "Bytes", "Share"), shares)
    say(f"\n{result['explanation']}")


def _refuse_faults(faults: list[str]) -> None:
    if faults:
        more = [f"And {len(faults) - _LISTED_TENSORS:,} more."] if len(faults) > _LISTED_TENSORS else []
        raise UserError("\n".join(faults[:_LISTED_TENSORS] + more))
