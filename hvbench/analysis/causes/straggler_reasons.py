"""Why a slow rank is slow. A reason must explain half of the time that the rank is behind by."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.slow_rank_checks import crowding_around, extra_work_share, have_more_work, wait_for_cores
from hvbench.analysis.evidence.cores import Crowding
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.readings import Readings
from hvbench.analysis.evidence.slow_ranks import SlowRanks
from hvbench.analysis.measures.missing import known_mean
from hvbench.analysis.measures.steps import mean_of


@dataclass(frozen=True)
class MoreWork:
    extra_share: float


@dataclass(frozen=True)
class NoCore:
    lost_share: float
    machine: Crowding


@dataclass(frozen=True)
class Stopped:
    share: float


@dataclass(frozen=True)
class BlockedOnDisk:
    share: float


@dataclass(frozen=True)
class SlowGpu:
    names: list[str]
    """The models of all the job's GPUs."""
    throttling_was_read: bool
    clock_mhz: float | None
    others_clock_mhz: float | None


@dataclass(frozen=True)
class FewerThreads:
    threads: int
    usual_threads: int


@dataclass(frozen=True)
class SlowerCores:
    cpu_time_ratio: float


@dataclass(frozen=True)
class OffItsCores:
    """The rank spends its extra time asleep or held up."""


@dataclass(frozen=True)
class CpuTimeNotRecorded:
    """Nothing tells slower cores from time off the cores."""


Reason = (
    MoreWork
    | NoCore
    | Stopped
    | BlockedOnDisk
    | SlowGpu
    | FewerThreads
    | SlowerCores
    | OffItsCores
    | CpuTimeNotRecorded
)


def reason_for(evidence: Evidence, slow: SlowRanks) -> Reason:
    def of_the_slow(readings: Readings) -> float:
        return mean_of(readings.means[slow.ranks])

    def of_the_others(readings: Readings) -> float:
        return mean_of(readings.means[evidence.typical_ranks])

    def excess(readings: Readings) -> float:
        return of_the_slow(readings) - of_the_others(readings)

    enough_s = slow.gap_s / 2
    first = evidence.launch.ranks[slow.ranks[0]]
    if have_more_work(evidence, slow):
        return MoreWork(extra_work_share(evidence, slow))
    if wait_for_cores(evidence, slow):
        return NoCore(float(evidence.lost_shares[slow.ranks].mean()), crowding_around(evidence, first.rank))
    if excess(evidence.stopped_s) >= enough_s:
        return Stopped(min(1.0, excess(evidence.stopped_s) / evidence.step_s.mean))
    if excess(evidence.on_disk_s) >= enough_s:
        return BlockedOnDisk(min(1.0, excess(evidence.on_disk_s) / evidence.step_s.mean))
    if evidence.on_gpus:
        names = sorted({gpu.name for gpu in evidence.gpus_in_use if gpu.name})
        return SlowGpu(
            names=names,
            throttling_was_read=not np.isnan(evidence.gpu_throttled_s.means[slow.ranks]).any(),
            clock_mhz=_mean_clock_mhz(evidence, set(slow.ranks)),
            others_clock_mhz=_mean_clock_mhz(evidence, set(evidence.typical_ranks.tolist())),
        )

    usual_threads = min(evidence.launch.ranks[rank].threads or 1 for rank in evidence.typical_ranks)
    if first.threads and first.threads < usual_threads:
        return FewerThreads(first.threads, usual_threads)
    others_cpu_s = of_the_others(evidence.compute_cpu_s)
    if others_cpu_s > 0 and excess(evidence.compute_cpu_s) / (first.threads or 1) >= enough_s:
        return SlowerCores(of_the_slow(evidence.compute_cpu_s) / others_cpu_s)
    if math.isnan(of_the_slow(evidence.compute_cpu_s)):
        return CpuTimeNotRecorded()
    return OffItsCores()


def _mean_clock_mhz(evidence: Evidence, ranks: set[int]) -> float | None:
    clocks_mhz = [gpu.sm_clock_mean_mhz for gpu in evidence.gpus_in_use if not ranks.isdisjoint(gpu.ranks)]
    return known_mean(np.array(clocks_mhz, dtype=float))
