"""What the timeline shows: steps, GPUs, CPUs, memory and network, thinned to what a plot can hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hvbench.analysis.measures.counters import AnySamples, sample_rates
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.steps import chief_steps
from hvbench.analysis.measures.time_account import launch_wall_s
from hvbench.reports.drawing import Points, axis_unit, thinned
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

_MAX_LINES = 8
_MAX_BINS = 300
# CPU time is counted in ticks of 10 ms, so a rate over a shorter time is mostly noise.
_SHORTEST_CPU_PERIOD_S = 0.25
_GPU_PANELS = (
    ("GPU use, %", "utilization_pct", 1),
    ("GPU power, W", "power_w", 1),
    ("GPU memory, GB", "memory_used_bytes", 1e-9),
)


class TimeAxis:
    """The time since the run's start, with the time between launches cut out."""

    def __init__(self, run: Run) -> None:
        self._numbers = np.array(list(run.launches))
        wall_s = np.array(list(launch_wall_s(run).values()))
        started_s = np.array([launch.started_s for launch in run.launches.values()])
        earlier_launches_s = wall_s.cumsum() - wall_s
        self._origins_s = started_s - earlier_launches_s
        self.unit = axis_unit(wall_s.sum())
        self.end = max(wall_s.sum(), 1) / self.unit.seconds

    def places(self, rows: AnySamples) -> np.ndarray:
        """Where rows of any table lie on the axis."""
        if len(self._numbers) == 1:
            origins_s = self._origins_s[0]
        else:
            origins_s = self._origins_s[self._numbers.searchsorted(rows["launch"])]
        return (np.asarray(rows["time_s"]) - origins_s) / self.unit.seconds


class Line(NamedTuple):
    label: str
    points: Points
    """A NaN breaks the line between two launches."""


@dataclass(frozen=True)
class Band:
    """The range and the mean of more lines than could be told apart. Its edges still show the odd one out."""

    line_count: int
    places: np.ndarray
    lowest: np.ndarray
    mean: np.ndarray
    highest: np.ndarray


@dataclass(frozen=True)
class Panel:
    title: str
    content: list[Line] | Band
    counts_steps: bool = False


class _Source(NamedTuple):
    """The samples of one GPU, machine or link."""

    label: str
    samples: AnySamples


def timeline_panels(measured: MeasuredRun, axis: TimeAxis) -> list[Panel]:
    """The panels that have something to show."""
    panels = [*_step_panels(measured, axis), *_gpu_panels(measured.run, axis), *_host_panels(measured, axis)]
    return [panel for panel in panels if panel.content]


def _step_panels(measured: MeasuredRun, axis: TimeAxis) -> Iterator[Panel]:
    if not measured.timed.shares_clock:
        return
    steps = chief_steps(measured.run, "launch", "time_s", "step", "step_s")
    ends = steps.assign(time_s=steps["time_s"] + steps["step_s"], steps_done=steps["step"] + 1)
    yield Panel("Steps done", _lines([_Source("", ends)], "steps_done", 1, axis), counts_steps=True)
    yield Panel("Step time, s", _lines([_Source("", measured.timed.chief)], "step_s", 1, axis))


def _gpu_panels(run: Run, axis: TimeAxis) -> Iterator[Panel]:
    by_gpu = run.arrays_by_device(tables.GPUS)
    gpus = [_Source(f"{host} GPU {index:.0f}", samples) for (host, index), samples in by_gpu.items()]
    if len(gpus) <= _MAX_LINES:
        for title, column, scale in _GPU_PANELS:
            yield Panel(title, _lines(gpus, column, scale, axis))
        return
    # The whole table at once is many times quicker than a thousand GPUs one by one.
    samples = run[tables.GPUS]
    bins = _Bins(axis.places(samples), len(gpus))
    for title, column, scale in _GPU_PANELS:
        yield Panel(title, bins.band(samples[column].to_numpy(), scale) or [])


