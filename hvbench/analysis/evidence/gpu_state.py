"""What the samples say of a job's GPUs: whether they work, wait for other ranks, or stand idle."""

import math

from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.job_gpus import IDLE_PCT
from hvbench.analysis.measures.throttling import ThrottleReason

WORKING_PCT = 85
WORKING_POWER_SHARE = 0.6
_WAITING_SHARE = 0.5


def of_the_job(gpus: list[GpuUse]) -> list[GpuUse]:
    return [gpu for gpu in gpus if not gpu.spare]


def is_working(gpu: GpuUse) -> bool:
    power_share = (gpu.power_mean_w or 0) / (gpu.power_limit_w or math.inf)
    is_busy = (gpu.utilization_mean_pct or 0) >= WORKING_PCT
    return is_busy and power_share >= WORKING_POWER_SHARE and not is_waiting(gpu)


def is_waiting(gpu: GpuUse) -> bool:
    """Whether the GPU mostly ran a kernel that did next to nothing, as NCCL's does while it waits."""
    return (gpu.waiting_share or 0) >= _WAITING_SHARE


def is_idle(gpu: GpuUse) -> bool:
    return gpu.utilization_mean_pct is not None and gpu.utilization_mean_pct <= IDLE_PCT


def is_busy(gpu: GpuUse) -> bool:
    return gpu.utilization_mean_pct is not None and gpu.utilization_mean_pct > IDLE_PCT


def lost_clock_share(gpu: GpuUse) -> float | None:
    """The share of its due clock that a GPU lacked while it was throttled, or None if the clocks were not read."""
    due_mhz = gpu.healthy_clock_mhz or _highest_possible_clock_mhz(gpu)
    if not gpu.throttled_clock_mhz or not due_mhz:
        return None
    return max(0.0, 1 - gpu.throttled_clock_mhz / due_mhz)


def _highest_possible_clock_mhz(gpu: GpuUse) -> float | None:
    """The top clock or, under a lowered limit, as much of it as the stock limit's power would buy."""
    is_only_capped = gpu.throttled_by == [ThrottleReason.POWER_LIMIT] and gpu.low_clocks.limit_is_lowered
    if is_only_capped and gpu.throttled_clock_mhz and gpu.power_limit_w and gpu.default_power_limit_w:
        bought_mhz = gpu.throttled_clock_mhz * gpu.default_power_limit_w / gpu.power_limit_w
        return min(bought_mhz, gpu.max_sm_clock_mhz or math.inf)
    return gpu.max_sm_clock_mhz


def all_work(gpus: list[GpuUse]) -> bool:
    """Whether GPUs were sampled, and every one of them works."""
    return bool(gpus) and all(map(is_working, gpus))


def some_stand_idle(gpus: list[GpuUse]) -> bool:
    """Whether one GPU is idle while another is busy."""
    return any(map(is_idle, gpus)) and any(map(is_busy, gpus))
