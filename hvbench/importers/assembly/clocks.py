"""Putting every file's times on the launch's clock."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from hvbench.importers.capture import Capture, History, Machine, Span
from hvbench.importers.options import Options

_FAR_APART_S = 6 * 3600
_LATEST_SHOWN_S = 1e11


class LaunchClock(NamedTuple):
    span: Span
    dated: bool
    """Whether any file has dates."""
    gpu_times_known: bool


class _DatedFile(NamedTuple):
    span: Span
    path: str


def put_on_one_clock(captures: list[Capture], history: History, options: Options, notes: list[str]) -> LaunchClock:
    """Moves all times that are not dates, so that they start with the launch."""
    dated_files = _dated_files(captures)
    notes += _far_apart(dated_files)
    if history.span and history.dated:
        started_s = history.span.start_s
    elif dated_files:
        started_s = dated_files[0].span.start_s
    else:
        started_s = float(int(time.time()))
    if history.span and not history.dated:
        for row in (*history.steps, *history.evaluations):
            row["time_s"] += started_s - history.span.start_s

    sampled_s = 0.0
    gpu_times_known = True
    for capture in captures:
        for machine in capture.machines:
            length_s = _move_samples(machine, started_s, options.interval_s or 1.0)
            if machine.timing != "ordered" or options.interval_s:
                sampled_s = max(sampled_s, length_s)
                continue
            if machine.facts.gpus:
                gpu_times_known = False
            if length_s > 0:
                notes.append(
                    f"{capture.path}: It has no times, so its samples are set 1 s apart. --interval changes that."
                )
    steps_s = history.span.length_s if history.span else 0.0
    ended_s = started_s + (steps_s if steps_s > 0 else sampled_s)
    return LaunchClock(
        Span(started_s, ended_s),
        dated=bool(dated_files or (history.span and history.dated)),
        gpu_times_known=gpu_times_known,
    )


def _move_samples(machine: Machine, started_s: float, interval_s: float) -> float:
    """Lets samples without dates start at `started_s`. Returns how long the machine was sampled, in seconds."""
    span = machine.span
    if span is None:
        return 0.0
    scale = interval_s if machine.timing == "ordered" else 1.0
    if machine.timing != "dated":
        for series in machine.samples.values():
            series.time_s[:] = started_s + (series.time_s - span.start_s) * scale
    return span.length_s * scale


def _dated_files(captures: list[Capture]) -> list[_DatedFile]:
    """The spans of all samples and steps that have dates, in order of their starts."""
    found = []
    for capture in captures:
        spans = [machine.span for machine in capture.machines if machine.timing == "dated"]
        if capture.history.dated:
            spans.append(capture.history.span)
        found += [_DatedFile(span, capture.path) for span in spans if span]
    return sorted(found)


def _far_apart(files: list[_DatedFile]) -> list[str]:
    """A note for each file that starts long after all earlier ones have ended."""
    if not files:
        return []
    notes = []
    last_to_end = files[0]
    for file in files[1:]:
        if file.span.start_s - last_to_end.span.end_s > _FAR_APART_S:
            notes.append(
                f"{last_to_end.path} ends on {_shown(last_to_end.span.end_s)} and {file.path} starts on "
                f"{_shown(file.span.start_s)}, so they may not show the same job."
            )
        last_to_end = max(last_to_end, file, key=lambda either: (either.span.end_s, either.path))
    return notes


def _shown(time_s: float) -> str:
    return datetime.fromtimestamp(min(max(time_s, 0), _LATEST_SHOWN_S), UTC).strftime("%Y-%m-%d %H:%M")
