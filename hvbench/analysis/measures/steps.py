"""The steps that speed is measured on, and what samples say about them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

Spans = Iterator[tuple[int, np.ndarray, np.ndarray]]
"""(launch, times, values)"""


@dataclass(frozen=True)
class TimedSteps:
    launch: Launch
    """The last launch. Earlier ones count too if they had the same hosts, ranks and batch."""
    by_rank: pd.DataFrame
    """One row per step and rank, for the steps that every rank recorded."""
    chief: pd.DataFrame
    """Rank 0's rows. The exchange makes every rank's step equally long."""

    @property
    def on_one_clock(self) -> bool:
        """Otherwise nothing says which samples belong to which step, and all of them count."""
        return self.launch.source in ("train", "api")

    @cached_property
    def mean_s(self) -> float:
        if self.launch.stated.step_s or self.chief.empty:
            return self.launch.stated.step_s or np.nan
        return float(np.average(self.chief["step_s"], weights=self.chief["span_steps"].fillna(1)))

    @property
    def has_phases(self) -> bool:
        return bool(self.by_rank["wait_s"].notna().any())

    def matrix(self, column: str) -> np.ndarray:
        """One row for each of `chief`'s steps, and one column for each rank."""
        values = np.full((len(self.chief), max(1, len(self.launch.ranks))), np.nan)
        values[self._cells] = self.by_rank[column]
        return values

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        return pd.Index(self.chief["step"]).get_indexer(self.by_rank["step"]), self.by_rank["rank"].to_numpy(int)

    @cached_property
    def exchange_s(self) -> np.ndarray:
        """For each of `chief`'s steps, what is left of it after the slowest rank's own work."""
        step_s = self.matrix("step_s")
        return (step_s[:, 0] - (step_s - self.matrix("wait_s")).max(axis=1)).clip(min=0)

    @cached_property
    def _slowest_ranks(self) -> np.ndarray:
        return np.nan_to_num(self.matrix("step_s") - self.matrix("wait_s")).argmax(axis=1)

    def of_slowest_rank(self, column: str) -> np.ndarray:
        """For the overlap's columns: the other ranks' buckets also wait for this one's. Unrecorded means no overlap."""
        return np.nan_to_num(self.matrix(column)[np.arange(len(self.chief)), self._slowest_ranks])

    @cached_property
    def transfer_s(self) -> np.ndarray:
        """`exchange_s`, and the part of the exchange that the backward pass hides."""
        return self.exchange_s + self.of_slowest_rank("overlap_s")

    @cached_property
    def _edges_s(self) -> np.ndarray:
        return np.column_stack([self.chief["time_s"], self.chief["time_s"] + self.chief["step_s"]])

    def increase_per_step(self, samples: pd.DataFrame, column: str) -> np.ndarray:
        """How far a counter rose during each of `chief`'s steps; NaN where it was not sampled."""
        return np.diff(self.counter_at(samples, column, self._edges_s))[:, 0]

    def increase_until_next_step(self, samples: pd.DataFrame, column: str) -> np.ndarray:
        """For a counter that only steps raise. Unless sampled at a pause's edge, part of a rise is seen within it."""
        rises = np.diff(self.counter_at(samples, column, self._edges_s[:, 0]), append=np.nan)
        is_same_launch = np.diff(self.chief["launch"], append=-1) == 0
        # A step that compiled may be missing between two rows, and has raised the counter too.
        steps_to_next_row = np.diff(self.chief["step"], append=-1)
        is_next_step = steps_to_next_row == 1 if self.launch.source == "train" else True
        return np.where(is_same_launch & is_next_step, rises, np.nan)

    def seconds_per_step(self, samples: pd.DataFrame, condition: pd.Series) -> np.ndarray:
        """For how long during each of `chief`'s steps something held that was sampled as 0 or 1."""
        totals = (
            (launch, times_s, np.concatenate([[0.0], (np.diff(times_s) * (held[1:] + held[:-1]) / 2).cumsum()]))
            for launch, times_s, held in readings(samples, condition.to_numpy(float))
        )
        return np.diff(self._interpolated(totals, self._edges_s))[:, 0]

    def counter_at(self, samples: pd.DataFrame, column: str, times_s: np.ndarray) -> np.ndarray:
        """`times_s` has one row for each of `chief`'s steps."""
        return self._interpolated(counters(samples, column), times_s)

    def _interpolated(self, spans: Spans, times_s: np.ndarray) -> np.ndarray:
        values = np.full(times_s.shape, np.nan)
        for launch, sampled_s, counter in spans if self.on_one_clock else ():
            rows = self.chief["launch"].to_numpy() == launch
            values[rows] = np.interp(times_s[rows], sampled_s, counter, left=np.nan, right=np.nan)
        return values

    def rate(self, samples: pd.DataFrame, column: str) -> float | None:
        """A counter's rise per second, over the steps during which it was sampled."""
        if self.on_one_clock:
            rises = self.increase_per_step(samples, column)
            rise, seconds = np.nansum(rises), self.chief["step_s"].to_numpy()[~np.isnan(rises)].sum()
        else:
            rises = np.diff(samples[column])  # NaN beside an empty cell, which marks a gap in a capture.
            rise, seconds = rises[rises >= 0].sum(), np.diff(samples["time_s"])[rises >= 0].sum()
        return float(rise / seconds) if seconds else None

    def covers(self, times_s: np.ndarray) -> np.ndarray:
        if not self.on_one_clock or self.chief.empty:
            return np.full(len(times_s), not self.on_one_clock)
        latest = np.searchsorted(self._edges_s[:, 0], times_s, side="right") - 1
        return (latest >= 0) & (times_s <= self._edges_s[latest, 1])

    def during(self, samples: pd.DataFrame) -> pd.DataFrame:
        return samples[self.covers(samples["time_s"].to_numpy())]


