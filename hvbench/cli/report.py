from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.terminal import say


def report(run: RunPath, as_json: Json = False) -> None:
    """Print the verdicts on a run, a sweep or a folder of sweeps, and write report.html, .md and .json into it."""
    from hvbench.analysis.findings import UNUSED_COLUMNS
    from hvbench.checkpoints.describe import size_if_any
    from hvbench.reports.publish import publish_report
    from hvbench.reports.sweep.publish import publish_sweeps
    from hvbench.reports.text import print_report
    from hvbench.rundir.reader import read_run
    from hvbench.rundir.sweep import sweeps_in

    with progress_aside(as_json):
        if sweeps := sweeps_in(run):
            findings, outline, page = publish_sweeps(run, sweeps)
        else:
            findings, outline, page = publish_report(read_run(run, leave_out=UNUSED_COLUMNS), size_if_any(run))
    if as_json:
        print_json(findings)
        return
    print_report(outline)
    if page:
        say(f"Report: {page}")
