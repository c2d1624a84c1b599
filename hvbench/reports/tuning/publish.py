"""Writing a leaderboard's report and its CSV files."""

from pathlib import Path

from hvbench.analysis.studies.tuning.findings import analyse_tunings
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.spreadsheet import to_csv
from hvbench.reports.tuning.outline import tuning_outline
from hvbench.reports.tuning.plots import draw_tuning_plots
from hvbench.rundir.sweep import SweepDirectory

_LEADERBOARD = ["ruleset", "rank", "algorithm", "score", "score_low", "score_high", "workload", "time_s", "fastest_s"]
_LEADERBOARD += ["slowest_s", "ratio", "steps", "trials", "trials_reached", "hyperparameters"]


def publish_tunings(folder: ReportFolder | None, sweeps: list[SweepDirectory]) -> Published:
    """Without a `folder`, nothing is written."""
    if folder:
        folder.check(["trials.csv", "leaderboard.csv"])
    findings = analyse_tunings(folder.path if folder else Path(), sweeps)
    report = tuning_outline(findings)
    if folder is None:
        return Published(findings, report, [])
    rows = [
        {"ruleset": board["ruleset"], "workload": workload} | row | result
        for board in findings["leaderboards"]
        for row in board["algorithms"]
        for workload, result in row["workloads"].items()
    ]
    sheets = {"trials.csv": to_csv(list(findings["trials"][0]), findings["trials"])}
    if rows:
        sheets["leaderboard.csv"] = to_csv(_LEADERBOARD, rows)
    return write_report(folder, findings, report, draw_tuning_plots(findings), sheets=sheets)
