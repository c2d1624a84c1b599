"""Putting every file's times on the launch's clock."""

import time
from datetime import UTC, datetime

from hvbench.importers.capture import Capture, History, Span
from hvbench.importers.options import Options

_FAR_APART_S = 6 * 3600


def align(captures: list[Capture], history: History, options: Options, notes: list[str]) -> tuple[Span, bool]:
    """The launch's span, and whether any file has dates. Times that are not dates move to start with the launch."""
    machines = [
        (capture, machine, span) for capture in captures for machine in capture.machines if (span := machine.span)
    ]
    dated = [(span, capture.path) for capture, machine, span in machines if machine.timing == "dated"]
    dated += [(c.history.span, c.path) for c in captures if c.history.span and c.history.dated]
    notes += _far_apart(sorted(dated))
    started_s = min(dated)[0][0] if dated else float(int(time.time()))
    if history.span and history.dated:
        started_s = history.span[0]
    elif history.span:
        for row in (*history.steps, *history.evaluations):
            row["time_s"] += started_s - history.span[0]
    lengths_s = [0.0]
    for capture, machine, (first_s, last_s) in machines:
        scale = (options.interval_s or 1.0) if machine.timing == "ordered" else 1.0
        if machine.timing != "dated":
            for series in machine.samples.values():
                series.time_s[:] = started_s + (series.time_s - first_s) * scale
        if machine.timing != "ordered" or options.interval_s:
            lengths_s.append((last_s - first_s) * scale)
        elif last_s > first_s:
            notes.append(f"{capture.path}: It has no times, so its samples are set 1 s apart. --interval changes that.")
    steps_s = history.span[1] - history.span[0] if history.span else 0.0
    return (started_s, started_s + (steps_s if steps_s > 0 else max(lengths_s))), bool(dated)


def _far_apart(spans: list[tuple[Span, str]]) -> list[str]:
    notes, reached = [], (spans[0][0][1], spans[0][1]) if spans else (0.0, "")
    for (start_s, end_s), path in spans[1:]:
        if start_s - reached[0] > _FAR_APART_S:
            notes.append(
                f"{reached[1]} ends on {_shown(reached[0])} and {path} starts on {_shown(start_s)}, "
                "so they may not show the same job."
            )
        reached = max(reached, (end_s, path))
    return notes


def _shown(time_s: float) -> str:
    return datetime.fromtimestamp(min(max(time_s, 0), 1e11), UTC).strftime("%Y-%m-%d %H:%M")