def readings(samples: pd.DataFrame, column: str | np.ndarray) -> Spans:
    """Those that were taken."""
    own = samples[column].to_numpy() if isinstance(column, str) else column
    arrays = [samples["launch"].to_numpy(), samples["time_s"].to_numpy(), own]
    taken = ~np.isnan(arrays[2])
    launches, times_s, values = arrays if taken.all() else (array[taken] for array in arrays)
    edges = [0, *np.flatnonzero(np.diff(launches)) + 1, len(launches)] if len(launches) else []
    for start, stop in itertools.pairwise(edges):
        yield int(launches[start]), times_s[start:stop], values[start:stop]


def counters(samples: pd.DataFrame, column: str) -> Spans:
    """The same, from 0 upwards. Across a reset or a wrap the rise is unknown, and none is counted."""
    for launch, times_s, values in readings(samples, column):
        yield launch, times_s, np.concatenate([[0.0], np.diff(values).clip(min=0).cumsum()])


def sample_rates(samples: pd.DataFrame, column: str, period_s: float | None) -> pd.DataFrame:
    """A counter's rise per second in each period. The sidecar's extra samples are too close for a rate of their own."""
    parts = []
    for launch, times_s, counter in counters(samples, column):
        grid_s = np.arange(times_s[0], times_s[-1], period_s) if period_s else np.unique(times_s)
        rate = np.diff(np.interp(grid_s, times_s, counter)) / np.diff(grid_s)
        parts.append(pd.DataFrame({"launch": launch, "time_s": (grid_s[1:] + grid_s[:-1]) / 2, "rate": rate}))
    return pd.concat(parts) if parts else pd.DataFrame({"launch": [], "time_s": [], "rate": []})


def mean_of(values: np.ndarray) -> float:
    """Of those that are known; NaN if none is."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def warmup_steps(launch_steps: int) -> int:
    """The first steps optimise graphs and fill memory pools: a fifth of a short launch, at least one step."""
    return min(max(launch_steps // 5, 1), tables.MAX_WARMUP_STEPS)


def is_compiling(steps: pd.DataFrame) -> pd.Series:
    """For each row of the table of steps, whether XLA compiled in that step on any rank, for which all others wait."""
    return steps["step"].isin(steps.loc[steps["xla_compiled"] == 1, "step"])


def timed_steps(run: Run) -> TimedSteps:
    steps, launch = run[tables.STEPS], run.last
    if launch.source == "import":  # A log has rank 0's view only, and its warm-up is for the importer to know.
        steps = steps[steps["step_s"].notna()].drop_duplicates("step", keep="last")
        return TimedSteps(launch, steps, steps)
    counts = steps.loc[steps["rank"] == 0, "launch"].value_counts()
    first_timed = {
        number: other.start_step + warmup_steps(counts[number])
        for number, other in run.launches.items()
        if number in counts.index and _shape(other) == _shape(launch)
    }
    is_warm = steps["step"] >= steps["launch"].map(first_timed)
    steps = steps[is_warm & ~is_compiling(steps)]
    complete = steps.groupby("step")["rank"].transform("size") == len(launch.ranks)
    return TimedSteps(launch, steps if complete.all() else steps[complete], steps[steps["rank"] == 0])


def _shape(launch: Launch) -> object:
    settings = {key: value for key, value in launch.config.items() if key.startswith(("batch.", "exchange."))}
    placement = [(launch.hosts[rank.host].name, rank.device, rank.threads) for rank in launch.ranks]
    return settings, placement, launch.precision, launch.kernels, launch.collectives
