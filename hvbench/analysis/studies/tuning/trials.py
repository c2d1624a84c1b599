"""Each trial of a tuning in a few figures."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from hvbench.analysis.learning.progress import timed_evaluations
from hvbench.analysis.learning.target import time_to_target, training_s
from hvbench.config.load import flatten
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.target import TargetConfig
from hvbench.errors import UserError, explain
from hvbench.rundir import tables
from hvbench.rundir.reader import Run, read_run
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, SweepDirectory
from hvbench.terminal import Progress


@dataclass(frozen=True)
class Trial:
    point: Point
    sweep: Path
    outcome: str
    """reached, missed, diverged, failed or unfinished"""
    cause: str | None = None
    path: Path | None = None
    time_s: float = math.inf
    step: int | None = None
    training_s: float | None = None
    target: TargetConfig | None = None
    scores: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["training_s", "validation", "test"]))
    """By step, within the budget."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """What must be the same for two trials to be compared."""
    hardware: str | None = None

    @property
    def best(self) -> pd.Series | None:
        """The scores where its validation was best."""
        known = self.scores.dropna(subset="validation")
        return known.loc[(self.target.sign * known["validation"]).idxmax()] if self.target and len(known) else None

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -math.inf if (best := self.best) is None or not self.target else self.target.sign * best["validation"]


def read_trials(sweep: SweepDirectory) -> list[Trial]:
    runs, trials = sorted(sweep.read().runs, key=lambda run: _order(run.point)), []
    with Progress("Reading trial", len(runs)) as progress:
        for number, run in enumerate(runs):
            progress.update(number)
            trials.append(_trial(sweep, run))
    return trials


def _order(point: Point) -> tuple[object, ...]:
    return point.workload_name, *(point.labels.get(key, 0) for key in ("algorithm", "rerun", "study", "trial"))


def _trial(sweep: SweepDirectory, planned: PlannedRun) -> Trial:
    """One that is damaged is a miss, and does not cost the others their report."""
    point, path = planned.point, None
    try:
        state = sweep.state(planned)
        path = sweep.run_directory(planned, state.attempt).path if state.attempt else None
        if state.status not in ENDED:
            return Trial(point, sweep.path, "unfinished", path=path)
        if path is None or (state.status != "complete" and not any(path.glob("launch-*"))):
            return Trial(point, sweep.path, "failed", state.cause)
        run = read_run(path, only=(tables.STEPS, tables.EVALUATIONS))
    except (UserError, OSError) as error:
        return Trial(point, sweep.path, "failed", explain(error), path)
    if run.config is None:
        return Trial(point, sweep.path, "failed", "This version of hvbench cannot read its config.", path)
    reached = (time_to_target(run) or {}).get("validation") or {"time_s": None, "step": None}
    if reached["time_s"] is not None:
        outcome = "reached"
    elif state.status == "complete":
        outcome = "missed"
    else:
        outcome = "diverged" if state.has_diverged else "failed"
    result = (reached["time_s"] or math.inf, reached["step"], training_s(run), run.config.target)
    return Trial(point, sweep.path, outcome, state.cause, path, *result, _scores(run), _conditions(run), _hardware(run))


def _scores(run: Run) -> pd.DataFrame:
    assert run.config
    target, rows = run.config.target, timed_evaluations(run)
    rows = rows[rows["training_s"] <= (target.budget_s or math.inf)].drop_duplicates(["step", "split"], keep="last")
    validation, test = (rows[rows["split"] == split].set_index("step") for split in ("validation", "test"))
    columns = {"validation": validation[target.metric], "test": test[target.metric].reindex(validation.index)}
    return pd.DataFrame({"training_s": validation["training_s"]} | columns).replace([math.inf, -math.inf], math.nan)


def _conditions(run: Run) -> dict[str, Any]:
    assert run.config
    assert run.last.data
    data = run.last.data
    conditions = {"the training data": data.fingerprint, "the ranks": len(run.last.ranks)}
    for key, value in flatten(run.config.model_dump()).items():
        if key.startswith(("target.", "model.")) and not key.endswith(FREE_MODEL_KEYS):
            conditions[key] = value
    if validation := data.splits.get("validation"):
        conditions["the number of validation examples"] = validation.examples
        if validation.fingerprint:
            conditions["the validation data"] = validation.fingerprint
    return conditions


def _hardware(run: Run) -> str:
    launch, rank = run.last, run.last.ranks[0]
    host = launch.hosts[0]
    device = host.gpus[0].name if rank.device == "gpu" and host.gpus else f"{host.cpu_name}, {rank.threads} threads"
    return f"{len(launch.ranks)} x {device}, {launch.precision}"
