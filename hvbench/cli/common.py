"""Options and output that several commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from hvbench.reports.json_text import to_json

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key; may be repeated.")
]
Preset = Annotated[
    str,
    typer.Argument(
        metavar="PRESET_OR_FILE",
        help="A preset, such as transformer-base, deep-mnist or cifar-resnet18, or a TOML, JSON or Bolt config.",
    ),
]
Hosts = Annotated[
    str | None, typer.Option("-H", "--hosts", metavar="HOST:SLOTS,...", help="As for horovodrun. Default: this host.")
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]
RunName = Annotated[str | None, typer.Option("--run_name", "--run-name", help="The run's name in MLflow.")]
CheckpointChoice = Annotated[str, typer.Option("--checkpoint", help="latest, best, or a checkpoint's name or path.")]


def settings_from(assignments: list[str] | None, data: Path | None = None, **flags: Any) -> dict[str, Any]:
    """The settings of --set, with the given flags on top. A data path is made absolute, for other hosts and resumes."""
    from hvbench.config.load import parse_assignments

    settings = parse_assignments(assignments or [])
    settings |= {key: value for key, value in flags.items() if value is not None}
    path = data or settings.get("data.path")
    if path:
        settings["data.path"] = str(Path(str(path)).expanduser().resolve())
    return settings


@contextmanager
def progress_aside(condition: bool) -> Iterator[None]:
    """If `condition` holds, sends progress to standard error, so that standard output holds only the result."""
    with redirect_stdout(sys.stderr) if condition else nullcontext():
        yield


def print_json(value: Any) -> None:
    print(to_json(value), flush=True)
