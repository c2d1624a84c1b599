from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.terminal import say


def report(run: RunPath, as_json: Json = False) -> None:
    """Print the verdicts, and write report.html, report.md and report.json into the run directory."""
    from hvbench.analysis.findings import UNUSED_COLUMNS
    from hvbench.checkpoints.describe import size_if_any
    from hvbench.reports.publish import publish_report
    from hvbench.reports.text import print_report
    from hvbench.rundir.reader import read_run

    with progress_aside(as_json):
        findings, page = publish_report(read_run(run, leave_out=UNUSED_COLUMNS), size_if_any(run))
    if as_json:
        print_json(findings)
        return
    print_report(findings)
    if page:
        say(f"Report: {page}")
