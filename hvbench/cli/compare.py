from pathlib import Path
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, print_json
from hvbench.errors import RunFailed, UserError


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="The first is the baseline.")],
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if a run's whole interval is this much slower, as in 5%."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare the speed of runs, with 95% intervals, and list the settings that differ."""
    from hvbench.analysis.studies import comparison
    from hvbench.reports.comparison import comparison_json, differences, print_comparison
    from hvbench.rundir import tables
    from hvbench.rundir.reader import read_run

    if len(runs) < 2:
        raise UserError("compare needs two runs or more. The first is the baseline.")
    allowed_slowdown = None if max_slowdown is None else units.share(max_slowdown, "--max-slowdown")
    speeds = []
    for path in runs:
        try:
            speeds.append(comparison.speeds_of(read_run(path, only=[tables.STEPS])))
        except comparison.TooFewSteps as error:
            message = f"{path} has fewer than {error.needed} timed steps, so its speed has no interval."
            raise UserError(message) from None
    result = comparison.compare(speeds, allowed_slowdown)
    differing = differences([run.launch for run in speeds])
    if as_json:
        print_json(comparison_json(result, differing))
    else:
        print_comparison(result, differing)
    regressions = [str(run.path) for run in result.runs if run.regression]
    if allowed_slowdown is not None and regressions:
        raise RunFailed(f"More than {100 * allowed_slowdown:g}% slower than {runs[0]}: {', '.join(regressions)}.")
