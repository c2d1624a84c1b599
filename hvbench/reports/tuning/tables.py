"""The tables of a tuning's report."""

import math
from pathlib import Path

from hvbench import units
from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, Race
from hvbench.analysis.studies.tuning.targets import FoundTarget
from hvbench.analysis.studies.tuning.trials import Outcome, Trial
from hvbench.reports.outline import Table
from hvbench.reports.tuning.wording import (
    RULESET_LABELS,
    entrant_name,
    hardware_names,
    hyperparameters_text,
    outcome_name,
    race_title,
    score_text,
    time_or_miss,
    time_with_spread,
    trial_directory,
)

_PLACE_HEADER = ["Workload", "Algorithm", "Study.trial"]


def leaderboard_table(board: Leaderboard) -> Table:
    rows = []
    for standing in board.standings:
        score = f"{standing.score:.3f}"
        if not board.lacks_spread:
            score += f" ({standing.score_low:.2f} to {standing.score_high:.2f})"
        times = [time_with_spread(standing.results[race.name]) for race in board.races]
        rows.append([str(board.rank_of(standing)), entrant_name(standing.entrant), score, *times])
    header = ["Rank", "Algorithm", "Score", *(race.name for race in board.races)]
    note = (
        "A time is the median over the studies of each one's fastest trial, without evaluation and saving. In "
        "brackets: the fastest and the slowest study, and the scores that they would give. A score of 1 is the "
        "fastest on every workload; a miss, or four times the fastest time, adds nothing."
    )
    return Table(f"Leaderboard: {RULESET_LABELS[board.ruleset]}", header, rows, note, is_main=True)


def race_table(board: Leaderboard, race: Race) -> Table:
    rows = []
    for standing in board.by_time(race):
        result = standing.results[race.name]
        if not result.trials:
            continue
        ratio = standing.ratios[race.name]
        trial = result.median_trial
        rows.append(
            [
                entrant_name(standing.entrant),
                time_or_miss(result.time_s),
                "miss" if math.isinf(ratio) else f"{ratio:.2f}",
                "miss" if math.isinf(result.steps) else f"{result.steps:,.0f}",
                f"{result.trials_reached} of {result.trials}",
                score_text(trial.best_validation if trial else None),
                hyperparameters_text(trial.labels.hyperparameters) if trial else "",
            ]
        )
    header = ["Algorithm", "Time", "Ratio", "Steps", "Trials that hit", "Best score", "Hyperparameters"]
    budget = units.duration(race.target.budget_s if race.target else None)
    hardware = "; ".join(hardware_names(race)) or units.NOT_MEASURED
    note = f"The last two are of the median study's best trial. Each trial had {budget} on {hardware}."
    return Table(f"{race_title(race)}, {RULESET_LABELS[board.ruleset]}", header, rows, note)


def reruns_table(target: FoundTarget) -> Table:
    rows = []
    for number, scores in enumerate(target.reruns, 1):
        if scores is None:
            rows.append([str(number), units.NOT_MEASURED, units.NOT_MEASURED])
        else:
            rows.append([str(number), score_text(scores.validation), score_text(scores.test)])
    return Table(f"Reruns on {target.workload}", ["Rerun", "Best validation", "Test at that step"], rows)


def failures_table(trials: list[Trial]) -> Table:
    rows = [[*_place_cells(trial), trial.cause or ""] for trial in trials if trial.outcome == Outcome.FAILED]
    return Table("Trials that failed", [*_PLACE_HEADER, "Cause"], rows, is_main=True)


def trials_table(trials: list[Trial], folder: Path) -> Table:
    rows = [
        [
            *_place_cells(trial),
            outcome_name(trial),
            units.duration(trial.time_s),
            score_text(trial.best_validation),
            trial_directory(trial, folder) or "",
        ]
        for trial in trials
    ]
    note = "trials.csv has their hyperparameters. `hvbench report` on a trial's directory tells all about it."
    return Table("Trials", [*_PLACE_HEADER, "Outcome", "Time", "Best score", "Directory"], rows, note)


def _place_cells(trial: Trial) -> list[str]:
    labels = trial.labels
    number = f"rerun {labels.rerun}" if labels.rerun else f"{labels.study}.{labels.trial}"
    return [trial.point.workload_name, labels.algorithm, number]
