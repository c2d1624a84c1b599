"""Several files' steps and evaluations as one history, in which no step counts twice."""

import bisect
import math
import statistics

import numpy as np

from hvbench.importers.capture import Capture, History, Record, Span

_TIMES = ("step_s", "allreduce_s", "exchanged_bytes")
EPOCHS_MOVED_NOTE = "Its scores count epochs, so each is set at the last step that was logged before it."


def time_steps(rows: list[Record], in_epochs: bool) -> list[Record]:
    """Turns rows that were logged at their `time_s` into rows that stand for all steps since the row before."""
    timed = [dict(row) for row in rows]
    if timed and not in_epochs:
        timed[0]["span_steps"] = 1
    for before, logged, row in zip(rows, rows[1:], timed[1:], strict=False):
        if not in_epochs:
            row["span_steps"] = logged["step"] - before["step"]
        if logged["time_s"] > before["time_s"]:
            row["time_s"] = before["time_s"]
            row["step_s"] = None if in_epochs else (logged["time_s"] - before["time_s"]) / row["span_steps"]
    return timed


def steps_beyond(steps: list[Record], evaluations: list[Record]) -> list[Record]:
    """A row for each evaluation after the last logged step: the training went on, though its loss was not logged."""
    # An evaluation may carry the count of steps done, which is one more than the last step's number.
    steps_done = max(row["step"] for row in steps) + 1
    times_s = {row["step"]: row["time_s"] for row in reversed(evaluations) if row["step"] > steps_done}
    return [{"step": step, "time_s": time_s} for step, time_s in sorted(times_s.items())]


def move_epochs_to_steps(evaluations: list[Record], logged: list[tuple[float, int]]) -> bool:
    """Many scripts log the loss by step and the scores by epoch. Such scores get their steps from their times.

    `logged` has the time and number of each logged step, in order. Returns whether the scores were moved.
    """
    numbers = sorted({row["step"] for row in evaluations})
    if len(numbers) < 2 or numbers[-1] - numbers[0] != len(numbers) - 1:
        return False
    places = [bisect.bisect_right(logged, (row["time_s"], math.inf)) - 1 for row in evaluations]
    steps = [logged[max(place, 0)][1] for place in places]
    if len(set(steps)) < 2 or max(steps) <= 2 * (numbers[-1] + 1):
        return False
    for row, step in zip(evaluations, steps, strict=True):
        row["step"] = step
    return True


def _move_files_of_scores(sources: list[Capture], notes: list[str]) -> None:
    """Keras, for one, writes the scores by epoch into a file of their own."""
    for capture in sources:
        if capture.history.steps:
            continue
        in_steps = [other.history for other in sources if other.kind == capture.kind and not other.history.in_epochs]
        logged = sorted(
            (row["time_s"] + row["span_steps"] * (row.get("step_s") or 0), row["step"])
            for history in in_steps
            for row in history.steps
        )
        if logged and move_epochs_to_steps(capture.history.evaluations, logged):
            capture.history.in_epochs = False
            notes.append(f"{capture.path}: {EPOCHS_MOVED_NOTE}")


def merged(captures: list[Capture], notes: list[str]) -> History:
    sources = [capture for capture in captures if capture.history.steps or capture.history.evaluations]
    _move_files_of_scores(sources, notes)
    if any(not capture.history.in_epochs for capture in sources):
        for capture in sources:
            if capture.history.in_epochs:
                notes.append(f"{capture.path}: Left out, because other files count steps. Give --steps-per-epoch.")
        sources = [capture for capture in sources if not capture.history.in_epochs]
    if len(sources) <= 1:
        return sources[0].history if sources else History()
    trained = [row for capture in sources for row in capture.history.steps]
    for history in (capture.history for capture in sources):
        if trained and not history.steps and (beyond := steps_beyond(trained, history.evaluations)):
            history.steps = time_steps(beyond, history.in_epochs)
    histories = sorted((capture.history for capture in sources), key=_precedence)
    stepping = [history for history in histories if history.steps]
    if len(stepping) > 1:
        notes.append("Several files give steps. Where they overlap, the finer one counts, and then the later one.")
    result = _merged_steps(stepping) if len(stepping) > 1 else (stepping or histories)[0]
    return History(result.steps, _merged_evaluations(histories, result), result.span, result.dated, result.in_epochs)


def _precedence(history: History) -> tuple[float, float, float]:
    if not history.steps:
        return 0, 0, -(history.span or (0, 0))[0]
    typical_span = statistics.median_high(row.get("span_steps") or 1 for row in history.steps)
    return typical_span, -history.steps[0]["step"], -history.steps[0]["time_s"]


def _merged_steps(histories: list[History]) -> History:
    """A row for every step that any file has one for. The files' clocks may differ, so times are laid end to end."""
    rows: dict[int, Record] = {}
    for history in reversed(histories):
        for row in history.steps:
            logged = {column: value for column, value in row.items() if value is not None and column not in _TIMES}
            rows[row["step"]] = rows.get(row["step"], {}) | logged
    steps = [row for _, row in sorted(rows.items())]
    if histories[0].in_epochs:
        return _without_pauses(steps, sorted(history.span for history in histories if history.span))
    ends = [[row["step"] for row in history.steps] for history in histories]
    first = min(histories, key=lambda history: (not history.dated, history.steps[0]["step"]))
    started_s = now_s = first.steps[0]["time_s"]
    before = -1
    for row in steps:
        row["span_steps"] = 1
        for history, last_steps in zip(histories, ends, strict=True):
            cover = history.steps[min(bisect.bisect_left(last_steps, row["step"]), len(last_steps) - 1)]
            opens_after = cover["step"] - cover["span_steps"]
            if opens_after < row["step"] <= cover["step"] and row.get("step_s") is None:
                row |= {column: cover[column] for column in _TIMES if cover.get(column) is not None}
                row["span_steps"] = row["step"] - max(before, opens_after)
        row["time_s"], before = now_s, row["step"]
        now_s += row["span_steps"] * row.get("step_s", 0)
    return History(steps, [], (started_s, now_s), first.dated)


def _without_pauses(epochs: list[Record], spans: list[Span]) -> History:
    """Epochs have no step time to lay end to end, so the time in which no file was written is taken out."""
    pauses = []
    reached_s = spans[0][1]
    for start_s, end_s in spans[1:]:
        if start_s > reached_s:
            pauses.append((start_s, start_s - reached_s))
        reached_s = max(reached_s, end_s)
    for row in epochs:
        row["time_s"] -= sum(pause_s for resumed_s, pause_s in pauses if resumed_s <= row["time_s"])
    paused_s = sum(pause_s for _, pause_s in pauses)
    return History(epochs, [], (spans[0][0], reached_s - paused_s), in_epochs=True)


def _merged_evaluations(histories: list[History], timed: History) -> list[Record]:
    rows: dict[tuple[int, str], Record] = {}
    for history in reversed(histories):
        for row in history.evaluations:
            key = row["step"], row["split"]
            rows[key] = rows.get(key, {}) | {column: value for column, value in row.items() if value is not None}
    evaluations = [row for _, row in sorted(rows.items())]
    if timed.steps and timed.span and evaluations:
        ends_s = [*(row["time_s"] for row in timed.steps[1:]), timed.span[1]]
        times_s = np.interp([row["step"] for row in evaluations], [row["step"] for row in timed.steps], ends_s)
        for row, time_s in zip(evaluations, times_s.tolist(), strict=True):
            row["time_s"] = time_s
    return evaluations
