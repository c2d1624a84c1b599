"""The steps that speed is measured on, and what samples say about them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run


@dataclass(frozen=True)
class TimedSteps:
    launch: Launch
    """The last launch. Earlier ones count too if they had the same hosts, ranks and batch."""
    by_rank: pd.DataFrame
    """One row per step and rank, for the steps that every rank recorded."""
    chief: pd.DataFrame
    """Rank 0's rows. The exchange makes every rank's step equally long."""

    @property
    def mean_s(self) -> float:
        return float(self.chief["step_s"].mean())

    @cached_property
    def exchange_s(self) -> pd.Series:
        """By step. The last rank to arrive waits for nobody, so its wait is the exchange itself."""
        return self.by_rank.groupby("step")["wait_s"].min()

    def increase_per_step(self, samples: pd.DataFrame, column: str) -> np.ndarray:
        """How far a counter rose during each of `chief`'s steps; NaN where it was not sampled."""
        start_s = self.chief["time_s"].to_numpy()
        edges = self.counter_at(samples, column, np.column_stack([start_s, start_s + self.chief["step_s"]]))
        return edges[:, 1] - edges[:, 0]

    def counter_at(self, samples: pd.DataFrame, column: str, times_s: np.ndarray) -> np.ndarray:
        """`times_s` has one row for each of `chief`'s steps."""
        values = np.full(times_s.shape, np.nan)
        for launch, own in samples.dropna(subset=column).groupby("launch"):
            rows = self.chief["launch"].to_numpy() == launch
            values[rows] = np.interp(times_s[rows], own["time_s"], unwrapped(own[column]), left=np.nan, right=np.nan)
        return values

    def rate(self, samples: pd.DataFrame, column: str) -> float | None:
        """A counter's rise per second, over the steps during which it was sampled."""
        increases = self.increase_per_step(samples, column)
        sampled = ~np.isnan(increases)
        return float(increases[sampled].sum() / self.chief["step_s"][sampled].sum()) if sampled.any() else None

    def covers(self, times_s: np.ndarray) -> np.ndarray:
        if self.chief.empty:
            return np.zeros(len(times_s), bool)
        start_s = self.chief["time_s"].to_numpy()
        latest = np.searchsorted(start_s, times_s, side="right") - 1
        return (latest >= 0) & (times_s <= (start_s + self.chief["step_s"].to_numpy())[latest])

    def during(self, samples: pd.DataFrame) -> pd.DataFrame:
        return samples[self.covers(samples["time_s"].to_numpy())]


def unwrapped(counter: pd.Series) -> np.ndarray:
    """From 0 upwards. Across a reset or a wrap the rise is unknown, and none is counted."""
    return np.concatenate([[0.0], np.diff(counter.to_numpy()).clip(min=0).cumsum()])


def warmup_steps(launch_steps: int) -> int:
    """The first steps optimise graphs and fill memory pools: a fifth of a short launch, at least one step."""
    return min(max(launch_steps // 5, 1), tables.MAX_WARMUP_STEPS)


def timed_steps(run: Run) -> TimedSteps:
    steps = run[tables.STEPS]
    counts = steps[steps["rank"] == 0].groupby("launch").size()
    first_timed = {number: run.launches[number].start_step + warmup_steps(count) for number, count in counts.items()}
    steps = steps[steps["step"] >= steps["launch"].map(first_timed)]
    launch = run.last
    steps = steps[steps["launch"].isin([n for n, other in run.launches.items() if _shape(other) == _shape(launch)])]
    complete = steps.groupby("step")["rank"].transform("size") == len(launch.ranks)
    return TimedSteps(launch, steps[complete], steps[steps["rank"] == 0])


def _shape(launch: Launch) -> object:
    batch = {key: value for key, value in launch.config.items() if key.startswith("batch.")}
    placement = [(launch.hosts[rank.host].name, rank.device, rank.threads) for rank in launch.ranks]
    return batch, placement, launch.precision, launch.collectives
