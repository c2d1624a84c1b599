"""Sentences about what a job's GPUs did. Each is empty where it does not apply."""

import statistics
from collections import defaultdict

from hvbench import units
from hvbench.analysis.evidence.gpu_state import is_busy, is_idle, is_waiting, of_the_job, some_stand_idle
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.reports.wording.phrases import listed

_NEARLY_ALWAYS = 0.9


def named(gpus: list[GpuUse]) -> str:
    """The GPUs by host, such as "GPU 1 on alder" or "GPUs 0, 1 on alder and GPU 0 on birch"."""
    by_host = defaultdict(list)
    for gpu in gpus:
        by_host[gpu.host].append(gpu.index)
    parts = []
    for host, indices in by_host.items():
        noun = "GPU" if len(indices) == 1 else "GPUs"
        parts.append(f"{noun} {listed(indices)} on {host}")
    return " and ".join(parts) if len(parts) <= 2 else listed(parts)


def single_reading_text(gpus: list[GpuUse]) -> str:
    if gpus and all(gpu.samples == 1 for gpu in gpus):
        return "That rests on a single reading."
    return ""


def waiting_text(gpus: list[GpuUse]) -> str:
    waiting = [gpu for gpu in of_the_job(gpus) if is_waiting(gpu)]
    if not waiting:
        return ""
    if len(waiting) == 1:
        who = f"{named(waiting)} shows"
    elif len(waiting) == len(gpus):
        who = "The GPUs show"
    else:
        who = f"{named(waiting)} show"
    coolest = min(waiting, key=lambda gpu: gpu.power_mean_w or 0)
    return (
        f"{who} {_sign_of_waiting(coolest)}, which suggests waiting rather than working: a kernel that waits for "
        "other ranks counts as utilisation."
    )


def _sign_of_waiting(gpu: GpuUse) -> str:
    # Means over working and waiting samples would describe neither.
    if (gpu.waiting_share or 0) < _NEARLY_ALWAYS:
        low = "power" if gpu.sm_activity_mean_pct is None else "SM activity"
        return f"full utilisation at low {low} in {gpu.waiting_share:.0%} of the samples"
    busy = f"{gpu.utilization_mean_pct:.0f}% utilisation"
    if gpu.power_mean_w and gpu.power_limit_w:
        return f"{busy} at only {gpu.power_mean_w:.0f} W of {gpu.power_limit_w:.0f} W"
    return f"{busy} at only {units.figure(gpu.sm_activity_mean_pct)}% SM activity"


def idle_text(gpus: list[GpuUse]) -> str:
    """The job's idle GPUs beside those that are busy, if it has both kinds."""
    in_use = of_the_job(gpus)
    if not some_stand_idle(in_use):
        return ""
    idle = [gpu for gpu in in_use if is_idle(gpu)]
    busy = [gpu for gpu in in_use if is_busy(gpu)]
    busy_pct = statistics.fmean(gpu.utilization_mean_pct or 0.0 for gpu in busy)
    return f"{named(idle)} {_is_or_are(idle)} idle, while {named(busy)} {_is_or_are(busy)} at {busy_pct:.0f}%."


def spare_text(gpus: list[GpuUse]) -> str:
    spare = [gpu for gpu in gpus if gpu.spare]
    if not spare:
        return ""
    if len(spare) == 1:
        return f"{named(spare)} holds no part of the job, and is left out."
    return f"{named(spare)} hold no part of the job, and are left out."


def _is_or_are(gpus: list[GpuUse]) -> str:
    return "is" if len(gpus) == 1 else "are"
