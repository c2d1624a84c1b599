"""The time of the steps between two lines, from the running means of an epoch that the lines print.

The last step's own time would mislead: a loader with four workers makes every fourth step wait, and the lines may
show only the others.
"""

import itertools
from typing import NamedTuple

_ROUNDING_S = 0.0005
_LARGEST_ERROR_SHARE = 0.05


class Times(NamedTuple):
    step_s: float
    input_s: float | None


class Progress(NamedTuple):
    """One line of an epoch."""

    steps_done: int
    last: Times
    mean: Times


_START = Progress(0, Times(0.0, 0.0), Times(0.0, 0.0))


def times_since_line_before(lines: list[Progress], start: Progress = _START) -> list[Times]:
    """For each line of an epoch, the mean times of the steps since the line before it, or since `start`.

    A mean has three decimals, so late in an epoch it hardly moves from line to line. Lines then share the mean of a
    stretch that is long enough to show.
    """
    ends = [start]
    for line in lines:
        if _is_exact_enough(ends[-1], line):
            ends.append(line)
    if ends[-1] is not lines[-1]:
        # The last lines are too few for a stretch of their own. If there is no other, the whole epoch's mean counts.
        ends = [*ends[:-1], lines[-1]] if len(ends) > 1 else [_START, lines[-1]]
    times = []
    remaining = iter(lines)
    for first, last in itertools.pairwise(ends):
        mean = _mean_between(first, last)
        for line in remaining:
            times.append(mean)
            if line is last:
                break
    return times


def _mean_between(first: Progress, last: Progress) -> Times:
    steps = last.steps_done - first.steps_done
    if steps == 1:
        return last.last
    step_s = (last.mean.step_s * last.steps_done - first.mean.step_s * first.steps_done) / steps
    if step_s <= 0:  # A changed script has started its means again.
        return last.mean
    if last.mean.input_s is None or first.mean.input_s is None:
        return Times(step_s, None)
    input_s = (last.mean.input_s * last.steps_done - first.mean.input_s * first.steps_done) / steps
    return Times(step_s, min(max(input_s, 0.0), step_s))


def _is_exact_enough(first: Progress, last: Progress) -> bool:
    steps = last.steps_done - first.steps_done
    error_s = _ROUNDING_S * (first.steps_done + last.steps_done)
    # The bound comes from the running mean. The stretch's own would favour the stretches that rounding made longer.
    return steps == 1 or error_s <= _LARGEST_ERROR_SHARE * steps * last.mean.step_s
