"""Whether the link sets the pace of an exchange that was timed."""

import math
from typing import NamedTuple

import numpy as np

from hvbench.analysis.evidence.records import StepRecords

NEAR_LINK_RATE = 0.7
# An exchange that keeps a core busier than this is as fast as that core allows, whatever the link does.
CPU_SHARE_WHEN_FULL = 0.7
_QUEUED_SHARE_WHEN_FULL = 0.7
# Even a full link stands idle between buckets, and while one waits for a core that is computing.
_QUEUED_SHARE_WITH_OVERLAP = 0.4
_MIN_QUEUED_SAMPLES = 3
# The speed of copying and adding where nothing measured it. Ranges treat these as uncertain by a factor of three.
ASSUMED_BYTES_PER_S = {"cpu": 0.7e9, "gpu": 10e9}


class SendRates(NamedTuple):
    """What the busiest host sends. A rate that was not sampled is NaN."""

    job_bytes_per_s: float
    """The job's rate while it exchanges."""
    foreign_bytes_per_s: float
    """Other programs' mean rate."""


def send_rates(records: StepRecords) -> SendRates:
    host = int(np.nan_to_num(records.sent_bytes.means).argmax())
    all_bytes = float(records.sent_bytes.means[host])
    job_bytes = float(records.job_sent_bytes.means[host])
    if math.isnan(job_bytes):
        job_bytes = all_bytes
    transfer_s = records.transfer_s.mean or math.nan
    return SendRates(job_bytes / transfer_s, max(0.0, all_bytes - job_bytes) / records.step_s.mean)


def queued_share(records: StepRecords) -> float | None:
    """The share of the exchange in which bytes stood in line for a link, or None if no queue was sampled."""
    if not records.transfer_s.mean > 0 or not records.link_queued_s.is_known:
        return None
    return float(np.clip(np.nanmax(records.link_queued_s.means) / records.transfer_s.mean, 0, 1))


def link_is_full(records: StepRecords) -> bool:
    if len(records.launch.hosts) == 1 or not records.has_phases:
        return False
    advertised_bits_per_s = records.measured.network.advertised_bits_per_s or math.inf
    if 8 * send_rates(records).job_bytes_per_s >= NEAR_LINK_RATE * advertised_bits_per_s:
        return True
    queued = queued_share(records)
    if queued is None:
        return False
    # Bytes also queue for a moment in an exchange that runs as fast as the CPUs allow.
    transfer_s = records.transfer_s.mean
    if queued * transfer_s * len(records.step) < _MIN_QUEUED_SAMPLES * (records.launch.period_s or 0):
        return False
    if copying_s(records) > CPU_SHARE_WHEN_FULL * transfer_s:
        return False
    if _idles_after_overlap(records):
        return queued >= _QUEUED_SHARE_WITH_OVERLAP
    return queued >= _QUEUED_SHARE_WHEN_FULL


def _idles_after_overlap(records: StepRecords) -> bool:
    """Whether most of a wait-free exchange comes after the backward pass, and most of that part is not work."""
    if not records.launch.early_share:
        return False
    work_s = exposed_copying_s(records)
    if math.isnan(work_s):
        gradient_bytes = records.measured.network.gradient_bytes or math.inf
        work_s = gradient_bytes / ASSUMED_BYTES_PER_S["gpu" if records.on_gpus else "cpu"]
    return records.exchange_s.mean > max(records.transfer_s.mean / 2, 2 * work_s)


def copying_s(records: StepRecords) -> float:
    """The CPU time of copying and adding the gradients. It is NaN where a rank spins while it waits."""
    return exposed_copying_s(records) + records.overlap_cpu_s.mean


def exposed_copying_s(records: StepRecords) -> float:
    """The part of `copying_s` that comes after the backward pass."""
    if not records.waits_without_spinning or records.on_gpus:
        return math.nan
    return min(float(records.wait_cpu_s.means.min()), records.exchange_s.mean)


def displaced_compute_s(records: StepRecords) -> float:
    """How much longer the backward pass takes because its cores also copy and add gradients."""
    if math.isnan(exposed_copying_s(records)):
        return 0.0
    return records.overlap_cpu_s.mean / (records.launch.ranks[0].threads or 1)
