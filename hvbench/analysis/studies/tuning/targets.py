"""The target-setting procedure: tune, rerun the best over seeds, and take what half of those reach."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hvbench.analysis.studies.tuning.trials import Outcome, Scores, Trial


class TargetScores(NamedTuple):
    """A target on each split, which is None if too few reruns were scored there."""

    validation: float | None
    test: float | None


@dataclass(frozen=True)
class FoundTarget:
    workload: str
    metric: str
    algorithm: str
    hyperparameters: dict[str, Any]
    validation: float | None
    test: float | None
    reruns_missing: int
    reruns: list[Scores | None]
    """The best scores of each rerun that ended. One that was never scored has None."""


def best_trials(trials: list[Trial]) -> list[Trial]:
    """The best trial of each workload's search. A workload none of whose trials was scored is left out."""
    searched = [trial for trial in trials if trial.labels.rerun is None and trial.best is not None]
    best_by_workload = {}
    for trial in sorted(searched, key=lambda trial: trial.merit):
        best_by_workload[trial.point.workload] = trial
    return list(best_by_workload.values())


def reruns_of(best: Trial, trials: list[Trial]) -> list[Trial]:
    """The trials that repeat `best` with other seeds."""
    same_workload = [trial for trial in trials if trial.point.workload == best.point.workload]
    return [trial for trial in same_workload if trial.labels.is_rerun_of(best.labels)]


def targets_from(reruns: Sequence[Scores | None], sign: int) -> TargetScores:
    """The reruns' median validation score, and the worst test score among those that reach it.

    A score times `sign` is higher if it is better. A rerun without scores counts as the worst.
    """
    merits = [-math.inf if scores is None else sign * scores.validation for scores in reruns]
    median_merit = statistics.median(merits) if merits else -math.inf
    if math.isinf(median_merit):
        return TargetScores(None, None)
    validation = sign * median_merit
    reaching = [scores for scores in reruns if scores is not None and sign * scores.validation >= median_merit]
    tests = [scores.test for scores in reaching if scores.test is not None]
    if len(tests) < len(reaching):
        return TargetScores(validation, None)
    return TargetScores(validation, min(tests, key=lambda score: sign * score))


def found_targets(trials: list[Trial]) -> list[FoundTarget]:
    """The targets that the trials of one tuning set, one for each workload."""
    found = []
    for best in best_trials(trials):
        assert best.training
        target = best.training.target
        # A rerun that failed is left out: that a host went down says nothing about the algorithm.
        ended = [trial for trial in reruns_of(best, trials) if trial.outcome in (Outcome.MISSED, Outcome.DIVERGED)]
        reruns = [trial.best for trial in ended]
        scores = targets_from(reruns, target.sign)
        found.append(
            FoundTarget(
                workload=best.point.workload_name,
                metric=target.metric,
                algorithm=best.labels.algorithm,
                hyperparameters=best.labels.hyperparameters,
                validation=scores.validation,
                test=scores.test,
                reruns_missing=(best.labels.reruns or 0) - len(ended),
                reruns=reruns,
            )
        )
    return found
