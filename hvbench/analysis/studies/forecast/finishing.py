"""The time and the cost to finish the training, and which choices no other beats in both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hvbench.analysis.model.step_model import Range
from hvbench.analysis.prediction import CannotPredict, Obstacle, Prediction

_HOUR_S = 3600


@dataclass(frozen=True)
class Goal:
    """How much there is to train. One of the two is given."""

    steps: float | None = None
    examples: float | None = None


@dataclass(frozen=True)
class Finish:
    steps: float
    time_s: Range
    host_hours: float
    cost: Range | None


def finish(goal: Goal, prediction: Prediction, examples_per_step: float | None, price: float | None) -> Finish:
    steps = goal.steps
    if steps is None:
        if not examples_per_step or goal.examples is None:
            raise CannotPredict(Obstacle.EXAMPLES_NOT_KNOWN)
        steps = goal.examples / examples_per_step
    steps_s = (prediction.low_s, prediction.step_s, prediction.high_s)
    time_s = Range(*(steps * (step_s + prediction.pause_s) for step_s in steps_s))
    host_hours = Range(*(prediction.hosts * seconds / _HOUR_S for seconds in time_s))
    cost = None if price is None else Range(*(price * hours for hours in host_hours))
    return Finish(steps, time_s, host_hours.likely, cost)


def unbeaten(finishes: Sequence[Finish | None]) -> list[bool | None]:
    """For each, whether no other is better in time or cost and as good in the other. None where there is no cost."""
    figures = [(one.time_s.likely, one.cost.likely) if one and one.cost else None for one in finishes]
    front = set()
    least_cost = math.inf
    for time_s, cost in sorted({entry for entry in figures if entry}):
        if cost < least_cost:
            front.add((time_s, cost))
            least_cost = cost
    return [entry in front if entry else None for entry in figures]
