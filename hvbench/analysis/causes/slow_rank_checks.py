"""Whose fault a slow rank is: its own, chance's, the scheduler's on crowded cores, or a throttled GPU's."""

import dataclasses
import math

import numpy as np

from hvbench.analysis.evidence.cores import Crowding
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.gpu_state import lost_clock_share
from hvbench.analysis.evidence.readings import indices
from hvbench.analysis.evidence.slow_ranks import SlowRanks
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.measures.throttling import FAULTS

_THROTTLED_SHARE = 0.2
_NEIGHBOURS_SHARE_OF_WAIT = 0.7


def throttled_ranks(evidence: Evidence) -> list[int]:
    return indices(evidence.gpu_throttled_s.means >= _THROTTLED_SHARE * evidence.step_s.mean)


def throttling_losses(evidence: Evidence) -> np.ndarray:
    """For each rank, the share of its compute time that throttling costs. NaN if the clock that tells was not read."""
    shares = np.nan_to_num(evidence.gpu_throttled_s.means / evidence.step_s.mean)
    lost_shares = np.zeros(len(shares))
    for gpu in evidence.gpus_in_use:
        lost_share = lost_clock_share(gpu)
        lost_shares[gpu.ranks] = math.nan if lost_share is None else lost_share
    return np.where(shares > 0, shares * lost_shares, 0.0)


def are_the_only_throttled(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether the slow ranks' GPUs are throttled, and most of the others are not."""
    throttled = throttled_ranks(evidence)
    return bool(np.isin(slow.ranks, throttled).all() and np.isin(evidence.typical_ranks, throttled).mean() < 0.5)


def are_slow_by_throttling(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether throttling explains half of what the slow ranks are behind by."""
    if not np.isin(slow.ranks, throttled_ranks(evidence)).all() or have_more_work(evidence, slow):
        return False
    reasons = {reason for gpu in evidence.gpus_in_use if slow.ranks[0] in gpu.ranks for reason in gpu.throttled_by}
    if are_the_only_throttled(evidence, slow) and not reasons.isdisjoint(FAULTS):
        # A fault need not show in the multiprocessors' clock, as when it is the memory that is hot.
        return True
    speeds = 1 - throttling_losses(evidence)
    lost_share = 1 - speeds[slow.ranks].mean() / np.median(speeds[evidence.typical_ranks])
    return bool(np.isnan(lost_share) or lost_share * slow.slow_s >= slow.gap_s / 2)


def extra_work_share(evidence: Evidence, slow: SlowRanks) -> float:
    """How much more work the slow ranks are given than the others. NaN if that was not counted."""
    usual_work = mean_of(evidence.work_done.means[evidence.typical_ranks])
    return mean_of(evidence.work_done.means[slow.ranks]) / (usual_work or math.nan) - 1


def have_more_work(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether more work explains half of what the slow ranks are behind by."""
    return extra_work_share(evidence, slow) * slow.others_s >= slow.gap_s / 2


def wait_for_the_last_s(evidence: Evidence) -> float:
    """How long a mean rank waits in a step for the one whose work takes longest."""
    work_s = evidence.work_s.values
    return mean_of(work_s.max(axis=1) - work_s.mean(axis=1))


def is_always_the_same(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether the ranks that are slow on average explain half of the wait for the last rank."""
    return slow.delay_s + slow.held_share * evidence.exchange_s.mean >= wait_for_the_last_s(evidence) / 2


def is_another_causes(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether throttled GPUs or crowded cores account for the slow ranks."""
    return are_slow_by_throttling(evidence, slow) or are_merely_unlucky(evidence, slow)


def crowding_around(evidence: Evidence, rank: int) -> Crowding:
    """The crowding of a rank's machine, without neighbours that are too small to be why the rank waited."""
    machine = next(machine for machine in evidence.crowding if rank in machine.ranks)
    # Programs that kept a rank waiting ran meanwhile. If they ran for much less than it waited, a quota did it.
    waited_cores = np.nan_to_num(evidence.queued_s.means[rank]) / evidence.step_s.mean
    if machine.others_cores + machine.loader_cores >= _NEIGHBOURS_SHARE_OF_WAIT * waited_cores:
        return machine
    return dataclasses.replace(machine, foreign_cores=0.0, stolen_cores=0.0)


def wait_for_cores(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether waiting for a core explains half of what the slow ranks are behind by."""
    lost_s = evidence.lost_shares * evidence.work_s.means
    return bool(lost_s[slow.ranks].mean() - lost_s[evidence.typical_ranks].mean() >= slow.gap_s / 2)


def are_merely_unlucky(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether the slow ranks share crowded cores with the others, where the scheduler picks who is slow."""
    machine = crowding_around(evidence, slow.ranks[0])
    is_crowded_by_the_job = machine.is_oversubscribed or machine.has_too_many_threads or machine.has_hungry_loaders
    if not (is_crowded_by_the_job or machine.has_neighbours):
        return False
    if evidence.confined_s.means[slow.ranks].max() > evidence.step_s.mean / 2:
        return False
    ranks = evidence.launch.ranks
    its_cpus = set(ranks[slow.ranks[0]].allowed_cpus)
    others = set(machine.ranks) - set(slow.ranks)
    shares_its_cpus = any(its_cpus & set(ranks[other].allowed_cpus) for other in others)
    may_have_waited = machine.hides_its_queue and not have_more_work(evidence, slow)
    return shares_its_cpus and (may_have_waited or wait_for_cores(evidence, slow))
