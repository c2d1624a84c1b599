"""Memory that keeps growing, and when it would run out."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.counters import readings
from hvbench.analysis.measures.job_gpus import spare_gpus
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

_MIN_SPAN_S = 30.0
_MIN_SAMPLES = 20
_PARTS = 5
_MIN_GROWTH_SHARE = 0.02


@dataclass(frozen=True)
class MemoryHolder:
    """A rank's process, or a GPU. With neither, it is the process of a command that has no ranks."""

    host: str
    rank: int | None = None
    gpu_index: int | None = None


@dataclass(frozen=True)
class MemoryGrowth:
    """The process or GPU whose memory grows most. All of it is None if the run is too short to tell."""

    growing: bool | None = None
    where: MemoryHolder | None = None
    bytes_per_hour: float | None = None
    full_in_s: float | None = None
    """How long after the last sample the memory is full, at this pace."""


@dataclass(frozen=True)
class _Trend:
    """The memory of one process or GPU over the timed steps of the last launch."""

    bytes_per_s: float
    never_levelled_off: bool
    last_bytes: float


def memory_growth(run: Run, timed: TimedSteps) -> MemoryGrowth:
    """The steepest growth that never levelled off, or else the steepest of all."""
    found = _of_processes(run, timed) + _of_gpus(run, timed)
    return max(found, key=lambda growth: (growth.growing, growth.bytes_per_hour or 0.0), default=MemoryGrowth())


def _of_processes(run: Run, timed: TimedSteps) -> list[MemoryGrowth]:
    trends_by_host: defaultdict[str, dict[int, _Trend]] = defaultdict(dict)
    for (host_name, rank), samples in run.arrays_by_device(tables.PROCESSES).items():
        trend = _trend(samples, "rss_bytes", timed)
        if trend and isinstance(rank, int | float | np.number) and np.isfinite(rank):
            trends_by_host[host_name][int(rank)] = trend

    found = []
    for host in timed.launch.hosts:
        trends = trends_by_host[host.name]
        full_in_s = _host_full_in_s(run, host, list(trends.values()))
        for number, trend in trends.items():
            holder = MemoryHolder(host.name, rank=number if timed.launch.ranks else None)
            found.append(_growth(trend, holder, full_in_s))
    return found


def _host_full_in_s(run: Run, host: HostFacts, trends: list[_Trend]) -> float | None:
    """When the host's memory or the job's limit runs out, with all of the job's processes there growing together."""
    bytes_per_s = sum(trend.bytes_per_s for trend in trends)
    if not bytes_per_s > 0:
        return None
    available_bytes = run.arrays(tables.CPU, host.name)["memory_available_bytes"]
    room_bytes = available_bytes[~np.isnan(available_bytes)][-1:].tolist()
    if host.memory_limit_bytes:
        # The limit is also on what the ranks have started, such as their loaders' workers.
        held_bytes = run.arrays(tables.CGROUP, host.name)["memory_held_bytes"]
        last_held_bytes = held_bytes[~np.isnan(held_bytes)][-1:].sum() or sum(trend.last_bytes for trend in trends)
        room_bytes.append(host.memory_limit_bytes - last_held_bytes)
    return min(room_bytes) / bytes_per_s if room_bytes else None


def _of_gpus(run: Run, timed: TimedSteps) -> list[MemoryGrowth]:
    found = []
    for host in timed.launch.hosts:
        spare = spare_gpus(run, host)
        for gpu in host.gpus:
            holds_other_tenants = gpu.has_mig and not gpu.mig_slices
            if gpu.index in spare or holds_other_tenants:
                continue
            trend = _trend(run.arrays(tables.GPUS, host.name, gpu.index), "memory_used_bytes", timed)
            if trend is None:
                continue
            full_in_s = None
            if gpu.memory_total_bytes and trend.bytes_per_s > 0:
                full_in_s = (gpu.memory_total_bytes - trend.last_bytes) / trend.bytes_per_s
            found.append(_growth(trend, MemoryHolder(host.name, gpu_index=gpu.index), full_in_s))
    return found


def _growth(trend: _Trend, holder: MemoryHolder, full_in_s: float | None) -> MemoryGrowth:
    return MemoryGrowth(
        growing=trend.never_levelled_off,
        where=holder,
        bytes_per_hour=known(3600 * trend.bytes_per_s),
        full_in_s=known(full_in_s) if trend.never_levelled_off else None,
    )


def _trend(samples: SampleArrays, column: str, timed: TimedSteps) -> _Trend | None:
    """The trend of a column of bytes, or None if the last launch has too few samples or too short a span."""
    launches = list(readings(samples, column))
    if not launches:
        return None
    in_steps = timed.covers(launches[-1].times_s)
    times_s = launches[-1].times_s[in_steps]
    used_bytes = launches[-1].values[in_steps]
    if len(used_bytes) < _MIN_SAMPLES or times_s[-1] - times_s[0] < _MIN_SPAN_S:
        return None
    # Pools and caches fill in the first part. A leak goes on through each of the others, at much the same pace.
    later_parts = _parts_of(len(times_s))[1:]
    span_s = _median_of_sorted(times_s[later_parts[-1]]) - _median_of_sorted(times_s[later_parts[0]])
    if not span_s > 0:
        return None
    levels_bytes = [_median_of_sorted(np.sort(used_bytes[part])) for part in later_parts]
    rises_bytes = [after - before for before, after in itertools.pairwise(levels_bytes)]
    growth_bytes = levels_bytes[-1] - levels_bytes[0]
    has_grown = growth_bytes > _MIN_GROWTH_SHARE * levels_bytes[0]
    is_steady = min(rises_bytes) > growth_bytes / len(rises_bytes) / 3
    return _Trend(
        bytes_per_s=growth_bytes / span_s,
        never_levelled_off=has_grown and is_steady,
        last_bytes=used_bytes[-1],
    )


def _parts_of(count: int) -> list[slice]:
    """Equal parts of so many samples. The first parts take one more each, if the count does not divide."""
    length, left_over = divmod(count, _PARTS)
    edges = [number * length + min(number, left_over) for number in range(_PARTS + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _median_of_sorted(values: np.ndarray) -> float:
    """With a thousand ranks, the overhead of `np.median` alone would take a second."""
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
