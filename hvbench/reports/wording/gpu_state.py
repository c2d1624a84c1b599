"""Sentences about what a job's GPUs did. Each is empty where it does not apply."""

import statistics
from collections import defaultdict

from hvbench import units
from hvbench.analysis.evidence.gpu_state import is_busy, is_idle, is_waiting, of_the_job, some_stand_idle
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.reports.wording.gpus import throttle_reason

_NEARLY_ALWAYS = 0.9
_OFTEN = 0.2
SLICE_UTILIZATION = "nvidia-smi has no utilisation for a MIG slice; `dcgmi dmon -e 1001,1002` shows it."


def named(gpus: list[GpuUse]) -> str:
    """The GPUs by host, such as "GPU 1 on alder" or "GPUs 0, 1 on alder and GPU 0 on birch"."""
    by_host = defaultdict(list)
    for gpu in gpus:
        by_host[gpu.host].append(gpu.index)
    parts = []
    for host, indices in by_host.items():
        noun = "GPU" if len(indices) == 1 else "GPUs"
        parts.append(f"{noun} {units.listed(indices)} on {host}")
    return " and ".join(parts) if len(parts) <= 2 else units.listed(parts)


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


def often_throttled(gpus: list[GpuUse]) -> list[GpuUse]:
    return [gpu for gpu in of_the_job(gpus) if (gpu.throttled_share or 0) >= _OFTEN]


def throttling_text(gpus: list[GpuUse]) -> str:
    """Which GPUs were throttled or, if none was, that a power cap in their samples is no fault."""
    throttled = often_throttled(gpus)
    if throttled:
        reasons = " and ".join(dict.fromkeys(throttle_reason(why) for gpu in throttled for why in gpu.throttled_by))
        share = statistics.fmean(gpu.throttled_share or 0.0 for gpu in throttled)
        was_or_were = "was" if len(throttled) == 1 else "were each"
        return f"{named(throttled)} {was_or_were} slowed by {reasons} in {share:.0%} of the samples."
    in_use = of_the_job(gpus)
    capped = [gpu for gpu in in_use if (gpu.power_capped_share or 0) >= _OFTEN]
    if not capped:
        return ""
    share = statistics.fmean(gpu.power_capped_share or 0.0 for gpu in capped)
    whose = "" if len(capped) == len(in_use) else f" of {named(capped)}"
    text = f"The power limit set the clock{whose} in {share:.0%} of the samples"
    if any(gpu.low_clocks.limit_is_lowered for gpu in capped):
        return f"{text}. It has been lowered, but the clock stays near its top."
    if all(gpu.default_power_limit_w for gpu in capped):
        return f"{text}. It is the stock limit, so that is normal at full load."
    return f"{text}. That is normal at full load, unless `nvidia-smi -q -d POWER` shows it under the default limit."


def mig_text(gpus: list[GpuUse]) -> str:
    split = [gpu for gpu in of_the_job(gpus) if gpu.has_mig]
    if not split:
        return ""
    text = f"MIG splits {named(split)}. A card's power is that of all its tenants, and is left out."
    if lacks_a_slices_utilization(split):
        return f"{text} {SLICE_UTILIZATION}"
    return text


def lacks_a_slices_utilization(gpus: list[GpuUse]) -> bool:
    return any(gpu.has_mig and gpu.utilization_mean_pct is None for gpu in of_the_job(gpus))


def unclaimed_text(gpus: list[GpuUse], ranks: int) -> str:
    """A warning that a log of a whole node may hold other jobs' GPUs."""
    in_use = of_the_job(gpus)
    if not 0 < ranks < len(in_use) or any(gpu.ranks for gpu in in_use):
        return ""
    return (
        f"{len(in_use):,} GPUs are judged for {units.counted(ranks, 'rank')}. If some are another job's, record only "
        "this job's, as with `nvidia-smi -i 2,3`."
    )


def _is_or_are(gpus: list[GpuUse]) -> str:
    return "is" if len(gpus) == 1 else "are"
