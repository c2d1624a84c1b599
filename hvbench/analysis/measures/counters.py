"""A column of samples as arrays, and the rates at which counters such as `sent_bytes` rose."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from hvbench.rundir.samples import SampleArrays

AnySamples: TypeAlias = SampleArrays | pd.DataFrame


class LaunchReadings(NamedTuple):
    """The readings of one source in one launch, in order of time."""

    launch: int
    times_s: np.ndarray
    values: np.ndarray


def readings(samples: AnySamples, column: str | np.ndarray) -> Iterator[LaunchReadings]:
    """The readings that were taken, launch by launch. `column` is a column's name, or a value for each sample."""
    if not len(samples):
        return
    values = np.asarray(samples[column]) if isinstance(column, str) else column
    launches = np.asarray(samples["launch"])
    times_s = np.asarray(samples["time_s"])
    is_missing = np.isnan(values)
    if np.count_nonzero(is_missing):
        values = values[~is_missing]
        launches = launches[~is_missing]
        times_s = times_s[~is_missing]
    if not len(values):
        return
    if launches[0] == launches[-1]:
        yield LaunchReadings(int(launches[0]), times_s, values)
        return
    launch_starts = np.flatnonzero(launches[1:] != launches[:-1]) + 1
    for start, stop in itertools.pairwise([0, *launch_starts, len(launches)]):
        yield LaunchReadings(int(launches[start]), times_s[start:stop], values[start:stop])


def counters(samples: AnySamples, column: str) -> Iterator[LaunchReadings]:
    """A counter's readings, counted up from 0 in each launch. No rise is counted across a reset or a wrap."""
    for launch, times_s, values in readings(samples, column):
        was_reset = np.count_nonzero(values[1:] < values[:-1]) > 0
        if was_reset:
            yield LaunchReadings(launch, times_s, running_total(np.diff(values).clip(min=0)))
        else:
            yield LaunchReadings(launch, times_s, values - values[0])


def running_total(rises: np.ndarray) -> np.ndarray:
    """The level before the first rise, which is 0, and after each rise."""
    totals = np.zeros(len(rises) + 1)
    rises.cumsum(out=totals[1:])
    return totals


def rise_per_s(rises: np.ndarray, durations_s: np.ndarray) -> float | None:
    """A counter's mean rate over some intervals, or None if none of them was measured.

    An interval whose rise is NaN was not sampled, and one whose rise is negative holds a reset. Neither counts.
    """
    is_measured = rises >= 0
    measured_s = durations_s[is_measured].sum()
    return float(rises[is_measured].sum() / measured_s) if measured_s else None


def mean_rate(samples: AnySamples, column: str) -> float | None:
    """A counter's mean rate over all of the samples. An empty cell marks a gap in a capture, which is left out."""
    return rise_per_s(np.diff(samples[column]), np.diff(samples["time_s"]))


def sample_rates(samples: AnySamples, column: str, period_s: float | None) -> pd.DataFrame:
    """A counter's rate in each period, as the columns `launch`, `time_s` (the period's middle) and `rate`.

    Extra samples, as at the edges of a save, lie too close together for a rate of their own, so the counter is read
    once a period. Without a period, it is read at every sample.
    """
    launches = [np.zeros(0, dtype=int)]
    middles_s = [np.zeros(0)]
    rates = [np.zeros(0)]
    for launch, times_s, counter in counters(samples, column):
        edges_s = np.arange(times_s[0], times_s[-1], period_s) if period_s else np.unique(times_s)
        rates.append(np.diff(np.interp(edges_s, times_s, counter)) / np.diff(edges_s))
        middles_s.append((edges_s[1:] + edges_s[:-1]) / 2)
        launches.append(np.full(len(rates[-1]), launch))
    columns = {"launch": np.concatenate(launches), "time_s": np.concatenate(middles_s), "rate": np.concatenate(rates)}
    return pd.DataFrame(columns, copy=False)
