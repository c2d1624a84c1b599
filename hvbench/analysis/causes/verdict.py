"""What limits a run: the dearest cause if it costs enough, and otherwise compute if the records show that."""

from dataclasses import dataclass

from hvbench.analysis.causes.computing import computing_or_unknown
from hvbench.analysis.causes.finding import SIGNIFICANT_SHARE, Finding
from hvbench.analysis.causes.one_rank import AgainstOneRank, OneRankStep, against_one_rank, suspicion_from
from hvbench.analysis.causes.pricing import ModelledRun, PricedCause
from hvbench.analysis.causes.slowdowns import Slowdown, slowdowns_of
from hvbench.analysis.evidence.gathering import gather_evidence
from hvbench.analysis.evidence.link_state import may_be_full, queued_share
from hvbench.analysis.evidence.stretches import can_have_slowdowns
from hvbench.analysis.measures.measured_run import MeasuredRun

_WORTH_MENTIONING_SHARE = 0.05


@dataclass(frozen=True)
class Verdict:
    main: Finding
    others: list[Finding]
    """The other causes that are worth mentioning, the dearest first."""
    slowdowns: list[Slowdown]
    judged_for_slowdowns: bool
    link_full: bool | None
    """None unless an exchange between hosts was timed well enough to tell."""
    queued_share: float | None

    @property
    def inferred(self) -> bool:
        """Whether the main cause rests on a comparison with a run of one rank."""
        return isinstance(self.main.facts, AgainstOneRank)


def judge(measured: MeasuredRun, baseline: OneRankStep | None = None) -> Verdict:
    """The verdict on a run. A `baseline` lets steps without phases be judged where their samples say nothing."""
    evidence = gather_evidence(measured)
    comparison = against_one_rank(evidence, baseline) if baseline else None
    waiting_share = 1 - comparison.working_share if comparison and comparison.waits else None
    run = ModelledRun.of(evidence, waiting_share)

    main = _bottleneck(run)
    if main is None:
        suspicion = computing_or_unknown(evidence)
        if suspicion.cause == "unknown" and comparison and baseline:
            suspicion = suspicion_from(comparison, baseline)
        main = run.priced(suspicion)
    least_s = _WORTH_MENTIONING_SHARE * run.model.step().cycle_s
    others = [cause for cause in run.causes if cause is not main and cause.is_measured and cause.cost_s >= least_s]
    timed_a_link = evidence.has_phases and len(evidence.launch.hosts) > 1
    can_tell_fullness = timed_a_link and (evidence.link_fault is not None or not may_be_full(evidence))
    return Verdict(
        main=run.finding(main),
        others=[run.finding(cause) for cause in others],
        slowdowns=slowdowns_of(run),
        judged_for_slowdowns=can_have_slowdowns(evidence),
        link_full=evidence.link_is_full if can_tell_fullness else None,
        queued_share=queued_share(evidence) if timed_a_link else None,
    )


def _bottleneck(run: ModelledRun) -> PricedCause | None:
    """The cause to name. A measured cost outweighs what samples suggest, and a fault what comes with the job's size."""
    least_s = SIGNIFICANT_SHARE * run.model.step().cycle_s
    significant = [cause for cause in run.causes if cause.is_measured and cause.avoidable_s >= least_s]
    if significant:
        return min(significant, key=lambda cause: (cause.dearest.suspicion.is_inherent, -cause.avoidable_s))
    for cause in run.causes:
        if not cause.is_measured:
            return cause
    return None
