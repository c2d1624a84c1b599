import re
from pathlib import Path
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.cli.force import Force
from hvbench.errors import UserError
from hvbench.terminal import say


def trace(
    run: RunPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: trace.json in RUN. A name in .gz is compressed.")
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="FIRST-LAST", help="Only these steps, as in 1000-1200.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Export steps and counters as a Chrome trace, for Perfetto or chrome://tracing."""
    from hvbench.outputs.user_files import Output
    from hvbench.reports.trace import TRACE, Trace
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.manifest import read_launches
    from hvbench.rundir.reader import read_run

    chosen_steps = None if steps is None else _step_range(steps)
    read_launches(RunDirectory(run))  # That it is no run says more than a fault of the output in it.
    destination = Output(output or run / "trace.json", TRACE, inputs=[run], force=force)
    destination.refuse_beside_json(as_json)
    with progress_aside(as_json or destination.is_standard_output):
        events = Trace(read_run(run), chosen_steps).write(destination)
        if not as_json:
            say(f"Wrote {units.counted(events, 'event')} to {destination.path}. Open it at https://ui.perfetto.dev.")
    if as_json:
        print_json({"path": str(destination.path), "events": events, "bytes": destination.size_bytes})


def _step_range(text: str) -> range:
    match = re.fullmatch(r"(?P<first>\d{1,12})[-:](?P<last>\d{1,12})", text)
    if not match:
        raise UserError(f"--steps {text} is not a range. Write it like 1000-1200.")
    return range(int(match["first"]), int(match["last"]) + 1)
