"""What the samples say of a job's GPUs: whether they work, wait for other ranks, or stand idle."""

import math

from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.job_gpus import IDLE_PCT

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


def all_work(gpus: list[GpuUse]) -> bool:
    """Whether GPUs were sampled, and every one of them works."""
    return bool(gpus) and all(map(is_working, gpus))


def some_stand_idle(gpus: list[GpuUse]) -> bool:
    """Whether one GPU is idle while another is busy."""
    return any(map(is_idle, gpus)) and any(map(is_busy, gpus))
