"""Figures with their 95% intervals, and whether they meet a target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from benchmarks.common import judged


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(factor * self.value, factor * self.low, factor * self.high)

    def inverse(self) -> "Estimate":
        return Estimate(1 / self.value, 1 / self.high, 1 / self.low)

    def __format__(self, form: str) -> str:
        form = form or ".2f"
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean of two or more independent values, with Student's interval."""
    mean = float(np.mean(values))
    doubt = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, mean - doubt, mean + doubt)


def ratio_of(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The geometric mean of the pairs' ratios."""
    logs = mean_of(np.log(numerators) - np.log(denominators))
    return Estimate(*np.exp([logs.value, logs.low, logs.high]).tolist())


@dataclass(frozen=True)
class Outcome:
    """A target's row in the table of results."""

    measured: str
    met: str


def at_least(estimate: Estimate, least: float, form: str = "") -> Outcome:
    return Outcome(format(estimate, form), judged(estimate.value >= least, estimate.low >= least))


def at_most(estimate: Estimate, most: float, form: str = "") -> Outcome:
    return Outcome(format(estimate, form), judged(estimate.value <= most, estimate.high <= most))
