"""AlgoPerf's arithmetic. A miss is an infinite time."""

import math
import statistics
from collections.abc import Collection, Iterable

MAX_RATIO = 4.0


def ratio(time_s: float, all_times_s: Iterable[float]) -> float:
    return math.inf if math.isinf(time_s) else time_s / min(time_s, *all_times_s)


def share_within(ratios: Collection[float], limit: float) -> float:
    """The performance profile at `limit`."""
    return sum(own <= limit for own in ratios) / len(ratios)


def benchmark_score(ratios: Iterable[float]) -> float:
    """The exact area under the profile from 1 to 4, as a share of the whole."""
    return statistics.fmean(max(0.0, MAX_RATIO - own) / (MAX_RATIO - 1) for own in ratios)
