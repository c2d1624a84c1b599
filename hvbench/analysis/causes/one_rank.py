"""Judging steps without phases by the same step on one rank alone, which waits for nobody."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import SIGNIFICANT_SHARE, Finding, Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.measures.missing import known, sum_if_known
from hvbench.analysis.model.exchange_changes import NoExchange
from hvbench.analysis.model.work_changes import Accumulate


@dataclass(frozen=True)
class OneRankStep:
    """The same step, with the same batch for a rank, in a run of one rank."""

    step_s: float
    cores_used: float | None
    finding: Finding
    """What limits that run."""


@dataclass(frozen=True)
class AgainstOneRank:
    working_share: float
    """The share of a step in which a rank works as one alone does."""
    is_from_cores: bool
    """Whether that share comes from how busy the cores are, and not from the two step times."""

    @property
    def waits(self) -> bool:
        return self.working_share <= 1 - SIGNIFICANT_SHARE


def against_one_rank(evidence: Evidence, alone: OneRankStep) -> AgainstOneRank | None:
    """How a run compares with one rank alone, or None if its phases were timed or the figures are missing."""
    step_s = known(evidence.measured.timed.mean_s)
    if evidence.has_phases or not step_s or not evidence.launch.ranks:
        return None
    if evidence.on_gpus or not alone.cores_used:
        return AgainstOneRank(alone.step_s / step_s, is_from_cores=False)
    # Ranks on one machine slow each other's computing, which is no waiting.
    cores_used = sum_if_known([machine.cores_used_by_ranks for machine in evidence.measured.machines])
    if cores_used is None:
        return None
    return AgainstOneRank(cores_used / len(evidence.launch.ranks) / alone.cores_used, is_from_cores=True)


def suspicion_from(comparison: AgainstOneRank, alone: OneRankStep) -> Suspicion:
    if comparison.waits:
        return Suspicion(cause="communication", facts=comparison, removal=NoExchange(), remedies=(Accumulate(4),))
    return Suspicion(cause=alone.finding.cause, facts=comparison, removal=None, remedies=())
