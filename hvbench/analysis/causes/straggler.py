"""Ranks whose work is slow, so that all others wait for them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.slow_rank_checks import are_merely_unlucky, throttled_ranks
from hvbench.analysis.causes.straggler_reasons import Reason, reason_for
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.slow_ranks import SlowRanks
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.resize import DropHosts
from hvbench.analysis.model.work_changes import Accumulate, EvenWork, SlowRanksKeepUp

_EVENING_PASSES = 4


@dataclass(frozen=True)
class Straggler:
    slow: SlowRanks
    reason: Reason


@dataclass(frozen=True)
class UnevenWork:
    """A different rank is last from step to step."""

    wait_s: float
    """How long a mean rank waits for the last one in a step."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.has_phases:
        return None
    slow = evidence.slow_ranks
    if slow and _is_another_causes(evidence, slow):
        return None
    work_s = evidence.work_s.values
    uneven_s = mean_of(work_s.max(axis=1) - work_s.mean(axis=1))
    if not uneven_s > 0:
        return None
    if slow is None or slow.delay_s + slow.held_share * evidence.exchange_s.mean < uneven_s / 2:
        return Suspicion(
            cause="straggler",
            facts=UnevenWork(uneven_s),
            removal=EvenWork(),
            remedies=(Accumulate(_EVENING_PASSES),),
            is_inherent=True,
        )
    removal = SlowRanksKeepUp()
    remedies: list[Change] = [removal]
    kept_slots = _slots_without_the_hosts_of(evidence, slow.ranks)
    if kept_slots:
        remedies.append(DropHosts(kept_slots))
    return Suspicion(
        cause="straggler",
        facts=Straggler(slow, reason_for(evidence, slow)),
        ranks=slow.ranks,
        removal=removal,
        remedies=tuple(remedies),
    )


def _is_another_causes(evidence: Evidence, slow: SlowRanks) -> bool:
    """Whether throttled GPUs or crowded cores account for the slow ranks."""
    return bool(np.isin(slow.ranks, throttled_ranks(evidence)).all()) or are_merely_unlucky(evidence, slow)


def _slots_without_the_hosts_of(evidence: Evidence, ranks: list[int]) -> dict[str, int]:
    launch = evidence.launch
    dropped = {launch.ranks[rank].host for rank in ranks}
    return dict(Counter(launch.hosts[rank.host].name for rank in launch.ranks if rank.host not in dropped))
