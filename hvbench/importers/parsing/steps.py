"""Making a history from the steps that a log printed, which may be only every tenth or hundredth."""

import bisect
import math

from hvbench.importers.capture import History, Record, Span

EPOCHS_MOVED_NOTE = "Its scores count epochs, so each is set at the last step that was logged before it."


def history_from_durations(steps: list[Record], evaluations: list[Record], started_s: float | None = None) -> History:
    """The history of a log that prints how long its steps took, as `step_s`. The rows get their `time_s` from that.

    A row stands for all steps since the row before, unless it has `span_steps`. `started_s` is the date, if known.
    """
    start_s = started_s or 0.0
    now_s = start_s
    waiting = sorted(evaluations, key=lambda row: -row["step"])
    previous_step = None
    for row in steps:
        row.setdefault("span_steps", 1 if previous_step is None else max(1, row["step"] - previous_step))
        previous_step = row["step"]
        row["time_s"] = now_s
        step_s = row.get("step_s") or 0
        now_s += row["span_steps"] * step_s
        while waiting and waiting[-1]["step"] <= row["step"]:
            evaluation = waiting.pop()
            steps_since = row["step"] - evaluation["step"]
            evaluation["time_s"] = max(row["time_s"], now_s - steps_since * step_s)
    for evaluation in waiting:
        evaluation["time_s"] = now_s
    return History(steps, evaluations, Span(start_s, now_s), dated=started_s is not None)


def history_from_times(steps: list[Record], evaluations: list[Record], in_epochs: bool = False) -> History:
    """The history of a log whose rows have the date at which they were printed, as `time_s`. They get their `step_s`.

    There must be at least one row, and the steps must rise.
    """
    times_s = [row["time_s"] for row in (*steps, *evaluations)]
    span = Span(min(times_s), max(times_s))
    if steps:
        steps = steps + steps_beyond(steps, evaluations)
    return History(time_steps(steps, in_epochs), evaluations, span, in_epochs=in_epochs)


def time_steps(rows: list[Record], in_epochs: bool) -> list[Record]:
    """Turns rows that were logged at their `time_s` into rows that stand for all steps since the row before."""
    timed = [dict(row) for row in rows]
    if timed and not in_epochs:
        timed[0]["span_steps"] = 1
    for before, row in zip(rows, timed[1:], strict=False):
        if not in_epochs:
            row["span_steps"] = row["step"] - before["step"]
        passed_s = row["time_s"] - before["time_s"]
        if passed_s > 0:
            row["time_s"] = before["time_s"]
            row["step_s"] = None if in_epochs else passed_s / row["span_steps"]
    return timed


def steps_beyond(steps: list[Record], evaluations: list[Record]) -> list[Record]:
    """A row for each evaluation after the last logged step: the training went on, though its loss was not logged."""
    # An evaluation may carry the count of steps done, which is one more than the last step's number.
    steps_done = max(row["step"] for row in steps) + 1
    times_s = {row["step"]: row["time_s"] for row in reversed(evaluations) if row["step"] > steps_done}
    return [{"step": step, "time_s": time_s} for step, time_s in sorted(times_s.items())]


def move_epochs_to_steps(evaluations: list[Record], logged: list[tuple[float, int]]) -> bool:
    """Gives scores that count epochs the steps at which they were taken, since many scripts log the loss by step.

    `logged` has the time and number of each logged step, in order. Returns whether the scores were moved.
    """
    numbers = sorted({row["step"] for row in evaluations})
    are_consecutive = len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    if not are_consecutive:
        return False
    steps = []
    for row in evaluations:
        last_before = bisect.bisect_right(logged, (row["time_s"], math.inf)) - 1
        _, step = logged[max(last_before, 0)]
        steps.append(step)
    # Scores that were taken after every step are consecutive too.
    if len(set(steps)) < 2 or max(steps) <= 2 * (numbers[-1] + 1):
        return False
    for row, step in zip(evaluations, steps, strict=True):
        row["step"] = step
    return True
