"""A run in Chrome's trace format, which Perfetto opens: a process for each host, a track for each rank, counters."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.steps import sample_rates
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose
from hvbench.reports.labels import PHASE_LABELS
from hvbench.rundir import tables
from hvbench.rundir.reader import Run
from hvbench.terminal import Progress

Event = dict[str, Any]

# Perfetto's page runs out of memory not far above this.
MAX_EVENTS = 5_000_000
# (table, column, whether it is a counter whose rate is shown, scale, name with {} for the source)
_TRACKS = (
    (tables.CPU, "busy_s", True, 1, "busy cores"),
    (tables.CPU, "memory_used_bytes", False, 1e-9, "memory GB"),
    (tables.PROCESSES, "rss_bytes", False, 1e-9, "rank {:.0f} memory GB"),
    (tables.NICS, "sent_bytes", True, 8e-6, "{} sent Mbit/s"),
    (tables.NICS, "received_bytes", True, 8e-6, "{} received Mbit/s"),
    (tables.INFINIBAND, "sent_bytes", True, 8e-6, "{} sent Mbit/s"),
    (tables.CONNECTIONS, "queued_bytes", False, 1e-6, "{} send queue MB"),
    (tables.DISK, "read_bytes", True, 1e-6, "disk read MB/s"),
    (tables.DISK, "written_bytes", True, 1e-6, "disk written MB/s"),
    (tables.GPUS, "utilization_pct", False, 1, "GPU {:.0f} utilisation %"),
    (tables.GPUS, "power_w", False, 1, "GPU {:.0f} power W"),
    (tables.GPUS, "memory_used_bytes", False, 1e-9, "GPU {:.0f} memory GB"),
)

_OPENING = '{"displayTimeUnit":"ms","traceEvents":['


def _is_our_trace(path: Path) -> bool:
    """Other profilers write the same format, so the first events must be spelt as ours are."""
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
        self._run, self._steps = run, run[tables.STEPS].dropna(subset="step_s")
        self._span_s = (-math.inf, math.inf)
        if steps is not None:
            self._steps = self._steps[self._steps["step"].between(steps.start, steps.stop - 1)]
            if self._steps.empty:
                raise UserError(f"{run.path} recorded none of steps {steps.start:,} to {steps.stop - 1:,}.")
            self._span_s = (self._steps["time_s"].min(), (self._steps["time_s"] + self._steps["step_s"]).max())
        firsts_s = [frame["time_s"].min() for frame in run.frames.values() if len(frame)]
        self._origin_s = min([*firsts_s, *(launch.started_s for launch in run.launches.values())])
        names = dict.fromkeys(host.name for launch in run.launches.values() for host in launch.hosts)
        self._process_of = {name: number for number, name in enumerate(names, 1)}

    def write(self, output: Output) -> int:
        """Returns the number of events."""
        most = (1 + len(tables.PHASES)) * len(self._steps) + sum(len(self._within(self._run[t[0]])) for t in _TRACKS)
        if most > MAX_EVENTS:
            raise UserError(
                f"That is about {most:,} events, over the {MAX_EVENTS:,} that viewers manage. Give --steps."
            )
        count = 0
        opener = gzip.open if output.path.suffix == ".gz" else open
        with output.writing() as partial, opener(partial, "wt") as file, Progress("event", most) as progress:
            file.write(_OPENING)
            for count, event in enumerate(self._events(), 1):
                file.write("," * (count > 1) + "\n" + json.dumps(event, separators=(",", ":"), allow_nan=False))
                if count % 20_000 == 0:
                    progress.update(count)
            file.write("\n]}\n")
        return count

    def _within(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["time_s"].between(*self._span_s)]

    def _microseconds(self, time_s: float) -> int:
        return round((time_s - self._origin_s) * 1e6)

    def _slice(self, name: str, host: str, rank: float, start_us: int, end_us: int, **details: float) -> Event:
        known = {key: value for key, value in details.items() if math.isfinite(value)}
        place = {"pid": self._process_of[host], "tid": int(rank) + 1}
        return {"ph": "X", "name": name, **place, "ts": start_us, "dur": end_us - start_us, "args": known}

    def _events(self) -> Iterator[Event]:
        for name, pid in self._process_of.items():
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for (host, rank), own in self._steps.groupby(["host", "rank"], observed=True):
            place = {"pid": self._process_of[host], "tid": int(rank) + 1}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": f"rank {rank:.0f}"}}
            yield from self._steps_of(own)
        for table, name in ((tables.EVALUATIONS, "evaluation"), (tables.SAVES, "saving")):
            for row in self._within(self._run[table].dropna(subset="duration_s")).itertuples():
                ends_us = (self._microseconds(row.time_s + part) for part in (0, row.duration_s))
                yield self._slice(name, row.host, 0, next(ends_us), next(ends_us), step=row.step)
        yield from self._counters()

    def _steps_of(self, own: pd.DataFrame) -> Iterator[Event]:
        # Rounding must not let a slice overlap the next or outlast its parent: viewers drop such slices.
        for row, next_s in zip(own.itertuples(), [*own["time_s"].iloc[1:], math.inf], strict=True):
            span = 1 if math.isnan(row.span_steps) else row.span_steps
            now_us, end_us = map(self._microseconds, (row.time_s, min(next_s, row.time_s + span * row.step_s)))
            name = "step" if span == 1 else f"{span:.0f} steps"
            yield self._slice(name, row.host, row.rank, now_us, end_us, step=row.step, loss=row.global_loss)
            for phase, label in PHASE_LABELS.items():
                if getattr(row, phase) > 0 and now_us < end_us:
                    start_us, now_us = now_us, min(end_us, now_us + round(getattr(row, phase) * 1e6))
                    yield self._slice(label, row.host, row.rank, start_us, now_us)

    def _counters(self) -> Iterator[Event]:
        for table, column, is_counter, scale, name in _TRACKS:
            for (host, key), samples in self._run.series(table).items():
                if is_counter:
                    samples = sample_rates(samples, column, None if table is tables.DISK else self._run.last.period_s)
                shown = self._within(samples)[["time_s", "rate" if is_counter else column]].to_numpy()
                shown = shown[np.isfinite(shown[:, 1])]
                track = {"ph": "C", "name": name.format(key), "pid": self._process_of[host]}
                for time_s, value in shown.tolist() if shown[:, 1].any() else ():
                    yield track | {"ts": self._microseconds(time_s), "args": {"value": round(value * scale, 4)}}
