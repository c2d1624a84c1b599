import re
from pathlib import Path
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.errors import UserError
from hvbench.terminal import say


def trace(
    run: RunPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: trace.json in RUN. A name in .gz is compressed.")
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="FIRST-LAST", help="Only these steps, as in 1000-1200.")] = None,
    as_json: Json = False,
) -> None:
    """Export steps and counters as a Chrome trace, for Perfetto or chrome://tracing."""
    from hvbench.reports.trace import Trace
    from hvbench.rundir.reader import read_run

    ends = re.fullmatch(r"(\d{1,12})[-:](\d{1,12})", steps or "")
    if steps is not None and not ends:
        raise UserError(f"--steps {steps} is not a range. Write it like 1000-1200.")
    path = output or run / "trace.json"
    with progress_aside(as_json):
        events = Trace(read_run(run), range(int(ends[1]), int(ends[2]) + 1) if ends else None).write(path)
    if as_json:
        print_json({"path": str(path), "events": events, "bytes": path.stat().st_size})
    else:
        say(f"Wrote {units.counted(events, 'event')} to {path}. Open it at https://ui.perfetto.dev.")
