"""A run's clock: the time in rank 0's training steps, without start-up, evaluation and saving.

Budgets and targets go by this clock, in a launch that resumes as in a report.
"""

import math

import numpy as np
import pandas as pd

from hvbench.config.target import TargetConfig
from hvbench.rundir import tables
from hvbench.rundir.reader import Run


def training_s(run: Run, steps: float = math.inf) -> float:
    """The time that the run's first `steps` steps took."""
    rows = run[tables.STEPS]
    counted = (rows["rank"] == 0) & (rows["step"] < steps)
    return float(rows.loc[counted, "step_s"].sum())


def timed_evaluations(run: Run) -> pd.DataFrame:
    """The evaluations with the column `training_s`: the time in the steps before each, if all of those were timed."""
    evaluations = run[tables.EVALUATIONS]
    steps = run[tables.STEPS]
    chief = steps.loc[steps["rank"] == 0, ["step", "step_s"]]
    has_no_gap_before = np.logical_and.accumulate(chief["step"].to_numpy() == np.arange(len(chief)))
    totals_s = chief["step_s"][has_no_gap_before].cumsum(skipna=False).to_numpy()
    by_steps_done = pd.Series(totals_s, np.arange(1.0, len(totals_s) + 1))
    return evaluations.assign(training_s=evaluations["step"].map(by_steps_done))


def counted_evaluations(run: Run, target: TargetConfig, split: str, steps: float = math.inf) -> pd.DataFrame:
    """The timed evaluations of a split, up to step `steps`, that count towards the target.

    One does not count if it came after the budget, lacks the target's metric, or has a loss that is not finite.
    """
    rows = timed_evaluations(run)
    is_in_time = (rows["training_s"] <= (target.budget_s or math.inf)) & (rows["step"] <= steps)
    counts = is_in_time & (rows["split"] == split) & (rows["loss"] < math.inf)
    return rows[counts].dropna(subset=target.metric)


def first_to_meet_target(counted: pd.DataFrame, target: TargetConfig, wanted: float | None) -> pd.Series | None:
    """The first of a split's `counted_evaluations` whose score is `wanted` or better, or None."""
    met = counted.loc[[target.is_met(score, wanted) for score in counted[target.metric]]]
    return met.iloc[0] if len(met) else None
