from pathlib import Path
from typing import Annotated, get_args

import typer

from hvbench.cli.durations import seconds_option
from hvbench.errors import UserError


def monitor(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Without one, it samples until stopped.")
    ] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")] = None,
    profile: Annotated[
        str, typer.Option(metavar="NAME_OR_FILE", help="How often to sample: fine, job, node, or a TOML file.")
    ] = "job",
    period: Annotated[float | None, seconds_option("--period", "Overrides the profile's period.")] = None,
    duration: Annotated[
        float | None, seconds_option("--duration", "Without a command: stop after this long.", least_s=0.01)
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="[ADDRESS:]PORT", help="Serve metrics; on loopback unless told otherwise.")
    ] = None,
    probe: Annotated[
        bool, typer.Option(" /--no-probe", show_default=False, help="Only sample the host; load nothing into the job.")
    ] = True,
    stall: Annotated[
        float, seconds_option("--stall", "A job without progress for this long is hung.", least_s=1, most_s=1e7)
    ] = 300.0,
    end_on: Annotated[
        str, typer.Option(metavar="KINDS", help="End the whole job on these alerts, such as hang,not_finite.")
    ] = "",
    on_alert: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="A shell command that gets each alert as JSON on its input.")
    ] = None,
) -> None:
    """Watch any job, unmodified: its steps, lines, hangs and hosts. Exits with the command's status."""
    from hvbench.config.load import monitor_profile
    from hvbench.watching import monitoring
    from hvbench.watching.leader import WatchOptions

    if command and duration:
        raise UserError("--duration is for sampling without a command. To limit one, put `timeout SECONDS` before it.")
    options = WatchOptions(
        config=monitor_profile(profile, period),
        stall_s=stall,
        end_on=_alert_kinds(end_on, has_ranks=probe and bool(command)),
        on_alert=on_alert,
    )
    request = monitoring.MonitorRequest(
        run_dir=run_dir,
        command=command or [],
        options=options,
        has_probe=probe,
        duration_s=duration,
        prometheus=prometheus,
    )
    raise typer.Exit(monitoring.monitor(request))


def _alert_kinds(text: str, has_ranks: bool) -> set[str]:
    from hvbench.rundir.manifest import AlertName

    kinds = {kind.strip() for kind in text.split(",") if kind.strip()}
    unknown = kinds - set(get_args(AlertName))
    if unknown:
        raise UserError(f"--end-on does not know {min(unknown)}. The kinds are {', '.join(get_args(AlertName))}.")
    needs_ranks = kinds - {"memory", "disk"}
    if needs_ranks and not has_ranks:
        raise UserError(f"--end-on {min(needs_ranks)} needs a command that runs with the probe.")
    return kinds
