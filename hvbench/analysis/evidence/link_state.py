"""Whether the link sets the pace of an exchange that was timed."""

import math
from typing import NamedTuple

import numpy as np

from hvbench.analysis.evidence.records import StepRecords
from hvbench.analysis.measures.network import FEWEST_GRADIENT_SHARE

NEAR_LINK_RATE = 0.7
# An exchange that keeps a core busier than this is as fast as that core allows, whatever the link does.
CPU_SHARE_WHEN_FULL = 0.7
_QUEUED_SHARE_WHEN_FULL = 0.7
# Even a full link stands idle between buckets or small messages, and while one waits for a core that is computing.
_QUEUED_SHARE_WITH_PAUSES = 0.4
_MIN_QUEUED_SAMPLES = 3
# Those of a step that sends factors, or by PowerSGD.
COLLECTIVES_IN_A_ROW = 2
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
    job_bytes = float(_job_bytes(records)[host])
    foreign_bytes = max(0.0, float(records.sent_bytes.means[host]) - job_bytes)
    return SendRates(job_bytes / (records.sending_s or math.nan), foreign_bytes / records.step_s.mean)


def _job_bytes(records: StepRecords) -> np.ndarray:
    """What the job sends from each host in a step. NaN where that is far too little to be the gradients."""
    own_bytes = records.job_sent_bytes.means
    job_bytes = np.where(np.isnan(own_bytes), records.sent_bytes.means, own_bytes)
    fewest_bytes = FEWEST_GRADIENT_SHARE * (records.measured.network.expected_bytes_per_step or 0.0)
    return np.where(job_bytes >= fewest_bytes, job_bytes, np.nan)


def hosts_at_their_rate(records: StepRecords) -> list[str]:
    """The hosts whose interface runs near its advertised rate during the exchange."""
    return _hosts_that_need(records, NEAR_LINK_RATE * records.sending_s) if records.sending_s > 0 else []


def may_be_full(records: StepRecords) -> bool:
    """Whether a link is full if less of the exchange was hidden than was recorded, which happens on GPUs."""
    if not records.measured.network.rate_is_lower_bound:
        return False
    return bool(_hosts_that_need(records, NEAR_LINK_RATE * records.exchange_s.mean))


def _hosts_that_need(records: StepRecords, seconds: float) -> list[str]:
    """The hosts whose bytes of a step take at least this long at the rate that their interface advertises."""
    hosts = []
    for host, job_bytes in zip(records.launch.hosts, _job_bytes(records), strict=True):
        link = records.measured.links.get(host.name)
        if link and link.usable_bits_per_s and 8 * job_bytes >= seconds * link.usable_bits_per_s:
            hosts.append(host.name)
    return hosts


def queued_share(records: StepRecords) -> float | None:
    """The share of the exchange in which bytes stood in line for a link, or None if no queue was sampled."""
    if not records.sending_s > 0 or not records.link_queued_s.is_known:
        return None
    return float(np.clip(np.nanmax(records.link_queued_s.means) / records.sending_s, 0, 1))


def queues_fill_the_exchange(records: StepRecords) -> bool:
    """Whether the ranks' bytes stand in line for most of the exchange, and not because the CPUs are busy."""
    queued = queued_share(records)
    if queued is None:
        return False
    # Bytes also queue for a moment in an exchange that runs as fast as the CPUs allow.
    transfer_s = records.sending_s
    if queued * transfer_s * len(records.step) < _MIN_QUEUED_SAMPLES * (records.launch.period_s or 0):
        return False
    if is_mostly_copying(records):
        return False
    if records.measured.network.rate_is_lower_bound:
        # Only the exposed part of the exchange is known, so the time in the queue is held against that.
        queued *= transfer_s / max(records.exchange_s.mean, transfer_s / 2)
    if _idles_after_overlap(records) or _idles_between_small_messages(records):
        return queued >= _QUEUED_SHARE_WITH_PAUSES
    return queued >= _QUEUED_SHARE_WHEN_FULL


def is_mostly_copying(records: StepRecords) -> bool:
    return copying_s(records) > CPU_SHARE_WHEN_FULL * records.transfer_s.mean


def _idles_after_overlap(records: StepRecords) -> bool:
    """Whether most of a wait-free exchange comes after the backward pass, and most of that part is not work."""
    if not records.launch.early_share:
        return False
    work_s = exposed_copying_s(records)
    if math.isnan(work_s):
        gradient_bytes = records.measured.network.gradient_bytes or math.inf
        work_s = gradient_bytes / ASSUMED_BYTES_PER_S["gpu" if records.on_gpus else "cpu"]
    return records.exchange_s.mean > max(records.transfer_s.mean / 2, 2 * work_s)


def _idles_between_small_messages(records: StepRecords) -> bool:
    """Whether factors or PowerSGD's approximations travel, and most of their exchange is neither work nor latency."""
    launch = records.launch
    if not launch.power_sgd_rank and not any(matrix.as_factors for matrix in launch.matrices):
        return False
    latency_s = COLLECTIVES_IN_A_ROW * (launch.allreduce_latency_s or 0.0)
    return records.exchange_s.mean > 2 * np.fmax(latency_s, exposed_copying_s(records))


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
