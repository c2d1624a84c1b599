"""The steps that speed is measured on, and what the samples say about each of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hvbench.analysis.measures.counters import (
    AnySamples,
    LaunchReadings,
    counters,
    mean_rate,
    readings,
    rise_per_s,
    running_total,
)
from hvbench.analysis.measures.local_steps import in_whole_rounds, round_steps
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.waiting import exchange_seconds
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

# Compiling in fewer steps than this, as for an epoch's last and smaller batch, is a late part of warm-up.
_LEAST_RECOMPILING_STEPS = 3
# Its multiples are spread evenly between 0 and 1, also those of every eighth or hundredth number.
_GOLDEN_RATIO = 0.6180339887498949


def shares_clock(launch: Launch) -> bool:
    """Whether the launch's ranks stamp their steps by the same clock as the samples.

    A launch without ranks has no steps to stamp. Times that were pieced together from other tools' files are each on
    their own tool's clock, unless the hosts' clocks were compared.
    """
    if not launch.ranks:
        return False
    clocks_were_compared = all(host.clock_offset_s is not None for host in launch.hosts)
    return clocks_were_compared or not (launch.imported or launch.stated.step_s)


@dataclass(frozen=True)
class TimedSteps:
    """The steps after warm-up. Every array of this class has one row for each row of `chief`."""

    launch: Launch
    """The last launch. The steps of earlier ones count too, if they had the same hosts, ranks and batch."""
    by_rank: pd.DataFrame
    """One row for each step and rank, of the steps that every rank recorded."""
    chief: pd.DataFrame
    """The rows of rank 0, or of the first rank that was recorded. The exchange makes every rank's step equally long."""

    @cached_property
    def shares_clock(self) -> bool:
        """Whether samples can be matched to steps by their times. If they cannot, all samples count."""
        return shares_clock(self.launch)

    @cached_property
    def mean_s(self) -> float:
        """The mean step, or the step that the user stated. NaN if there is neither."""
        if self.launch.stated.step_s:
            return self.launch.stated.step_s
        if self.chief.empty:
            return math.nan
        return float(np.average(self._step_s, weights=self.steps_per_row))

    @cached_property
    def span_steps(self) -> np.ndarray:
        """Of how many consecutive steps each row is the mean. A log may give one for every hundred steps."""
        return self.chief["span_steps"].fillna(1).to_numpy()

    @cached_property
    def steps_per_row(self) -> np.ndarray:
        return steps_per_row(self.chief).to_numpy()

    @cached_property
    def has_phases(self) -> bool:
        """Whether the ranks timed how long they waited for each other within a step."""
        return bool(self.by_rank["wait_s"].notna().any())

    def matrix(self, column: str) -> np.ndarray:
        """A column of the table of steps, with one row for each step and one column for each rank.

        Where only some ranks' phases were imported, each of the others is taken to be like a typical one.
        """
        values = np.full((len(self.chief), max(1, len(self.launch.ranks))), np.nan)
        values[self._cells] = self.by_rank[column].to_numpy()
        if self.unrecorded_ranks:
            values[:, self.unrecorded_ranks] = values[:, [self._typical_rank]]
        return values

    @cached_property
    def _typical_rank(self) -> int:
        """The recorded rank in the middle, by its own time in a step. Of two it is the quicker."""
        rows = self.by_rank
        own_s = rows["step_s"] - rows["wait_s"] if self.has_phases else rows["input_s"]
        ranks = own_s.groupby(rows["rank"]).mean().sort_values().index
        return int(ranks[(len(ranks) - 1) // 2])

    @cached_property
    def is_by_rank(self) -> bool:
        """Whether the ranks timed each step themselves. A log has only the means that one of them printed."""
        return self.shares_clock or self.has_phases or self.launch.starts_warm or self.by_rank["rank"].nunique() > 1

    @cached_property
    def unrecorded_ranks(self) -> list[int]:
        """The ranks without steps, in a run that has the phases of the others."""
        if self.shares_clock or self.by_rank[["wait_s", "input_s"]].isna().all(axis=None):
            return []
        return sorted(set(range(len(self.launch.ranks))) - set(self.by_rank["rank"].astype(int)))

    @cached_property
    def exchange_s(self) -> np.ndarray:
        """The part of the exchange that each step waits for. NaN unless every rank timed its wait."""
        return exchange_seconds(self._step_s, self._work_s.max(axis=1))

    @cached_property
    def transfer_s(self) -> np.ndarray:
        """The whole exchange of each step: `exchange_s`, and the part that the backward pass hides."""
        early_share = self.launch.early_share
        if self.by_rank["overlap_s"].notna().any() or not early_share:
            return self.exchange_s + self.of_slowest_rank("overlap_s")
        # Where only the window was timed, it is either full, or what is left after it is just the last bucket.
        early_buckets_s = self.exchange_s * early_share / max(1 - early_share, 1e-9)
        return self.exchange_s + np.minimum(self.of_slowest_rank("overlap_window_s"), early_buckets_s)

    @cached_property
    def only_meets(self) -> np.ndarray:
        """Whether each step is a local one, in which the ranks meet and exchange nothing."""
        return (self.chief["exchanged_bytes"].to_numpy() == 0) & (round_steps(self.launch) > 1)

    @property
    def lacks_a_round(self) -> bool:
        """Whether the steps are local ones, and too few for their mean to hold its share of an exchange."""
        steps = self.chief["step"]
        return round_steps(self.launch) > 1 and not steps.max() - steps.min() + 1 >= round_steps(self.launch)

    def of_slowest_rank(self, column: str) -> np.ndarray:
        """One of the overlap's columns, from the slowest rank of each step. Where it is empty, nothing overlapped.

        The slowest rank's value counts because the other ranks' buckets also wait for that rank.
        """
        values = self.matrix(column)[np.arange(len(self.chief)), self._slowest_ranks]
        return np.nan_to_num(values)

    def increase_per_step(self, samples: AnySamples, column: str) -> np.ndarray:
        """How far a counter rose during each step. NaN where it was not sampled."""
        at_edges = self.counter_at(samples, column, self._edges_s)
        return at_edges[:, 1] - at_edges[:, 0]

    def increase_until_next_step(self, samples: AnySamples, column: str) -> np.ndarray:
        """How far a counter rose from each step's start to the next step's start.

        This suits a counter that only steps raise. Between two samples, part of a step's rise would otherwise be put
        into the pause that follows the step.
        """
        rises = np.diff(self.counter_at(samples, column, self._started_s), append=np.nan)
        return np.where(self._next_row_is_next_step, rises, np.nan)

    def seconds_per_step(self, samples: AnySamples, condition: pd.Series | np.ndarray) -> np.ndarray:
        """For how long a condition held during each step. `condition` is 0, 1 or NaN for each sample."""
        totals = []
        for launch, times_s, held in readings(samples, np.asarray(condition, dtype=float)):
            if held.any():
                held_s = (times_s[1:] - times_s[:-1]) * (held[1:] + held[:-1]) / 2
                totals.append(LaunchReadings(launch, times_s, running_total(held_s)))
            else:  # Most conditions, such as being stopped, never hold. Then only the span of the samples matters.
                totals.append(LaunchReadings(launch, times_s[[0, -1]], np.zeros(2)))
        at_edges = self._interpolated(totals, self._edges_s)
        return at_edges[:, 1] - at_edges[:, 0]

    def counter_at(self, samples: AnySamples, column: str, times_s: np.ndarray) -> np.ndarray:
        """A counter's level at the given times, of which there is one row for each step."""
        return self._interpolated(counters(samples, column), times_s)

    def rate(self, samples: AnySamples, column: str) -> float | None:
        """A counter's rise per second, over the steps during which it was sampled."""
        if not self.shares_clock:
            return mean_rate(samples, column)
        # Rounding may leave a counter that stood still a hair below its earlier level.
        rises = np.maximum(self.increase_per_step(samples, column), 0)
        return rise_per_s(rises, self._step_s)

    def covers(self, times_s: np.ndarray) -> np.ndarray:
        """For each time, whether it lies within a timed step."""
        if not self.shares_clock:
            return np.ones(len(times_s), dtype=bool)
        steps_begun = self._started_s.searchsorted(times_s, side="right")
        return times_s <= self._end_by_steps_begun_s[steps_begun]

    def during(self, samples: pd.DataFrame) -> pd.DataFrame:
        """The samples that were taken within the timed steps."""
        return samples[self.covers(samples["time_s"].to_numpy())]

    def _interpolated(self, launches: Iterable[LaunchReadings], times_s: np.ndarray) -> np.ndarray:
        values = np.full(times_s.shape, np.nan)
        if not self.shares_clock:
            return values
        for launch, sampled_s, levels in launches:
            rows = self._rows_of_launch.get(launch)
            if rows is not None:
                values[rows] = np.interp(times_s[rows], sampled_s, levels, left=np.nan, right=np.nan)
        return values

    @cached_property
    def _rows_of_launch(self) -> dict[int, slice]:
        """The table of steps is in order of launch, so each launch's rows lie together."""
        numbers, starts, counts = np.unique(self.chief["launch"], return_index=True, return_counts=True)
        return {
            int(number): slice(start, start + count)
            for number, start, count in zip(numbers, starts, counts, strict=True)
        }

    @cached_property
    def _step_s(self) -> np.ndarray:
        return self.chief["step_s"].to_numpy()

    @cached_property
    def _started_s(self) -> np.ndarray:
        return self.chief["time_s"].to_numpy()

    @cached_property
    def _end_by_steps_begun_s(self) -> np.ndarray:
        """When the latest step ends, once 0, 1, 2... steps have begun."""
        return np.concatenate([[-np.inf], self._started_s + self._step_s])

    @cached_property
    def _edges_s(self) -> np.ndarray:
        """When each step began, and when it ended."""
        return np.column_stack([self._started_s, self._started_s + self._step_s])

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `by_rank`, its row and its column in a `matrix`."""
        rows = pd.Index(self.chief["step"]).get_indexer(self.by_rank["step"])
        return rows, self.by_rank["rank"].to_numpy(int)

    @cached_property
    def _work_s(self) -> np.ndarray:
        return self.matrix("step_s") - self.matrix("wait_s")

    @cached_property
    def _slowest_ranks(self) -> np.ndarray:
        return np.nan_to_num(self._work_s).argmax(axis=1)

    @cached_property
    def _next_row_is_next_step(self) -> np.ndarray:
        """For each row, whether the next row follows at once. A step that compiled may be left out between them."""
        is_same_launch = np.diff(self.chief["launch"], append=-1) == 0
        steps_to_next_row = np.diff(self.chief["step"], append=-1)
        widest_span = np.maximum(self.span_steps, np.roll(self.span_steps, -1))
        return is_same_launch & (steps_to_next_row >= 1) & (steps_to_next_row <= widest_span)


def mean_of(values: np.ndarray) -> float:
    """The mean of the values that are not NaN, or NaN if all are."""
    taken = values[~np.isnan(values)]
    return float(taken.mean()) if taken.size else math.nan


def examples_of_a_rank(timed: TimedSteps) -> float | None:
    """Those of a usual step, if they were counted."""
    examples = timed.by_rank["examples"].dropna()
    return (known(float(examples.median())) or None) if len(examples) else None


def steps_per_row(steps: pd.DataFrame) -> pd.Series:
    """How many steps each row stands for. In a long run, a row may be a sample from several."""
    return steps["span_steps"].fillna(1) * steps["sampled_from"].fillna(1)


def warmup_steps(launch_steps: int) -> int:
    """How many first steps of a launch are not timed, because they optimise graphs and fill memory pools.

    That is a fifth of a short launch, and at least one step.
    """
    return min(max(launch_steps // 5, 1), tables.MAX_WARMUP_STEPS)


def is_compiling(steps: pd.DataFrame) -> pd.Series:
    """For each row of the table of steps, whether XLA compiled in that step on any rank, for which all others wait."""
    return steps["step"].isin(steps.loc[steps["xla_compiled"] == 1, "step"])


def chief_steps(run: Run, *columns: str) -> pd.DataFrame:
    """Some columns of the chief's rows in the table of steps, warm-up included."""
    steps = run[tables.STEPS]
    return steps.loc[steps["rank"].to_numpy() == _chief_rank(run), list(columns)]


def _chief_rank(run: Run) -> float:
    """Rank 0, unless only other ranks were imported."""
    return 0 if shares_clock(run.last) else run[tables.STEPS]["rank"].min()


def timed_steps(run: Run) -> TimedSteps:
    """The run's steps that count for its speed."""
    launch = run.last
    steps = run[tables.STEPS]
    if shares_clock(launch):
        steps = _evenly_sampled(in_whole_rounds(_without_warmup(run), launch))
        ranks_per_step = len(launch.ranks)
    else:
        # A log of step times alone gives no time to its warm-up, and often holds only some of the job's ranks.
        if steps["wait_s"].notna().any() and not launch.starts_warm:
            steps = _without_warmup(run)
        steps = steps[steps["step_s"].notna()].drop_duplicates(["step", "rank"], keep="last")
        ranks_per_step = steps["rank"].nunique()

    chief = steps[steps["rank"] == _chief_rank(run)]
    rows_per_step = steps["step"].value_counts()
    complete_steps = chief["step"][chief["step"].map(rows_per_step) == ranks_per_step]
    if len(complete_steps) < len(rows_per_step):
        steps = steps[steps["step"].isin(complete_steps)]
    return TimedSteps(launch, by_rank=steps, chief=chief)


def _without_warmup(run: Run) -> pd.DataFrame:
    """The rows of the launches that were set up like the last, without their first steps and those that compiled."""
    steps = run[tables.STEPS]
    steps_per_launch = chief_steps(run, "launch")["launch"].value_counts()
    last_setup = _setup_of(run.last)
    first_timed_steps = {}
    for number, launch in run.launches.items():
        if number in steps_per_launch.index and _setup_of(launch) == last_setup:
            untimed_steps = warmup_steps(steps_per_launch[number])
            if steps_per_launch[number] >= 2 * round_steps(launch):  # The first exchange builds its graph.
                untimed_steps = max(untimed_steps, round_steps(launch))
            first_timed_steps[number] = launch.start_step + untimed_steps
    is_warm = steps["step"] >= steps["launch"].map(first_timed_steps)
    is_timed = is_warm & ~is_compiling(steps)
    recompiling_steps = steps.loc[is_timed & (steps["compile_s"] > 0), "step"].unique()
    if 0 < len(recompiling_steps) < _LEAST_RECOMPILING_STEPS:
        is_timed &= ~steps["step"].isin(recompiling_steps)
    return steps[is_timed]


def _evenly_sampled(steps: pd.DataFrame) -> pd.DataFrame:
    """The rows, thinned out everywhere as much as they are at the run's end, so that each has the same weight."""
    if not (steps["sampled_from"] > 1).any():
        return steps
    sampled_from = steps["sampled_from"].fillna(1)
    is_kept = steps["step"] * _GOLDEN_RATIO % 1 < sampled_from / sampled_from.max()
    return steps[is_kept].assign(sampled_from=sampled_from.max())


def _setup_of(launch: Launch) -> object:
    """All that must be equal in two launches for their steps to take the same time."""
    settings = {key: value for key, value in launch.config.items() if key.startswith(("batch.", "exchange."))}
    placement = [(launch.hosts[rank.host].name, rank.device, rank.threads) for rank in launch.ranks]
    return settings, placement, launch.precision, launch.kernels, launch.collectives
