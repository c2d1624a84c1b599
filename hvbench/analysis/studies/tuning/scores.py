"""AlgoPerf's arithmetic. A miss is an infinite time."""

import math
import statistics
from collections.abc import Collection, Iterable

MAX_RATIO = 4.0


def ratio_to_fastest(time_s: float, rival_times_s: Iterable[float]) -> float:
    """A time over the fastest of itself and its rivals'. The ratio of a miss is infinite, even if all missed."""
    if math.isinf(time_s):
        return math.inf
    return time_s / min([time_s, *rival_times_s])


def share_within(ratios: Collection[float], limit: float) -> float:
    """The performance profile at `limit`: the share of the workloads whose ratio is at most that."""
    return sum(ratio <= limit for ratio in ratios) / len(ratios)


def benchmark_score(ratios: Iterable[float]) -> float:
    """The exact area under the profile from 1 to 4, as a share of the whole."""
    return statistics.fmean(max(0.0, MAX_RATIO - ratio) / (MAX_RATIO - 1) for ratio in ratios)
