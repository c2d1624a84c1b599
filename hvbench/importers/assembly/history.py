"""Several files' steps and evaluations as one history, in which no step counts twice."""

import bisect
import dataclasses
import statistics

import numpy as np

from hvbench.importers.capture import Capture, History, Record, Span
from hvbench.importers.parsing.steps import EPOCHS_MOVED_NOTE, move_epochs_to_steps, steps_beyond, time_steps

# These describe the whole stretch of steps that a row stands for, and not its last step alone.
_MEANS = ("step_s", "allreduce_s", "exchanged_bytes")


def merged_history(captures: list[Capture], notes: list[str]) -> History:
    files = [capture for capture in captures if capture.history.steps or capture.history.evaluations]
    _move_files_of_scores(files, notes)
    histories = [file.history for file in _in_one_unit(files, notes)]
    if not histories:
        return History()
    if len(histories) == 1:
        return histories[0]
    trained = [row for history in histories for row in history.steps]
    for history in histories:
        if trained and not history.steps:
            history.steps = time_steps(steps_beyond(trained, history.evaluations), history.in_epochs)
    histories.sort(key=_precedence)
    with_steps = [history for history in histories if history.steps]
    if len(with_steps) > 1:
        notes.append("Several files give steps. Where they overlap, the finer one counts, and then the later one.")
        timed = _merged_steps(with_steps)
    else:
        timed = (with_steps or histories)[0]
    return dataclasses.replace(timed, evaluations=_merged_evaluations(histories, timed))


def _move_files_of_scores(files: list[Capture], notes: list[str]) -> None:
    """Gives steps to the scores in a file of their own that counts epochs, such as Keras writes."""
    for file in files:
        if file.history.steps:
            continue
        logged = []
        for other in files:
            if other.kind == file.kind and not other.history.in_epochs:
                logged += [(_end_s(row), row["step"]) for row in other.history.steps]
        if logged and move_epochs_to_steps(file.history.evaluations, sorted(logged)):
            file.history.in_epochs = False
            notes.append(f"{file.path}: {EPOCHS_MOVED_NOTE}")


def _end_s(row: Record) -> float:
    step_s = row.get("step_s") or 0
    return float(row["time_s"] + row["span_steps"] * step_s)


def _in_one_unit(files: list[Capture], notes: list[str]) -> list[Capture]:
    """The files that count steps or, if none does, those that count epochs."""
    in_steps = [file for file in files if not file.history.in_epochs]
    if not in_steps:
        return files
    for file in files:
        if file.history.in_epochs:
            notes.append(f"{file.path}: Left out, because other files count steps. Give --steps-per-epoch.")
    return in_steps


def _precedence(history: History) -> tuple[float, float, float]:
    """A key that sorts the history first whose rows count: the finer one, and then the later one."""
    if not history.steps:
        return 0, 0, -history.start_s
    typical_span_steps = statistics.median_high(row.get("span_steps") or 1 for row in history.steps)
    return typical_span_steps, -history.steps[0]["step"], -history.steps[0]["time_s"]


def _merged_steps(histories: list[History]) -> History:
    """A row for every step that any file has one for. The files' clocks may differ, so times are laid end to end."""
    rows: dict[int, Record] = {}
    for history in reversed(histories):
        for row in history.steps:
            logged = {column: value for column, value in row.items() if value is not None and column not in _MEANS}
            rows.setdefault(row["step"], {}).update(logged)
    steps = [rows[step] for step in sorted(rows)]
    if histories[0].in_epochs:
        return _without_pauses(steps, sorted(history.span for history in histories if history.span))

    first = min(histories, key=lambda history: (not history.dated, history.steps[0]["step"]))
    started_s = first.steps[0]["time_s"]
    now_s = started_s
    previous_step = -1
    for row in steps:
        _take_means(row, previous_step, histories)
        row["time_s"] = now_s
        now_s += row["span_steps"] * row.get("step_s", 0)
        previous_step = row["step"]
    return History(steps, [], Span(started_s, now_s), dated=first.dated)


def _take_means(row: Record, previous_step: int, histories: list[History]) -> None:
    """Gives a merged row its span and its means, from the first history that timed a stretch with its step."""
    row["span_steps"] = 1
    for history in histories:
        place = bisect.bisect_left(history.steps, row["step"], key=lambda logged: logged["step"])
        if place == len(history.steps):
            continue
        stretch = history.steps[place]
        step_before_stretch = stretch["step"] - stretch["span_steps"]
        if step_before_stretch < row["step"] <= stretch["step"]:
            row |= {column: stretch[column] for column in _MEANS if stretch.get(column) is not None}
            row["span_steps"] = row["step"] - max(previous_step, step_before_stretch)
        if "step_s" in row:
            return


def _without_pauses(epochs: list[Record], spans: list[Span]) -> History:
    """Takes out the time in which no file was written, because epochs have no step time to lay end to end."""
    pauses = []
    reached_s = spans[0].end_s
    for span in spans[1:]:
        if span.start_s > reached_s:
            pauses.append(Span(reached_s, span.start_s))
        reached_s = max(reached_s, span.end_s)
    for row in epochs:
        row["time_s"] -= sum(pause.length_s for pause in pauses if pause.end_s <= row["time_s"])
    paused_s = sum(pause.length_s for pause in pauses)
    return History(epochs, [], Span(spans[0].start_s, reached_s - paused_s), in_epochs=True)


def _merged_evaluations(histories: list[History], timed: History) -> list[Record]:
    """A row for each step and split that any file scored, at the time that the step has in `timed`."""
    rows: dict[tuple[int, str], Record] = {}
    for history in reversed(histories):
        for row in history.evaluations:
            logged = {column: value for column, value in row.items() if value is not None}
            rows.setdefault((row["step"], row["split"]), {}).update(logged)
    evaluations = [rows[key] for key in sorted(rows)]
    if timed.steps and timed.span and evaluations:
        ends_s = [*(row["time_s"] for row in timed.steps[1:]), timed.span.end_s]
        times_s = np.interp([row["step"] for row in evaluations], [row["step"] for row in timed.steps], ends_s)
        for row, time_s in zip(evaluations, times_s.tolist(), strict=True):
            row["time_s"] = time_s
    return evaluations
