import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Json, RunPath, print_json
from hvbench.cli.durations import seconds_option
from hvbench.outputs.streams import has_lost_reader
from hvbench.terminal import console, say

_LINES_BESIDE_HOSTS = 7
_LINES_OF_AN_ALERT = 3


def watch(
    run: RunPath,
    interval: Annotated[
        float | None,
        seconds_option("--interval", "Between frames. Default: 1, or 10 in a pipe.", least_s=0.1, most_s=3600),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Print one frame, and exit with 1 if an alert is open. So does --json.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Follow a run live, with a row for every host, until it ends."""
    from rich.live import Live

    from hvbench.reports.watch.screen import screen
    from hvbench.reports.watch.snapshot import WINDOW, snapshot_json, take_snapshot
    from hvbench.rundir.follow import RunFollower

    if _is_starting(run) and not as_json:
        say("The job is starting.")
    while _is_starting(run):
        time.sleep(0.2)
    follower = RunFollower(run, WINDOW)
    snapshot = take_snapshot(follower.read(), time.time())
    if as_json:
        print_json(snapshot_json(snapshot))
        raise typer.Exit(1 if snapshot.alerts else 0)

    output = console()
    redraws = output.is_terminal and not once
    pause_s = interval or (1 if redraws else 10)
    live = Live(console=output, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), live if redraws else contextlib.nullcontext():
        while True:
            if redraws:
                host_lines = output.height - _LINES_BESIDE_HOSTS - _LINES_OF_AN_ALERT * len(snapshot.alerts)
                live.update(screen(snapshot, max_hosts=max(1, host_lines)), refresh=True)
            else:
                output.print(screen(snapshot))
            if once:
                raise typer.Exit(1 if snapshot.alerts else 0)
            if snapshot.status != "running" or has_lost_reader():
                return
            time.sleep(pause_s)
            snapshot = take_snapshot(follower.read(), time.time())


def _is_starting(run: Path) -> bool:
    """Whether a job holds the run directory and has not recorded anything yet."""
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.lock import is_locked

    directory = RunDirectory(run)
    return bool(is_locked(directory)) and not directory.manifest.exists()
