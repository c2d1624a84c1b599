"""Each trial of a tuning in a few figures."""

import enum
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hvbench.analysis.learning.target import time_to_target
from hvbench.analysis.measures.missing import known
from hvbench.config.load import flatten
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.run import RunConfig
from hvbench.config.target import TargetConfig
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run
from hvbench.rundir.sweep import Point, RunState, TrialLabels
from hvbench.rundir.training_time import timed_evaluations, training_s

_CURVE_POINTS = 60


class Outcome(enum.StrEnum):
    REACHED = "reached"
    MISSED = "missed"
    DIVERGED = "diverged"
    FAILED = "failed"
    UNFINISHED = "unfinished"


class Condition(enum.Enum):
    """What must be the same for two trials to be compared, besides the config keys of their model and target."""

    TRAINING_DATA = enum.auto()
    RANKS = enum.auto()
    VALIDATION_EXAMPLES = enum.auto()
    VALIDATION_DATA = enum.auto()


class Scores(NamedTuple):
    """The scores of one step in the target's metric."""

    validation: float
    test: float | None


class CurvePoint(NamedTuple):
    training_s: float
    validation: float | None


@dataclass(frozen=True)
class TrialHardware:
    ranks: int
    precision: str | None
    on_gpus: bool
    device_name: str | None
    threads: int | None
    """The threads of a rank on a CPU."""


@dataclass(frozen=True)
class Training:
    """What the run of a trial recorded."""

    target: TargetConfig
    time_s: float
    """The time to the validation target, which is infinite for a miss."""
    step: int | None
    """The step at which the validation target was reached."""
    training_s: float
    best: Scores | None
    """The scores of the step whose validation score was the best within the budget."""
    curve: list[CurvePoint]
    conditions: dict[Condition | str, object]
    """What must be the same for two trials to be compared. A string is a config key."""
    hardware: TrialHardware


@dataclass(frozen=True)
class Trial:
    point: Point
    tuning: Path
    outcome: Outcome
    cause: str | None = None
    path: Path | None = None
    training: Training | None = None
    """Absent if the trial has not ended, or left no run that can be read."""

    @property
    def labels(self) -> TrialLabels:
        return labels_of(self.point)

    @property
    def time_s(self) -> float:
        return self.training.time_s if self.training else math.inf

    @property
    def best(self) -> Scores | None:
        return self.training.best if self.training else None

    @property
    def best_validation(self) -> float | None:
        return self.best.validation if self.best else None

    @property
    def merit(self) -> float:
        """The best validation score, with the sign that makes higher better. A trial without one comes last."""
        if self.training is None or self.training.best is None:
            return -math.inf
        return self.training.target.sign * self.training.best.validation


def labels_of(point: Point) -> TrialLabels:
    """The place of a point in its tuning."""
    assert point.trial is not None
    return point.trial


def outcome_of(training: Training, state: RunState) -> Outcome:
    """How a trial ended. One that failed after it reached the target still has its time."""
    if math.isfinite(training.time_s):
        return Outcome.REACHED
    if state.status == "complete":
        return Outcome.MISSED
    return Outcome.DIVERGED if state.has_diverged else Outcome.FAILED


def training_of(run: Run, config: RunConfig) -> Training:
    """Reduce a trial's run to what the scores need."""
    race = time_to_target(run)
    reached = race.validation if race else None
    scores = _scores_by_step(run, config.target)
    return Training(
        target=config.target,
        time_s=reached.time_s if reached and reached.time_s else math.inf,
        step=reached.step if reached else None,
        training_s=training_s(run),
        best=_best(scores, config.target),
        curve=_curve(scores),
        conditions=_conditions(run.last, config),
        hardware=_hardware(run.last),
    )


def _scores_by_step(run: Run, target: TargetConfig) -> pd.DataFrame:
    """The columns training_s, validation and test, for each validation within the budget."""
    evaluations = timed_evaluations(run)
    in_budget = evaluations[evaluations["training_s"] <= (target.budget_s or math.inf)]
    latest = in_budget.drop_duplicates(["step", "split"], keep="last").set_index("step")
    validation = latest[latest["split"] == "validation"]
    test = latest[latest["split"] == "test"]
    columns = {
        "training_s": validation["training_s"],
        "validation": validation[target.metric],
        "test": test[target.metric].reindex(validation.index),
    }
    return pd.DataFrame(columns).replace([math.inf, -math.inf], math.nan)


def _best(scores: pd.DataFrame, target: TargetConfig) -> Scores | None:
    validation = scores["validation"].dropna()
    if validation.empty:
        return None
    best_step = (target.sign * validation).idxmax()
    return Scores(float(validation[best_step]), known(scores["test"][best_step]))


def _curve(scores: pd.DataFrame) -> list[CurvePoint]:
    """Evenly spaced validations that end with the last one."""
    stride = 1 + len(scores) // _CURVE_POINTS
    kept = scores.iloc[(len(scores) - 1) % stride :: stride]
    pairs = zip(kept["training_s"], kept["validation"], strict=True)
    return [CurvePoint(time_s, known(score)) for time_s, score in pairs]


def _conditions(launch: Launch, config: RunConfig) -> dict[Condition | str, object]:
    assert launch.data
    conditions: dict[Condition | str, object] = {
        Condition.TRAINING_DATA: launch.data.fingerprint,
        Condition.RANKS: len(launch.ranks),
    }
    for key, value in flatten(config.model_dump()).items():
        if key.startswith(("target.", "model.")) and not key.endswith(FREE_MODEL_KEYS):
            conditions[key] = value
    validation = launch.data.splits.get("validation")
    if validation:
        conditions[Condition.VALIDATION_EXAMPLES] = validation.examples
        if validation.fingerprint:
            conditions[Condition.VALIDATION_DATA] = validation.fingerprint
    return conditions


def _hardware(launch: Launch) -> TrialHardware:
    first_rank = launch.ranks[0]
    first_host = launch.hosts[0]
    on_gpus = first_rank.device == "gpu" and bool(first_host.gpus)
    return TrialHardware(
        ranks=len(launch.ranks),
        precision=launch.precision,
        on_gpus=on_gpus,
        device_name=first_host.gpus[0].name if on_gpus else first_host.cpu_name,
        threads=None if on_gpus else first_rank.threads,
    )
