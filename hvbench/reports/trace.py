"""A run in Chrome's trace format, which Perfetto opens: a process for each host, a track for each rank, counters."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hvbench.analysis.measures.counters import sample_rates
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose
from hvbench.reports.labels import PHASE_LABELS
from hvbench.rundir import tables
from hvbench.rundir.reader import Run
from hvbench.terminal import Progress

Event = dict[str, Any]
"""One object in the trace's list of events."""

# Perfetto's page runs out of memory not far above this.
MAX_EVENTS = 5_000_000
_EVENTS_PER_UPDATE = 20_000
_OPENING = '{"displayTimeUnit":"ms","traceEvents":['


class _Track(NamedTuple):
    """A column of samples as a line in the viewer. A column that only rises is shown as its rate."""

    table: tables.Table
    column: str
    scale: float
    name: str
    """The rank, interface or GPU goes in place of the braces."""


_TRACKS = (
    _Track(tables.CPU, "busy_s", 1, "busy cores"),
    _Track(tables.CPU, "memory_used_bytes", 1e-9, "memory GB"),
    _Track(tables.PROCESSES, "rss_bytes", 1e-9, "rank {:.0f} memory GB"),
    _Track(tables.NICS, "sent_bytes", 8e-6, "{} sent Mbit/s"),
    _Track(tables.NICS, "received_bytes", 8e-6, "{} received Mbit/s"),
    _Track(tables.INFINIBAND, "sent_bytes", 8e-6, "{} sent Mbit/s"),
    _Track(tables.CONNECTIONS, "queued_bytes", 1e-6, "{} send queue MB"),
    _Track(tables.DISK, "read_bytes", 1e-6, "disk read MB/s"),
    _Track(tables.DISK, "written_bytes", 1e-6, "disk written MB/s"),
    _Track(tables.GPUS, "utilization_pct", 1, "GPU {:.0f} utilisation %"),
    _Track(tables.GPUS, "power_w", 1, "GPU {:.0f} power W"),
    _Track(tables.GPUS, "memory_used_bytes", 1e-9, "GPU {:.0f} memory GB"),
)


