"""What the readers of training loops' progress lines share: the lines around the progress, and the summary."""

import math
from collections.abc import Iterator

from hvbench import units
from hvbench.importers.capture import Capture, Ending
from hvbench.importers.options import MAX_RANKS
from hvbench.importers.parsing.job_messages import take_framework_message
from hvbench.importers.source import Line, Source


def job_lines(source: Source, capture: Capture) -> Iterator[Line]:
    """The lines of a job's output. On the way, the capture gets the GPUs, a crash, and the ranks of the prefixes.

    A reader that sees the job go on after a crash sets `capture.ending` back to None.
    """
    writers = set()
    for line in source.lines():
        writers.add(line.writer)
        take_framework_message(line.text, capture)
        yield line
    ranks = {int(writer) for writer in writers if writer.isdecimal()}
    if capture.ranks is None and 1 < len(ranks) <= MAX_RANKS and max(ranks) == len(ranks) - 1:
        capture.ranks = len(ranks)
    if len(writers) == len(ranks) == 1:
        (capture.rank,) = ranks


def finish(capture: Capture) -> None:
    """Sums up a capture whose history has steps, and marks a last loss that is not finite."""
    history = capture.history
    last = history.steps[-1]
    if not capture.ending and not math.isfinite(last.get("global_loss", 0)):
        place = f"{history.step_unit} {last['step']:,}"
        capture.ending = Ending("failed", f"The training loss at {place} is not finite.")
    count = sum(row.get("span_steps", 1) for row in history.steps)
    parts = [units.counted(count, history.step_unit)]
    step_s = _mean_s(capture, "step_s")
    input_s = _mean_s(capture, "input_s")
    if step_s is not None:
        parts[0] += f" of {units.duration(step_s)}"
    if input_s is not None:
        parts.append(f"of which {units.duration(input_s)} wait for data")
    if history.evaluations:
        parts.append(units.counted(len(history.evaluations), "evaluation"))
    if capture.parameters:
        parts.append(units.counted(capture.parameters, "parameter"))
    if capture.ranks:
        parts.append(units.counted(capture.ranks, "rank"))
    capture.summary = ", ".join(parts)


def _mean_s(capture: Capture, column: str) -> float | None:
    rows = [row for row in capture.history.steps if row.get(column) is not None]
    if not rows:
        return None
    return float(sum(row[column] * row["span_steps"] for row in rows) / sum(row["span_steps"] for row in rows))
