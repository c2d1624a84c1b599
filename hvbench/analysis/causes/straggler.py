"""Ranks whose work is slow, so that all others wait for them."""

from collections import Counter
from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.slow_rank_checks import is_always_the_same, is_another_causes
from hvbench.analysis.causes.straggler_reasons import CpuTimeNotRecorded, MoreWork, Reason, SlowGpu, reason_for
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import line_of_difference
from hvbench.analysis.evidence.slow_ranks import SlowRanks
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.resize import DropHosts
from hvbench.analysis.model.work_changes import EvenWork, KeepUpOrShare, SlowRanksKeepUp


@dataclass(frozen=True)
class Straggler:
    slow: SlowRanks
    reason: Reason


def suspect(evidence: Evidence) -> Suspicion | None:
    slow = evidence.slow_ranks
    if slow is None or is_another_causes(evidence, slow) or not is_always_the_same(evidence, slow):
        return None
    reason = reason_for(evidence, slow)
    removal = _removal(reason)
    remedies: list[Change] = [removal]
    kept_slots = _slots_without_the_hosts_of(evidence, slow.ranks)
    if kept_slots:
        remedies.append(DropHosts(kept_slots))
    return Suspicion(
        cause="straggler",
        facts=Straggler(slow, reason),
        ranks=slow.ranks,
        location=line_of_difference(evidence, slow.ranks, evidence.typical_ranks),
        removal=removal,
        remedies=tuple(remedies),
    )


def _removal(reason: Reason) -> Change:
    if isinstance(reason, MoreWork):  # Work that is taken from one rank must be done by the others.
        return EvenWork()
    if isinstance(reason, CpuTimeNotRecorded) or (isinstance(reason, SlowGpu) and not reason.throttling_was_read):
        return KeepUpOrShare()
    return SlowRanksKeepUp()


def _slots_without_the_hosts_of(evidence: Evidence, ranks: list[int]) -> dict[str, int]:
    launch = evidence.launch
    dropped = {launch.ranks[rank].host for rank in ranks}
    return dict(Counter(launch.hosts[rank.host].name for rank in launch.ranks if rank.host not in dropped))