def _is_our_trace(path: Path) -> bool:
    """Whether hvbench wrote the file. Other profilers use the same format, so the first event must be spelt as ours."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            start = file.read(4096)
    except (OSError, EOFError, zlib.error):
        return False
    first_host = rb'\n\{"ph":"M","name":"process_name","pid":1,"args":\{"name":'
    return bool(re.match(re.escape(_OPENING.encode()) + first_host, start))


TRACE = Purpose("a trace", _is_our_trace)


class Trace:
    def __init__(self, run: Run, steps: range | None) -> None:
        """With `steps`, the trace covers only those, and the samples that were taken meanwhile."""
        self._run = run
        self._steps = run[tables.STEPS].dropna(subset="step_s")
        self._start_s = -math.inf
        self._end_s = math.inf
        if steps is not None:
            self._steps = self._steps[self._steps["step"].between(steps.start, steps.stop - 1)]
            if self._steps.empty:
                raise UserError(f"{run.path} recorded none of steps {steps.start:,} to {steps.stop - 1:,}.")
            self._start_s = self._steps["time_s"].min()
            self._end_s = (self._steps["time_s"] + self._steps["step_s"]).max()

        first_records_s = [frame["time_s"].min() for frame in run.frames.values() if len(frame)]
        launch_starts_s = [launch.started_s for launch in run.launches.values()]
        self._origin_s = min(first_records_s + launch_starts_s)

        self._process_ids: dict[str, int] = {}
        for launch in run.launches.values():
            for host in launch.hosts:
                self._process_ids.setdefault(host.name, len(self._process_ids) + 1)

    def write(self, output: Output) -> int:
        """Writes the trace, and returns the number of events."""
        most_events = (1 + len(tables.PHASES)) * len(self._steps)
        most_events += sum(len(self._covered(self._run[track.table])) for track in _TRACKS)
        if most_events > MAX_EVENTS:
            raise UserError(
                f"That is about {most_events:,} events, over the {MAX_EVENTS:,} that viewers manage. Give --steps."
            )
        count = 0
        opener = gzip.open if output.path.suffix == ".gz" else open
        with output.writing() as partial, opener(partial, "wt") as file, Progress("event", most_events) as progress:
            file.write(_OPENING)
            for event in self._events():
                separator = ",\n" if count else "\n"
                file.write(separator + json.dumps(event, separators=(",", ":"), allow_nan=False))
                count += 1
                if count % _EVENTS_PER_UPDATE == 0:
                    progress.update(count)
            file.write("\n]}\n")
        return count

    def _covered(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["time_s"].between(self._start_s, self._end_s)]

    def _microseconds(self, time_s: float) -> int:
        return round((time_s - self._origin_s) * 1e6)

    def _thread(self, host: str, rank: float) -> Event:
        """The keys that put an event on a rank's track."""
        return {"pid": self._process_ids[host], "tid": int(rank) + 1}

    def _events(self) -> Iterator[Event]:
        for host, process_id in self._process_ids.items():
            yield {"ph": "M", "name": "process_name", "pid": process_id, "args": {"name": host}}
        for (host, rank), steps in self._steps.groupby(["host", "rank"], observed=True):
            thread = self._thread(host, rank)
            yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": f"rank {rank:.0f}"}}
            yield from self._step_events(steps, thread)
        yield from self._pause_events(tables.EVALUATIONS, "evaluation")
        yield from self._pause_events(tables.SAVES, "saving")
        for track in _TRACKS:
            yield from self._sample_events(track)

    def _step_events(self, steps: pd.DataFrame, thread: Event) -> Iterator[Event]:
        """One rank's steps, each followed by its phases."""
        # Rounding must not let a slice overlap the next or outlast its parent: viewers drop such slices.
        next_starts_s = [*steps["time_s"].iloc[1:], math.inf]
        for row, next_start_s in zip(steps.itertuples(), next_starts_s, strict=True):
            span_steps = 1 if math.isnan(row.span_steps) else row.span_steps
            start_us = self._microseconds(row.time_s)
            end_us = self._microseconds(min(next_start_s, row.time_s + span_steps * row.step_s))
            name = "step" if span_steps == 1 else f"{span_steps:.0f} steps"
            yield _slice(name, thread, start_us, end_us, step=row.step, loss=row.global_loss)

            for phase, label in PHASE_LABELS.items():
                phase_s = getattr(row, phase)
                if phase_s > 0 and start_us < end_us:
                    phase_end_us = min(end_us, start_us + round(phase_s * 1e6))
                    yield _slice(label, thread, start_us, phase_end_us)
                    start_us = phase_end_us

    def _pause_events(self, table: tables.Table, name: str) -> Iterator[Event]:
        for row in self._covered(self._run[table].dropna(subset="duration_s")).itertuples():
            start_us = self._microseconds(row.time_s)
            end_us = self._microseconds(row.time_s + row.duration_s)
            yield _slice(name, self._thread(row.host, 0), start_us, end_us, step=row.step)

    def _sample_events(self, track: _Track) -> Iterator[Event]:
        for (host, key), samples in self._run.series(track.table).items():
            readings = self._readings(track, samples)
            if not readings[:, 1].any():
                continue
            line = {"ph": "C", "name": track.name.format(key), "pid": self._process_ids[host]}
            for time_s, value in readings.tolist():
                yield line | {"ts": self._microseconds(time_s), "args": {"value": round(value * track.scale, 4)}}

    def _readings(self, track: _Track, samples: pd.DataFrame) -> np.ndarray:
        """A row with the time and the value for each reading that was taken."""
        column = track.column
        if column in track.table.counters:
            period_s = None if track.table is tables.DISK else self._run.last.period_s  # Disks are sampled less often.
            samples = sample_rates(samples, column, period_s)
            column = "rate"
        readings = self._covered(samples)[["time_s", column]].to_numpy()
        return readings[np.isfinite(readings[:, 1])]


def _slice(name: str, thread: Event, start_us: int, end_us: int, **details: float) -> Event:
    known = {key: value for key, value in details.items() if math.isfinite(value)}
    return {"ph": "X", "name": name, **thread, "ts": start_us, "dur": end_us - start_us, "args": known}
