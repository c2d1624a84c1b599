"""Words that a tuning's text, tables, plots and JSON share."""

import math
import os
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.analysis.studies.tuning.leaderboard import Entrant, NotComparable, Race, RaceResult
from hvbench.analysis.studies.tuning.trials import Condition, Outcome, Trial, TrialHardware

RULESET_LABELS = {"external": "external tuning", "self": "self-tuning"}
_CONDITION_LABELS: dict[Condition | str, str] = {
    Condition.TRAINING_DATA: "the training data",
    Condition.RANKS: "the ranks",
    Condition.VALIDATION_EXAMPLES: "the number of validation examples",
    Condition.VALIDATION_DATA: "the validation data",
}


def entrant_name(entrant: Entrant) -> str:
    if entrant.tuning is None:
        return entrant.algorithm
    return f"{entrant.algorithm} ({entrant.tuning})"


def metric_name(metric: str) -> str:
    return metric.replace("_", "-")


def race_title(race: Race) -> str:
    """A workload with its target, as in "mnist-mlp to accuracy 0.97"."""
    if race.target is None or race.target.validation is None:
        return race.name
    return f"{race.name} to {metric_name(race.target.metric)} {race.target.validation:g}"


def hardware_names(race: Race) -> list[str]:
    """Each kind of hardware that a workload's trials ran on."""
    return sorted({_hardware_name(hardware) for hardware in race.hardware})


def _hardware_name(hardware: TrialHardware) -> str:
    if hardware.on_gpus:
        device = hardware.device_name or "unnamed GPU"
    else:
        device = f"{hardware.device_name or 'unnamed CPU'}, {hardware.threads} threads"
    return f"{hardware.ranks} x {device}, {hardware.precision}"


def time_or_miss(time_s: float) -> str:
    return "miss" if math.isinf(time_s) else units.duration(time_s)


def time_with_spread(result: RaceResult) -> str:
    """A time, and in brackets those of the fastest and the slowest study."""
    if not result.studies_s:
        return "not run"
    time = time_or_miss(result.time_s)
    if len(result.studies_s) == 1 or math.isinf(result.fastest_s):
        return time
    return f"{time} ({time_or_miss(result.fastest_s)} to {time_or_miss(result.slowest_s)})"


def score_text(score: float | None) -> str:
    return units.NOT_MEASURED if score is None else f"{score:.5g}"


def hyperparameters_text(hyperparameters: dict[str, Any]) -> str:
    parts = []
    for name, value in hyperparameters.items():
        parts.append(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}")
    return ", ".join(parts)


def outcome_name(trial: Trial) -> str:
    """A trial's outcome. One that had no target cannot have missed it, and has simply ended."""
    if trial.labels.ruleset == "target_setting" and trial.outcome == Outcome.MISSED:
        return "ended"
    return trial.outcome.value


def trial_directory(trial: Trial, report_folder: Path) -> str | None:
    """The way from the report to a trial's run directory, if it has one."""
    return os.path.relpath(trial.path, report_folder) if trial.path else None


def not_comparable_text(error: NotComparable) -> str:
    condition = _CONDITION_LABELS.get(error.condition, error.condition)
    return (
        f"The trials of {error.workload} cannot be compared: they differ in {condition}, which is "
        f"{error.first_value} in {error.first_path} and {error.second_value} in {error.second_path}. Score them apart."
    )
