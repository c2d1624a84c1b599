"""Whether a result of `netbench` can stand in for a run's exchange."""

from hvbench.rundir.netbench_result import NetbenchResult

# The time of a message that takes fewer latencies than this says little about that of a larger one.
_LEAST_LATENCIES = 3
_HARMLESS_GROWTH = 2


def ends_too_early(calibration: NetbenchResult, gradient_bytes: float) -> bool:
    """Whether its largest message is far smaller than the gradients, and took little more than the latency."""
    largest = calibration.sizes[-1]
    is_small = gradient_bytes > _HARMLESS_GROWTH * largest.bytes
    return is_small and largest.time_s < _LEAST_LATENCIES * calibration.latency_s
