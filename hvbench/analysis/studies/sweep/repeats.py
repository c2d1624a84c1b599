"""The repeats of one point: their speed, and what limits most of them."""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hvbench.analysis.causes.one_rank import OneRankStep
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.uncertainty import Estimate
from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.speed import Interval, interval_of
from hvbench.analysis.studies.sweep.runs import (
    CountedRun,
    RunSummary,
    SweepRun,
    are_alike,
    counted_runs,
    examples_per_step,
    lacks_cores,
)
from hvbench.rundir.sweep import Point


@dataclass(frozen=True)
class Repeats:
    """One or more runs of one point that count."""

    runs: list[CountedRun]

    @property
    def point(self) -> Point:
        return self.runs[0].planned.point

    @cached_property
    def speed(self) -> Estimate:
        """The speed of the mean run time. Its error is the repeats' scatter; a single run has that of its steps."""
        count = len(self.runs)
        if count == 1:
            return self.runs[0].summary.speed
        paces = [1 / run.summary.speed.mean for run in self.runs]
        mean_pace = statistics.fmean(paces)
        error = statistics.stdev(paces) / math.sqrt(count) / mean_pace**2
        # `margin` takes half of the independent values as its degrees of freedom.
        return Estimate(1 / mean_pace, error, independent=2 * (count - 1))

    @property
    def speed_interval(self) -> Interval:
        return interval_of(self.speed.mean, self.speed)

    @property
    def run_time_s(self) -> Interval:
        """The time of the point's work at the measured speed."""
        return interval_of(self.point.work / self.speed.mean, self.speed)

    @property
    def median_run(self) -> CountedRun:
        """The run of the middle speed. Of two in the middle it is the faster."""
        return sorted(self.runs, key=lambda run: run.summary.speed.mean)[len(self.runs) // 2]

    @property
    def lacks_cores(self) -> bool:
        return any(run.summary.fewer_cores_than_ranks for run in self.runs)

    @property
    def step_s(self) -> float:
        return statistics.fmean(run.summary.step_s for run in self.runs)

    @property
    def waiting_share(self) -> float | None:
        """The share of a step that a rank spends in the exchange or waiting for a slower rank."""
        wait_s = self.mean(lambda summary: summary.wait_s)
        return None if wait_s is None else wait_s / self.step_s

    @property
    def agreeing_runs(self) -> list[CountedRun]:
        """The runs that have the most frequent limit. The median run has a second vote, and wins a tie."""
        votes = Counter(run.limit for run in [self.median_run, *self.runs])
        limit = max(votes, key=lambda cause: votes[cause])
        return [run for run in self.runs if run.limit == limit]

    @property
    def representative_run(self) -> CountedRun:
        """The run whose verdict stands for the point's."""
        return self.agreeing_runs[0]

    def mean(self, figure_of: Callable[[RunSummary], float | None]) -> float | None:
        """The mean of a figure over the runs, which is unknown if any run lacks the figure."""
        figures = [figure_of(run.summary) for run in self.runs]
        known = [figure for figure in figures if figure is not None]
        return statistics.fmean(known) if len(known) == len(figures) else None


def repeats_by_point(runs: list[SweepRun]) -> dict[str, Repeats]:
    """The runs that count, by the id of their point."""
    by_point = grouped(counted_runs(runs), lambda run: run.planned.point.id)
    return {point_id: Repeats(its_runs) for point_id, its_runs in by_point.items()}


def has_same_step(point: Point, baseline: Repeats, *, threads: int | None, is_short_of_cores: bool) -> bool:
    """Whether a rank of `point` does the same work with the same means as a rank of the baseline."""
    if point.scaling in ("strong", "other") or is_short_of_cores:
        return False
    return threads == baseline.median_run.summary.threads


def one_rank_step(point: Point, measured: MeasuredRun, alone: Repeats) -> OneRankStep | None:
    """The step of one rank alone, if it is the same step that each rank of this run takes."""
    threads = measured.run.last.ranks[0].threads
    if not has_same_step(point, alone, threads=threads, is_short_of_cores=lacks_cores(measured)):
        return None
    examples = examples_per_step(measured)
    examples_alone = alone.median_run.summary.examples_per_step
    if point.command and examples and examples_alone and not are_alike(examples / point.ranks, examples_alone):
        return None  # The program divides its batch, although the sweep's file does not say so.
    return OneRankStep(
        step_s=alone.step_s,
        cores_used=alone.mean(lambda summary: summary.cores_used),
        finding=alone.median_run.summary.finding,
    )
