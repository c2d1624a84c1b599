"""What was different in each stretch of a run that was slower than the rest."""

import enum
from dataclasses import dataclass

from hvbench.analysis.causes.finding import Finding, SlowStretch
from hvbench.analysis.causes.pricing import ModelledRun, Sighting
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.stretches import SLOWER_BY

_EXPLAINED_SHARE = 0.4


class Unexplained(enum.Enum):
    """What can still be said of a slow stretch that no cause explains."""

    MORE_WORK = enum.auto()
    MORE_CPU_TIME = enum.auto()
    NOTHING = enum.auto()


@dataclass(frozen=True)
class Slowdown(SlowStretch):
    cost_s: float
    """The time that the stretch lost against the normal pace."""
    cause: str
    ranks: list[int]
    why: Finding | Unexplained


def slowdowns_of(run: ModelledRun) -> list[Slowdown]:
    return [_slowdown(run, number) for number in range(1, len(run.stretches))]


def _slowdown(run: ModelledRun, number: int) -> Slowdown:
    slow = run.stretches[number]
    normal = run.stretches[0]
    extra_s = slow.step_s.mean - normal.step_s.mean
    stretch = vars(run.slow_stretch(number))
    cost_s = extra_s * float(slow.span_steps.sum())
    culprit = _largest_rise(run, number, least_rise_s=_EXPLAINED_SHARE * extra_s)
    if culprit is None:
        return Slowdown(**stretch, cost_s=cost_s, cause="unknown", ranks=[], why=_unexplained(slow, normal))
    suspicion = culprit.suspicion
    ranks = slow.unless_all(suspicion.ranks)
    why = Finding(cause=suspicion.cause, facts=suspicion.facts, step_s=slow.step_s.mean, ranks=ranks)
    return Slowdown(**stretch, cost_s=cost_s, cause=why.cause, ranks=why.ranks, why=why)


def _largest_rise(run: ModelledRun, number: int, least_rise_s: float) -> Sighting | None:
    """The sighting in a slow stretch whose cost is furthest above that of its cause in the normal steps."""
    culprit = None
    for cause in run.causes:
        by_stretch = {sighting.stretch_number: sighting for sighting in cause.sightings}
        if number not in by_stretch:
            continue
        rise_s = by_stretch[number].step_cost_s
        if 0 in by_stretch:
            rise_s -= by_stretch[0].step_cost_s
        if rise_s >= least_rise_s:
            culprit = by_stretch[number]
            least_rise_s = rise_s
    return culprit


def _unexplained(slow: Evidence, normal: Evidence) -> Unexplained:
    if slow.work_done.mean > (1 + SLOWER_BY / 2) * normal.work_done.mean:
        return Unexplained.MORE_WORK
    more_step_s = slow.step_s.mean - normal.step_s.mean
    more_compute_s = slow.compute_s.mean - normal.compute_s.mean
    more_cpu_s = slow.compute_cpu_s.mean - normal.compute_cpu_s.mean
    if not slow.on_gpus and more_compute_s >= more_step_s / 2 and more_cpu_s >= more_compute_s / 2:
        return Unexplained.MORE_CPU_TIME
    return Unexplained.NOTHING
