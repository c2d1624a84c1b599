"""How long a run took to its target, on the clock of its training steps."""

from dataclasses import dataclass

from hvbench.analysis.measures.missing import known
from hvbench.config.target import TargetConfig
from hvbench.rundir.reader import Run
from hvbench.rundir.training_time import counted_evaluations, first_to_meet_target, training_s


@dataclass(frozen=True)
class SplitTarget:
    """One split's target, and when it was first met."""

    target: float | None
    time_s: float | None
    step: int | None
    best: float | None
    """The best score within the budget, whether or not it meets the target."""


@dataclass(frozen=True)
class TimeToTarget:
    metric: str
    budget_s: float | None
    training_s: float
    validation: SplitTarget
    test: SplitTarget


def time_to_target(run: Run) -> TimeToTarget | None:
    """How the run did against its target, or None if it has no target."""
    if run.config is None or not run.config.target.is_set:
        return None
    target = run.config.target
    return TimeToTarget(
        metric=target.metric,
        budget_s=target.budget_s,
        training_s=training_s(run),
        validation=_split_target(run, target, "validation", target.validation),
        test=_split_target(run, target, "test", target.test),
    )


def _split_target(run: Run, target: TargetConfig, split: str, wanted: float | None) -> SplitTarget:
    counted = counted_evaluations(run, target, split)
    best = known(target.sign * (target.sign * counted[target.metric]).max())
    first = first_to_meet_target(counted, target, wanted)
    if first is None:
        return SplitTarget(target=wanted, time_s=None, step=None, best=best)
    return SplitTarget(target=wanted, time_s=float(first["training_s"]), step=int(first["step"]), best=best)
