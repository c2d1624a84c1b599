from pathlib import Path
from typing import TYPE_CHECKING

from hvbench.cli.common import Json, RunPath, print_json, progress_aside
from hvbench.cli.force import Force
from hvbench.cli.garbage import collect_garbage_seldom
from hvbench.terminal import say

if TYPE_CHECKING:
    from hvbench.reports.publish import Published


def report(run: RunPath, as_json: Json = False, force: Force = False) -> None:
    """Print the verdicts on a run, a sweep, a tuning or a folder of those, and write report.html, .md and .json."""
    collect_garbage_seldom()
    with progress_aside(as_json):
        published = _publish(run, force=force, strict=True)
    show(published, as_json)


def report_after_work(run: Path, as_json: bool) -> None:
    """The report at the end of a demo, sweep or tuning. A user's file in its way is kept, and the rest is written."""
    with progress_aside(as_json):
        published = _publish(run, force=False, strict=False)
    show(published, as_json)


def _publish(path: Path, force: bool, strict: bool) -> "Published":
    from hvbench.reports.report_files import ReportFolder
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.manifest import read_launches
    from hvbench.rundir.sweep import sweeps_in

    found = sweeps_in(path)
    inputs = tuple(sweep.path for sweep in found) or (path,)
    folder = ReportFolder(path, force=force, inputs=inputs, strict=strict)
    sweeps = [sweep for sweep in found if not sweep.is_tuning]
    if sweeps:
        from hvbench.reports.sweep.publish import publish_sweeps

        return publish_sweeps(folder, sweeps)
    if found:
        from hvbench.reports.tuning.publish import publish_tunings

        return publish_tunings(folder, found)
    read_launches(RunDirectory(path))  # That it is no run says more than that its report.md is in the way.
    folder.check()
    from hvbench.reports.run.publish import publish_report

    return publish_report(path, folder)


def show(published: "Published", as_json: bool) -> None:
    """Print a report that was made, as text or as JSON."""
    from hvbench.reports.text import print_report

    if as_json:
        print_json(published.document)
        return
    print_report(published.outline)
    if published.page:
        say(f"Report: {published.page}")
