from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import progress_aside
from hvbench.errors import UserError


def monitor(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Without one, it samples until stopped.")
    ] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")] = None,
    profile: Annotated[
        str, typer.Option(metavar="NAME_OR_FILE", help="How often to sample: fine, job, node, or a TOML file.")
    ] = "job",
    period: Annotated[float | None, typer.Option(metavar="SECONDS", help="Overrides the profile's period.")] = None,
    duration: Annotated[
        float | None, typer.Option(min=0.01, metavar="SECONDS", help="Without a command: stop after this long.")
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="[ADDRESS:]PORT", help="Serve metrics; on loopback unless told otherwise.")
    ] = None,
) -> None:
    """Sample this host's GPUs, CPUs, memory and network while any command runs. Exits with its status."""
    from hvbench.config.load import monitor_profile
    from hvbench.recording import monitoring
    from hvbench.rundir.creation import new_run_folder

    if command and duration:
        raise UserError("--duration is for sampling without a command. To limit one, put `timeout SECONDS` before it.")
    request = monitoring.MonitorRequest(
        run_dir=run_dir or new_run_folder("monitor"),
        command=command or [],
        config=monitor_profile(profile, period),
        duration_s=duration,
        prometheus=prometheus,
    )
    with progress_aside(True):  # Standard output is the command's.
        status = monitoring.monitor(request)
    raise typer.Exit(status)
