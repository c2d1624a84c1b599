import contextlib
import time
from typing import Annotated, Any

import typer

from hvbench.cli.common import Json, RunPath, print_json
from hvbench.outputs.streams import has_lost_reader
from hvbench.terminal import console, say

_LINES_BESIDE_HOSTS = 7
_LINES_OF_AN_ALERT = 3


def watch(
    run: RunPath,
    interval: Annotated[
        float | None, typer.Option(min=0.1, max=3600, help="Seconds between frames. Default: 1, or 10 in a pipe.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Print one frame and end; --json does so too.")] = False,
    as_json: Json = False,
) -> None:
    """Follow a run live, with a row for every host, until it ends."""
    from rich.live import Live

    from hvbench.analysis.latest import latest
    from hvbench.reports.live import screen
    from hvbench.rundir.follow import RunFollower, Window
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.lock import is_locked

    def look() -> dict[str, Any]:
        return latest(RunFollower(run, Window(seconds=15, rows=500)).read(), time.time())

    output, directory = console(), RunDirectory(run)
    if is_locked(directory) and not directory.manifest.exists() and not as_json:
        say("The job is starting.")
    while is_locked(directory) and not directory.manifest.exists():
        time.sleep(0.2)
    now = look()
    if as_json:
        print_json(now)
        return
    redraws = output.is_terminal and not once
    live = Live(console=output, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), live if redraws else contextlib.nullcontext():
        while True:
            if redraws:
                host_lines = output.height - _LINES_BESIDE_HOSTS - _LINES_OF_AN_ALERT * len(now["alerts"])
                live.update(screen(now, max(1, host_lines)), refresh=True)
            else:
                output.print(screen(now))
            if once or now["status"] != "running" or has_lost_reader():
                return
            time.sleep(interval or (1 if redraws else 10))
            now = look()
