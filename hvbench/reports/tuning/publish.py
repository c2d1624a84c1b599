"""Writing a tuning's report and its CSV files."""

from pathlib import Path

from hvbench.analysis.studies.tuning.leaderboard import NotComparable
from hvbench.analysis.studies.tuning.report import analyse_tunings
from hvbench.analysis.studies.tuning.trials import Trial
from hvbench.errors import UserError
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.tuning.json import tuning_json
from hvbench.reports.tuning.loading import read_trials
from hvbench.reports.tuning.outline import tuning_outline
from hvbench.reports.tuning.plots import draw_tuning_plots
from hvbench.reports.tuning.sheets import tuning_sheets
from hvbench.reports.tuning.wording import not_comparable_text
from hvbench.rundir.sweep import SweepDirectory


def publish_tunings(folder: ReportFolder | None, tunings: list[SweepDirectory]) -> Published:
    """Report on the pooled trials of these tunings. Without a `folder`, nothing is written."""
    if folder:
        folder.check(["trials.csv", "leaderboard.csv"])
    trials = [trial for tuning in tunings for trial in read_trials(tuning)]
    commands = [command for tuning in tunings for command in tuning.read().commands]
    return publish_trials(folder, trials, commands)


def publish_trials(folder: ReportFolder | None, trials: list[Trial], commands: list[list[str]]) -> Published:
    """Report on trials that were read already. `commands` are those that made them."""
    path = folder.path if folder else Path()
    try:
        report = analyse_tunings(path.resolve().name, commands, trials)
    except NotComparable as error:
        raise UserError(not_comparable_text(error)) from None
    document = tuning_json(report, path)
    outline = tuning_outline(report, path)
    if folder is None:
        return Published(document, outline, [])
    return write_report(folder, document, outline, draw_tuning_plots(report), sheets=tuning_sheets(document))
