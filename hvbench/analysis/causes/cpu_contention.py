"""All ranks losing time for want of a core."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import SIGNIFICANT_SHARE, Suspicion
from hvbench.analysis.causes.slow_rank_checks import are_merely_unlucky, crowding_around
from hvbench.analysis.evidence.cores import Crowding
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.readings import indices
from hvbench.analysis.model.change import Change, Together
from hvbench.analysis.model.resize import Resize
from hvbench.analysis.model.work_changes import LessWork, SlowRanksKeepUp


@dataclass(frozen=True)
class WaitForCores:
    lost_share: float
    """The share of their work's time that the ranks at fault spend in line for a core."""
    machine: Crowding
    """The machine of the rank that loses most."""


@dataclass(frozen=True)
class AllStopped:
    """Every rank is stopped by a signal again and again."""

    least_share: float


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.has_phases:
        return None
    shares = evidence.lost_shares
    stopped_share = float(evidence.stopped_s.means.min() / evidence.step_s.mean)
    if stopped_share > shares.max():
        never_stopped = _without_losing(evidence, stopped_share, evidence.work_s.mean)
        return Suspicion(
            cause="cpu_contention",
            facts=AllStopped(stopped_share),
            ranks=list(range(len(shares))),
            removal=never_stopped,
            remedies=(never_stopped,),
        )
    if not shares.max() > 0 or loses_cores_to_loaders(evidence):
        return None

    removal = with_cores_to_themselves(evidence)
    ranks = indices(shares >= min(SIGNIFICANT_SHARE, shares.max() / 2))
    machine = crowding_around(evidence, int(shares.argmax()))
    remedies = [removal]
    if machine.is_oversubscribed:
        remedies.append(_one_rank_for_each_core(evidence))
    return Suspicion(
        cause="cpu_contention",
        facts=WaitForCores(float(shares[ranks].mean()), machine),
        ranks=ranks,
        removal=removal,
        remedies=tuple(remedies),
        # Ranks that only crowd each other still keep the cores at useful work, and other faults leave them idle.
        is_inherent=machine.is_oversubscribed,
    )


def loses_cores_to_loaders(evidence: Evidence) -> bool:
    """Whether the ranks wait for cores that their own input takes. That is a cost of the input."""
    if not evidence.has_phases or not evidence.lost_shares.max() > 0:
        return False
    return crowding_around(evidence, int(evidence.lost_shares.argmax())).has_hungry_loaders


def with_cores_to_themselves(evidence: Evidence) -> Change:
    # What only some ranks lose is the straggler's, unless it could have been any of them.
    typical = evidence.typical_ranks
    lost_share = float(evidence.lost_shares[typical].mean())
    change = _without_losing(evidence, lost_share, float(evidence.work_s.means[typical].mean()))
    if evidence.slow_ranks and are_merely_unlucky(evidence, evidence.slow_ranks):
        return Together((SlowRanksKeepUp(), change))
    return change


def _without_losing(evidence: Evidence, share: float, work_s: float) -> Change:
    """The ranks get back this share of their work's time, and of an exchange whose pace their cores set."""
    return LessWork(share * work_s, exchange_share=share if evidence.exchange_runs_on_cores else 0.0)


def _one_rank_for_each_core(evidence: Evidence) -> Change:
    ranks = 0
    for machine in evidence.crowding:
        ranks += max(1, int(min(len(machine.ranks), machine.cores)))
    return Resize(ranks, hosts=min(ranks, len(evidence.launch.hosts)))
