"""A tuning's results as CSV. The rows are those of report.json, laid flat."""

from typing import Any

from hvbench.reports.spreadsheet import to_csv

_LEADERBOARD_COLUMNS = [
    "ruleset",
    "rank",
    "algorithm",
    "score",
    "score_low",
    "score_high",
    "workload",
    "time_s",
    "fastest_s",
    "slowest_s",
    "ratio",
    "steps",
    "trials",
    "trials_reached",
    "hyperparameters",
]


def tuning_sheets(document: dict[str, Any]) -> dict[str, str]:
    """The files by their names. A tuning that only sets targets has no leaderboard.csv."""
    trials = document["trials"]
    sheets = {"trials.csv": to_csv(list(trials[0]), trials)}
    rows = []
    for board in document["leaderboards"]:
        for standing in board["algorithms"]:
            for workload, result in standing["workloads"].items():
                rows.append({"ruleset": board["ruleset"], "workload": workload} | standing | result)
    if rows:
        sheets["leaderboard.csv"] = to_csv(_LEADERBOARD_COLUMNS, rows)
    return sheets
