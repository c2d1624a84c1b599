"""The benchmark's targets, each with its result and that result's 95% interval."""

import statistics
from dataclasses import dataclass

from scipy import stats

from benchmarks.common import judged
from benchmarks.verdicts.outcomes import Outcome
from benchmarks.verdicts.predictions import Prediction


@dataclass(frozen=True)
class Target:
    measure: str
    result: str
    target: str
    result_meets_it: bool
    interval: str = ""
    interval_meets_it: bool = True

    @property
    def met(self) -> str:
        return judged(self.result_meets_it, self.interval_meets_it)


def targets(outcomes: list[Outcome], link_predictions: list[Prediction]) -> list[Target]:
    costly = [outcome for outcome in outcomes if outcome.is_costly]
    held_out = [outcome for outcome in costly if outcome.case.held_out]
    of_some_ranks = [outcome for outcome in costly if outcome.case.ranks]
    right_ranks = sum(outcome.verdict["ranks"] == outcome.case.ranks for outcome in of_some_ranks)
    healthy = [outcome for outcome in outcomes if outcome.is_healthy]
    alarms = sum(not outcome.is_right for outcome in healthy)
    errors = [abs(prediction.error) for prediction in link_predictions]
    return [
        Target("Runs", str(len(outcomes)), "40 or more", len(outcomes) >= 40),
        _right_causes("Right cause, of faults that cost 20% or more", costly),
        _right_causes("Of those, faults written after the thresholds were fixed", held_out),
        Target(
            "Right ranks, of faults on some ranks",
            f"{right_ranks} of {len(of_some_ranks)}",
            "all",
            right_ranks == len(of_some_ranks),
        ),
        Target("False alarms on healthy runs", f"{alarms} of {len(healthy)}", "none", alarms == 0),
        _median_error(errors),
        Target("Worst error of link predictions", f"{max(errors):.1%}", "15%", max(errors) <= 0.15),
    ]


def _right_causes(measure: str, outcomes: list[Outcome]) -> Target:
    right = sum(outcome.is_right for outcome in outcomes)
    low, high = stats.binomtest(right, len(outcomes)).proportion_ci()
    is_enough = right >= 0.95 * len(outcomes)
    return Target(measure, f"{right} of {len(outcomes)}", "95%", is_enough, f"{low:.0%} to {high:.0%}", low >= 0.95)


def _median_error(errors: list[float]) -> Target:
    median = statistics.median(errors)
    low, high = stats.quantile_test(errors).confidence_interval()
    interval = f"{low:.1%} to {high:.1%}"
    return Target("Median error of link predictions", f"{median:.1%}", "5%", median <= 0.05, interval, high <= 0.05)
