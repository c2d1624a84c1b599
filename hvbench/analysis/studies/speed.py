"""A run's speed, and the intervals of the figures that are made from speeds."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hvbench.analysis.measures.local_steps import spread_over_rounds
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.analysis.measures.uncertainty import Estimate, estimate, margin

CONFIDENCE = 0.95
WorkUnit = Literal["target_tokens", "examples", "steps"]


@dataclass(frozen=True)
class Interval:
    """A figure with its confidence interval. The ends are None if there were too few steps to tell."""

    value: float
    low: float | None
    high: float | None

    def is_above(self, limit: float) -> bool:
        """Whether the whole interval is known to lie above `limit`."""
        return self.low is not None and self.low > limit

    def is_below(self, limit: float) -> bool:
        """Whether the whole interval is known to lie below `limit`."""
        return self.high is not None and self.high < limit


def interval_of(value: float, *speeds: Estimate) -> Interval:
    """The interval of a value that is a multiple of one speed, of its inverse, or of the ratio of two speeds."""
    spread = math.exp(margin(*speeds, confidence=CONFIDENCE))
    if math.isnan(spread):
        return Interval(value, None, None)
    return Interval(value, value / spread, value * spread)


def speed_of(timed: TimedSteps, unit: WorkUnit) -> Estimate:
    """The work of the timed steps over their time. The error is that of the steps' deviations from this ratio."""
    all_ranks_recorded = timed.chief["step"].isin(timed.by_rank["step"]).to_numpy()
    steps_in_row = timed.span_steps[all_ranks_recorded]
    seconds = timed.chief["step_s"].to_numpy()[all_ranks_recorded] * steps_in_row
    seconds = spread_over_rounds(seconds, timed.chief["step"].to_numpy()[all_ranks_recorded], timed.launch)
    work = steps_in_row if unit == "steps" else np.sum(timed.matrix(unit)[all_ranks_recorded], axis=1)
    speed = work.sum() / seconds.sum()
    return estimate(speed + (work - speed * seconds) / seconds.mean())
