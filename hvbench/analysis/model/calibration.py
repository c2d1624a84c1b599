"""A timed allreduce, from `netbench` or nccl-tests, in the place of a job's exchange."""

import dataclasses
import math

import numpy as np

from hvbench.analysis.evidence.link_state import CPU_SHARE_WHEN_FULL
from hvbench.analysis.model.backends import Backend, Stack
from hvbench.analysis.model.exchange import MeasuredExchange
from hvbench.rundir.allreduce_traffic import ring_share
from hvbench.rundir.netbench_result import NetbenchResult

# The time of a message that takes fewer latencies than this says little about that of a larger one.
_LEAST_LATENCIES = 3
_HARMLESS_GROWTH = 2


def ends_too_early(calibration: NetbenchResult, gradient_bytes: float) -> bool:
    """Whether its largest message is far smaller than the gradients, and took little more than the latency."""
    largest = calibration.sizes[-1]
    is_small = gradient_bytes > _HARMLESS_GROWTH * largest.bytes
    return is_small and largest.time_s < _LEAST_LATENCIES * calibration.latency_s


def calibrated_stack(calibration: NetbenchResult, job: Stack) -> Stack:
    """What carried the timed allreduce. The GPUs are taken to be joined as the job's are, unless the rate denies it."""
    stack = Stack(calibration.device, calibration.collectives, has_nvlink=job.has_nvlink or None)
    largest = calibration.sizes[-1]
    stack = stack.able_to_reach(ring_share(calibration.ranks) * largest.bytes / largest.time_s)
    if len(calibration.hosts) == 1:
        return dataclasses.replace(stack, transport=None)
    return stack


def measured_exchange(calibration: NetbenchResult, stack: Stack, gradient_bytes: float) -> MeasuredExchange:
    """The allreduce of this many bytes on the cluster that was measured."""
    # nccl-tests is often run on large messages only, so the curve starts with an empty one.
    sizes = [0, *(size.bytes for size in calibration.sizes)]
    times_s = [calibration.latency_s, *(size.time_s for size in calibration.sizes)]
    beyond_the_largest = max(1.0, gradient_bytes / sizes[-1])
    time_s = beyond_the_largest * float(np.interp(gradient_bytes, sizes, times_s))
    cpu_s = math.nan
    if calibration.collectives == "gloo" and calibration.device == "cpu":
        cpu_times_s = [0.0, *(size.cpu_s for size in calibration.sizes)]
        cpu_s = beyond_the_largest * float(np.interp(gradient_bytes, sizes, cpu_times_s))
    hosts = len(calibration.hosts)
    # Nothing measured a GPU's own part. If that alone would take about as long, the link is not known to be full.
    own_s = Backend.of(stack).software_s(calibration.ranks, hosts, gradient_bytes) if stack.is_nccl else cpu_s
    return MeasuredExchange(
        seconds=time_s,
        ranks=calibration.ranks,
        hosts=hosts,
        stack=stack,
        gradient_bytes=gradient_bytes,
        sent_bytes=ring_share(calibration.ranks) * gradient_bytes if hosts > 1 else 0.0,
        latency_s=calibration.latency_s,
        cpu_s=cpu_s,
        link_is_full=hosts > 1 and not own_s > CPU_SHARE_WHEN_FULL * time_s,
    )