def _host_panels(measured: MeasuredRun, axis: TimeAxis) -> Iterator[Panel]:
    run = measured.run
    period_s = run.last.period_s
    cpu_period_s = max(period_s, _SHORTEST_CPU_PERIOD_S) if period_s else None
    # Hosts that share a kernel report the same cores and memory.
    machines = [
        _Source(", ".join(machine.hosts), run.arrays(tables.CPU, machine.hosts[0])) for machine in measured.machines
    ]
    cores = [_Source(label, sample_rates(samples, "busy_s", cpu_period_s)) for label, samples in machines]
    links = [
        _Source(f"{host} {link.name}", sample_rates(link.samples, "sent_bytes", period_s))
        for host, link in measured.links.items()
    ]
    yield Panel("Busy cores", _lines_or_band(cores, "rate", 1, axis))
    yield Panel("Memory, GB", _lines_or_band(machines, "memory_used_bytes", 1e-9, axis))
    yield Panel("Sent, Mbit/s", _lines_or_band(links, "rate", 8e-6, axis))


def _lines_or_band(sources: list[_Source], column: str, scale: float, axis: TimeAxis) -> list[Line] | Band:
    sources = [source for source in sources if len(source.samples)]
    if len(sources) <= _MAX_LINES:
        return _lines(sources, column, scale, axis)
    places = np.concatenate([axis.places(source.samples) for source in sources])
    values = np.concatenate([source.samples[column] for source in sources])
    return _Bins(places, len(sources)).band(values, scale) or []


def _lines(sources: list[_Source], column: str, scale: float, axis: TimeAxis) -> list[Line]:
    """A line for each source that has two readings or more."""
    lines = []
    for label, samples in sources:
        all_values = np.asarray(samples[column])
        if np.count_nonzero(~np.isnan(all_values)) < 2:
            continue
        launch_starts = np.flatnonzero(np.diff(samples["launch"])) + 1
        places_by_launch = np.split(axis.places(samples), launch_starts)
        values_by_launch = np.split(all_values, launch_starts)
        pieces = [thinned(places, values) for places, values in zip(places_by_launch, values_by_launch, strict=True)]
        x = np.concatenate([np.append(piece.x, np.nan) for piece in pieces])
        y = np.concatenate([np.append(piece.y, np.nan) for piece in pieces])
        lines.append(Line(label, Points(x, y * scale)))
    return lines


class _Bins:
    """Sorts the samples of many sources into equal stretches of the axis, each long enough for two of every source."""

    def __init__(self, places: np.ndarray, source_count: int) -> None:
        self._source_count = source_count
        self._count = min(_MAX_BINS, max(2, len(places) // source_count // 2))
        start = places.min()
        width = (places.max() - start) / self._count or 1.0
        self._middles = start + width * (np.arange(self._count) + 0.5)
        self._bin_of_sample = np.minimum(((places - start) / width).astype(np.intp), self._count - 1)

    def band(self, values: np.ndarray, scale: float) -> Band | None:
        """The range and the mean of the values in each bin. None if no reading was taken."""
        bins = self._bin_of_sample
        is_missing = np.isnan(values)
        if is_missing.all():
            return None
        if is_missing.any():
            bins = bins[~is_missing]
            values = values[~is_missing]
        lowest = np.full(self._count, np.inf)
        highest = np.full(self._count, -np.inf)
        np.minimum.at(lowest, bins, values)
        np.maximum.at(highest, bins, values)
        counts = np.bincount(bins, minlength=self._count)
        sums = np.bincount(bins, weights=values, minlength=self._count)
        is_filled = counts > 0
        return Band(
            line_count=self._source_count,
            places=self._middles[is_filled],
            lowest=scale * lowest[is_filled],
            mean=scale * sums[is_filled] / counts[is_filled],
            highest=scale * highest[is_filled],
        )
