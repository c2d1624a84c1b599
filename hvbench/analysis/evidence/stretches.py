"""Finding the stretches of a run that were slower than the rest."""

import heapq
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.measures.local_steps import round_steps, spread_over_rounds

SLOWER_BY = 0.25
_MIN_WINDOW_STEPS = 5
_MIN_WINDOW_S = 2.0
_MIN_LOST_S = 2.0
_MIN_LOST_SHARE = 0.001
_MAX_STRETCHES = 8
_MIN_ROUNDS = 3


def steady_stretches(evidence: Evidence) -> list[Evidence]:
    """The steps of normal speed, and then each slow stretch."""
    if not can_have_slowdowns(evidence):
        return [evidence]
    slow = slow_stretches(_paces_s(evidence))
    if not slow:
        return [evidence]
    is_normal = np.ones(len(evidence.step), bool)
    for stretch in slow:
        is_normal[stretch] = False
    return [evidence.only(is_normal), *(evidence.only(stretch) for stretch in slow)]


def can_have_slowdowns(evidence: Evidence) -> bool:
    """Whether the steps were timed one by one, and are enough to tell a slow stretch from the rest."""
    has_rounds = len(evidence.step) >= _MIN_ROUNDS * round_steps(evidence.launch)
    return evidence.measured.timed.is_by_rank and has_rounds and _is_long_enough(_paces_s(evidence))


def _paces_s(evidence: Evidence) -> np.ndarray:
    return spread_over_rounds(evidence.step_s.values, evidence.step, evidence.launch)


def slow_stretches(step_s: np.ndarray) -> list[slice]:
    """The stretches that are a quarter slower than the normal pace and lose time that matters, in order."""
    if not _is_long_enough(step_s):
        return []
    window = _window_steps(step_s)
    smooth_s = pd.Series(step_s).rolling(window, center=True, min_periods=1).mean().to_numpy()
    normal_s = np.median(smooth_s[smooth_s <= (1 + SLOWER_BY) * np.quantile(smooth_s, 0.1)])
    # Clipped, so that two deep dips far apart do not pay for the normal steps between them.
    score = (smooth_s / normal_s - 1 - SLOWER_BY).clip(-SLOWER_BY, SLOWER_BY)

    lost_s: dict[tuple[int, int], float] = {}
    for rough in _best_stretches(score, 4 * _MAX_STRETCHES):
        stretch = _trimmed(step_s, rough, normal_s, window)
        lost_s[stretch.start, stretch.stop] = (step_s[stretch] - normal_s).sum()
    dearest = sorted(lost_s, key=lambda ends: lost_s[ends])[-_MAX_STRETCHES:]
    least_lost_s = max(_MIN_LOST_S, _MIN_LOST_SHARE * step_s.sum())
    slow = []
    for start, stop in sorted(dearest):
        if lost_s[start, stop] >= least_lost_s and step_s[start:stop].mean() >= (1 + SLOWER_BY) * normal_s:
            slow.append(slice(start, stop))

    normal_steps = len(step_s) - sum(stretch.stop - stretch.start for stretch in slow)
    if normal_steps < window:
        return []
    return slow


def _window_steps(step_s: np.ndarray) -> int:
    """The number of steps over which the pace is averaged."""
    median_s = max(float(np.median(step_s)), 1e-6)
    return max(_MIN_WINDOW_STEPS, math.ceil(_MIN_WINDOW_S / median_s))


def _is_long_enough(step_s: np.ndarray) -> bool:
    return len(step_s) > 0 and len(step_s) >= 3 * _window_steps(step_s)


class _Candidate(NamedTuple):
    """The stretch with the highest sum within some bounds. Candidates sort with the highest sum first."""

    negated_sum: float
    start: int
    stop: int
    lower_bound: int
    upper_bound: int


def _best_within(score: np.ndarray, lower_bound: int, upper_bound: int) -> _Candidate:
    totals = np.concatenate([[0.0], score[lower_bound:upper_bound].cumsum()])
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    return _Candidate(totals[start] - totals[stop], lower_bound + start, lower_bound + stop, lower_bound, upper_bound)


def _best_stretches(score: np.ndarray, count: int) -> list[slice]:
    """The stretch with the highest sum, then the best of what is left on either side of it, and so on."""
    candidates = [_best_within(score, 0, len(score))]
    found: list[slice] = []
    while candidates[0].negated_sum < 0 and len(found) < count:
        best = heapq.heappop(candidates)
        found.append(slice(best.start, best.stop))
        heapq.heappush(candidates, _best_within(score, best.lower_bound, best.start))
        heapq.heappush(candidates, _best_within(score, best.stop, best.upper_bound))
    return found


def _trimmed(step_s: np.ndarray, rough: slice, normal_s: float, window: int) -> slice:
    """A stretch with its true ends, which smoothing had blurred."""
    offset = max(0, rough.start - window // 2)
    halfway_s = (normal_s + step_s[rough].mean()) / 2
    excess_s = step_s[offset : rough.stop + window // 2] - halfway_s
    best = _best_within(excess_s, 0, len(excess_s))
    return slice(offset + best.start, offset + best.stop)
