from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.terminal import say

if TYPE_CHECKING:
    from hvbench.reports.outline import Outline


def report(run: RunPath, as_json: Json = False) -> None:
    """Print the verdicts on a run, a sweep, a tuning or a folder of those, and write report.html, .md and .json."""
    from hvbench.analysis.findings import UNUSED_COLUMNS
    from hvbench.checkpoints.describe import size_if_any
    from hvbench.reports.publish import publish_report
    from hvbench.reports.sweep.publish import publish_sweeps
    from hvbench.reports.tuning.publish import publish_tunings
    from hvbench.rundir.reader import read_run
    from hvbench.rundir.sweep import sweeps_in

    found = sweeps_in(run)
    with progress_aside(as_json):
        if sweeps := [sweep for sweep in found if not sweep.is_tuning]:
            published = publish_sweeps(run, sweeps)
        elif found:
            published = publish_tunings(run, found)
        else:
            published = publish_report(read_run(run, leave_out=UNUSED_COLUMNS), size_if_any(run))
    show(*published, as_json)


def report_after_work(run: Path, as_json: bool) -> None:
    """The report at the end of a demo, sweep or tuning."""
    report(run, as_json)


def show(findings: dict[str, Any], outline: "Outline", page: Path | None, as_json: bool) -> None:
    from hvbench.reports.text import print_report

    if as_json:
        print_json(findings)
        return
    print_report(outline)
    if page:
        say(f"Report: {page}")
