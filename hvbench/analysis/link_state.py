"""Whether the link sets the pace of the exchange."""

import math

import numpy as np

from hvbench.analysis.evidence import Evidence
from hvbench.analysis.measures.steps import mean_of

NEAR_LINK_RATE = 0.7
CPU_SHARE_WHEN_FULL = 0.7
_QUEUED_SHARE_WHEN_FULL, _MIN_QUEUED_SAMPLES = 0.7, 3
# Even a full link stands idle between buckets, and while one waits for a core that is computing.
_QUEUED_SHARE_WITH_OVERLAP = 0.4
# Of copying and adding, where nothing measured it. Ranges treat these as uncertain by a factor of three.
ASSUMED_BYTES_PER_S = {"cpu": 0.7e9, "gpu": 10e9}


def _busiest_host(evidence: Evidence) -> int:
    return int(np.nan_to_num(evidence.means("sent_bytes")).argmax())


def queued_share(evidence: Evidence) -> float:
    """The share of the exchange in which bytes stood in line for a link. NaN if queues were not sampled."""
    queued_s, transfer_s = evidence.means("link_queued_s"), mean_of(evidence.transfer_s)
    known = transfer_s > 0 and not np.isnan(queued_s).all()
    return float(np.clip(np.nanmax(queued_s) / transfer_s, 0, 1)) if known else np.nan


def send_rates(evidence: Evidence) -> tuple[float, float]:
    """Bytes a second: the job's while it exchanges, and other programs' all the time."""
    host = _busiest_host(evidence)
    sent, own = (evidence.means(name)[host] for name in ("sent_bytes", "own_sent_bytes"))
    own = sent if math.isnan(own) else own
    return own / (mean_of(evidence.transfer_s) or np.nan), max(0.0, sent - own) / evidence.mean_step_s


def link_is_full(evidence: Evidence) -> bool:
    if len(evidence.launch.hosts) == 1:
        return False
    advertised = evidence.measured["network"]["advertised_bits_per_s"] or math.inf
    if 8 * send_rates(evidence)[0] >= NEAR_LINK_RATE * advertised:
        return True
    # Bytes also queue for a moment in an exchange that runs as fast as the CPUs allow.
    queued, transfer_s = queued_share(evidence), mean_of(evidence.transfer_s)
    seen_often = queued * transfer_s * len(evidence.step) >= _MIN_QUEUED_SAMPLES * (evidence.launch.period_s or 0)
    enough = _QUEUED_SHARE_WITH_OVERLAP if _idles_after_overlap(evidence) else _QUEUED_SHARE_WHEN_FULL
    return queued >= enough and seen_often and not cpu_work_s(evidence) > CPU_SHARE_WHEN_FULL * transfer_s


def _idles_after_overlap(evidence: Evidence) -> bool:
    """Whether most of a wait-free exchange comes after the backward pass, and most of that is not work."""
    exchange_s, work_s = mean_of(evidence.exchange_s), exposed_cpu_work_s(evidence)
    if math.isnan(work_s):
        device = "gpu" if evidence.on_gpus else "cpu"
        work_s = (evidence.measured["network"]["gradient_bytes"] or math.inf) / ASSUMED_BYTES_PER_S[device]
    return bool(evidence.launch.early_share) and exchange_s > max(mean_of(evidence.transfer_s) / 2, 2 * work_s)


def cpu_work_s(evidence: Evidence) -> float:
    """What copying and adding the gradients takes. NaN where waiting burns CPU time too, as under MPI and NCCL."""
    return exposed_cpu_work_s(evidence) + mean_of(evidence.overlap_cpu_s)


def displaced_compute_s(evidence: Evidence) -> float:
    """How much longer the backward pass takes because its cores also copy and add gradients."""
    if math.isnan(exposed_cpu_work_s(evidence)):
        return 0.0
    return mean_of(evidence.overlap_cpu_s) / (evidence.launch.ranks[0].threads or 1)


def exposed_cpu_work_s(evidence: Evidence) -> float:
    """The part of it that comes after the backward pass."""
    if evidence.launch.collectives != "gloo" or evidence.on_gpus:
        return np.nan
    return min(float(evidence.means("wait_cpu_s").min()), mean_of(evidence.exchange_s))
