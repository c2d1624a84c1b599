"""The shape of a tuning's report.json, which docs/tuning.md describes. An infinite time, a miss, becomes null."""

from pathlib import Path
from typing import Any

from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, Race, Standing
from hvbench.analysis.studies.tuning.report import TuningReport
from hvbench.analysis.studies.tuning.targets import FoundTarget
from hvbench.analysis.studies.tuning.trials import Scores, Trial
from hvbench.reports.json_text import plain
from hvbench.reports.tuning.wording import entrant_name, hardware_names, outcome_name, trial_directory


def tuning_json(report: TuningReport, folder: Path) -> dict[str, Any]:
    """The whole document. The trials' paths are given from `folder`."""
    document = {
        "kind": "tuning",
        "tuning": {
            "name": report.name,
            "status": report.status,
            "trials_by_outcome": {outcome.value: count for outcome, count in report.trials_by_outcome.items()},
            "training_s": report.training_s,
            "commands": report.commands,
        },
        "leaderboards": [_leaderboard(board) for board in report.leaderboards],
        "targets": [_target(target) for target in report.targets],
        "trials": [_trial(trial, folder) for trial in report.trials],
    }
    return plain(document)


def _leaderboard(board: Leaderboard) -> dict[str, Any]:
    return {
        "ruleset": board.ruleset,
        "workloads": [_race(race) for race in board.races],
        "algorithms": [_standing(board, standing) for standing in board.standings],
    }


def _race(race: Race) -> dict[str, Any]:
    target = race.target
    return {
        "name": race.name,
        "metric": target.metric if target else None,
        "validation": target.validation if target else None,
        "budget_s": target.budget_s if target else None,
        "eval_period_s": target.eval_period_s if target else None,
        "hardware": hardware_names(race),
    }


def _standing(board: Leaderboard, standing: Standing) -> dict[str, Any]:
    return {
        "rank": board.rank_of(standing),
        "algorithm": entrant_name(standing.entrant),
        "score": standing.score,
        "score_low": standing.score_low,
        "score_high": standing.score_high,
        "workloads": {race.name: _result(standing, race) for race in board.races},
    }


def _result(standing: Standing, race: Race) -> dict[str, Any]:
    result = standing.results[race.name]
    trial = result.median_trial
    return {
        "time_s": result.time_s,
        "fastest_s": result.fastest_s,
        "slowest_s": result.slowest_s,
        "steps": result.steps,
        "studies_s": result.studies_s,
        "trials": result.trials,
        "trials_reached": result.trials_reached,
        "best_validation": trial.best_validation if trial else None,
        "hyperparameters": trial.labels.hyperparameters if trial else None,
        "settings": trial.point.settings if trial else None,
        "curve": [[point.training_s, point.validation] for point in result.curve],
        "ratio": standing.ratios[race.name],
    }


def _target(target: FoundTarget) -> dict[str, Any]:
    return {
        "workload": target.workload,
        "metric": target.metric,
        "algorithm": target.algorithm,
        "hyperparameters": target.hyperparameters,
        "validation": target.validation,
        "test": target.test,
        "reruns_missing": target.reruns_missing,
        "reruns": [_rerun(scores) for scores in target.reruns],
    }


def _rerun(scores: Scores | None) -> dict[str, float | None]:
    if scores is None:
        return {"validation": None, "test": None}
    return {"validation": scores.validation, "test": scores.test}


def _trial(trial: Trial, folder: Path) -> dict[str, Any]:
    labels = trial.labels
    return {
        "workload": trial.point.workload_name,
        "algorithm": labels.algorithm,
        "ruleset": labels.ruleset,
        "study": labels.study,
        "trial": labels.trial,
        "rerun": labels.rerun,
        "hyperparameters": labels.hyperparameters,
        "seed": trial.point.settings["seed"],
        "outcome": outcome_name(trial),
        "time_s": trial.time_s,
        "step": trial.training.step if trial.training else None,
        "training_s": trial.training.training_s if trial.training else None,
        "cause": trial.cause,
        "best_validation": trial.best_validation,
        "path": trial_directory(trial, folder),
    }
