"""Whose fault a slow rank is: its own, chance's, the scheduler's on crowded cores, or a throttled GPU's."""

import dataclasses

import numpy as np

from hvbench.analysis.evidence.cores import Crowding
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.readings import indices
from hvbench.analysis.evidence.slow_ranks import SlowRanks
from hvbench.analysis.measures.steps import mean_of

_THROTTLED_SHARE = 0.2
_NEIGHBOURS_SHARE_OF_WAIT = 0.7


def throttled_ranks(evidence: Evidence) -> list[int]:
    return indices(evidence.gpu_throttled_s.means >= _THROTTLED_SHARE * evidence.step_s.mean)


def wait_for_the_last_s(evidence: Evidence) -> float:
    """How long a mean rank waits in a step for the one whose work takes longest."""
    work_s = evidence.work_s.values
    return mean_of(work_s.max(axis=1) - work_s.mean(axis=1))


def is_always_the_same(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether the ranks that are slow on average explain half of the wait for the last rank."""
    return slow.delay_s + slow.held_share * evidence.exchange_s.mean >= wait_for_the_last_s(evidence) / 2


def is_another_causes(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether throttled GPUs or crowded cores account for the slow ranks."""
    return bool(np.isin(slow.ranks, throttled_ranks(evidence)).all()) or are_merely_unlucky(evidence, slow)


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
    if not (machine.is_oversubscribed or machine.has_neighbours or machine.has_hungry_loaders):
        return False
    if evidence.confined_s.means[slow.ranks].max() > evidence.step_s.mean / 2:
        return False
    ranks = evidence.launch.ranks
    its_cpus = set(ranks[slow.ranks[0]].allowed_cpus)
    others = set(machine.ranks) - set(slow.ranks)
    shares_its_cpus = any(its_cpus & set(ranks[other].allowed_cpus) for other in others)
    return shares_its_cpus and wait_for_cores(evidence, slow)
