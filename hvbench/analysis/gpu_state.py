"""What the samples say of a job's GPUs: whether they work, wait for other ranks, or stand idle."""

import math
from collections import defaultdict
from typing import Any

from hvbench import units
from hvbench.analysis.measures.job_gpus import IDLE_PCT
from hvbench.analysis.suspects.finding import listed

Gpus = list[dict[str, Any]]
"""As report.json has them."""

WORKING_PCT = 85
WORKING_POWER_SHARE = 0.6
_WAITING_SHARE = 0.5
_NEARLY_ALWAYS = 0.9


def of_the_job(gpus: Gpus) -> Gpus:
    return [gpu for gpu in gpus if not gpu["spare"]]


def is_working(gpu: dict[str, Any]) -> bool:
    power_share = (gpu["power_mean_w"] or 0) / (gpu["power_limit_w"] or math.inf)
    busy = (gpu["utilization_mean_pct"] or 0) >= WORKING_PCT
    return busy and power_share >= WORKING_POWER_SHARE and not is_waiting(gpu)


def is_waiting(gpu: dict[str, Any]) -> bool:
    return (gpu["waiting_share"] or 0) >= _WAITING_SHARE


def is_idle(gpu: dict[str, Any]) -> bool:
    return gpu["utilization_mean_pct"] is not None and gpu["utilization_mean_pct"] <= IDLE_PCT


def named(gpus: Gpus) -> str:
    """Such as "GPU 1 on alder" or "GPUs 0, 1 on alder and GPU 0 on birch"."""
    by_host = defaultdict(list)
    for gpu in gpus:
        by_host[gpu["host"]].append(gpu["index"])
    parts = [f"{'GPUs' if indices[1:] else 'GPU'} {listed(indices)} on {host}" for host, indices in by_host.items()]
    return " and ".join(parts) if len(parts) <= 2 else listed(parts)


def single_reading_text(gpus: Gpus) -> str:
    if gpus and all(gpu["samples"] == 1 for gpu in gpus):
        return "That rests on a single reading."
    return ""


def waiting_text(gpus: Gpus) -> str:
    """Empty if no GPU seems to be waiting."""
    waiting = list(filter(is_waiting, of_the_job(gpus)))
    if not waiting:
        return ""
    gpu = min(waiting, key=lambda gpu: gpu["power_mean_w"] or 0)
    if len(waiting) == 1:
        who = f"{named(waiting)} shows"
    elif len(waiting) == len(gpus):
        who = "The GPUs show"
    else:
        who = f"{named(waiting)} show"
    return (
        f"{who} {_sign_of_waiting(gpu)}, which suggests waiting rather than working: a kernel that waits for other "
        "ranks counts as utilisation."
    )


def _sign_of_waiting(gpu: dict[str, Any]) -> str:
    # Means over working and waiting samples would describe neither.
    if gpu["waiting_share"] < _NEARLY_ALWAYS:
        low = "power" if gpu["sm_activity_mean_pct"] is None else "SM activity"
        return f"full utilisation at low {low} in {gpu['waiting_share']:.0%} of the samples"
    busy = f"{gpu['utilization_mean_pct']:.0f}% utilisation"
    if gpu["power_mean_w"] and gpu["power_limit_w"]:
        return f"{busy} at only {gpu['power_mean_w']:.0f} W of {gpu['power_limit_w']:.0f} W"
    return f"{busy} at only {units.figure(gpu['sm_activity_mean_pct'])}% SM activity"


def idle_text(gpus: Gpus) -> str:
    """Names the job's idle GPUs beside those that are busy. Empty if none is idle, or all are."""
    idle = list(filter(is_idle, of_the_job(gpus)))
    busy = [gpu for gpu in of_the_job(gpus) if gpu["utilization_mean_pct"] is not None and not is_idle(gpu)]
    if not idle or not busy:
        return ""
    busy_pct = sum(gpu["utilization_mean_pct"] for gpu in busy) / len(busy)
    return f"{named(idle)} {_is_or_are(idle)} idle, while {named(busy)} {_is_or_are(busy)} at {busy_pct:.0f}%."


def spare_text(gpus: Gpus) -> str:
    spare = [gpu for gpu in gpus if gpu["spare"]]
    if not spare:
        return ""
    if len(spare) == 1:
        return f"{named(spare)} holds no part of the job, and is left out."
    return f"{named(spare)} hold no part of the job, and are left out."


def _is_or_are(gpus: Gpus) -> str:
    return "is" if len(gpus) == 1 else "are"
