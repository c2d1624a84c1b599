"""Making a run's report, from its records to its files."""

import time
from dataclasses import dataclass
from pathlib import Path

from hvbench.analysis.measures.measured_run import UNUSED_COLUMNS, measure
from hvbench.analysis.report import analyse
from hvbench.checkpoints.describe import size_if_any
from hvbench.reports.json import report_json
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.run.outline import run_outline
from hvbench.reports.run.plots import draw_plots
from hvbench.reports.wording.report import WordedReport, word_report
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import read_run
from hvbench.rundir.scorings import read_scorings


@dataclass(frozen=True)
class PublishedRun(Published):
    report: WordedReport


def publish_report(path: Path, folder: ReportFolder | None = None) -> PublishedRun:
    """Writes a run's report. By default it goes into the run directory, around any files of the user's in its way."""
    run = read_run(path, leave_out=UNUSED_COLUMNS)
    measured = measure(run)
    facts = analyse(measured, scorings=read_scorings(RunDirectory(path), run.launches), now_s=time.time())
    worded = word_report(measured, facts, size_if_any(path))
    plots = draw_plots(measured, facts)
    published = write_report(folder or ReportFolder(path), report_json(worded), run_outline(worded), plots)
    return PublishedRun(published.document, published.outline, published.files, worded)
