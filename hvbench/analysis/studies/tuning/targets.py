"""The target-setting procedure: tune, rerun the best over seeds, and take what half of those reach."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from hvbench.analysis.studies.tuning.trials import Trial


def best_trials(trials: list[Trial]) -> list[Trial]:
    """Of each workload's search, if any was scored."""
    searched = sorted(
        (t for t in trials if "rerun" not in t.point.labels and t.best is not None), key=lambda t: t.merit
    )
    return list({trial.point.workload: trial for trial in searched}.values())


def targets_from(scores: Sequence[tuple[float, float]], sign: int) -> tuple[float | None, float | None]:
    """From each rerun's (validation, test): the median validation, and the worst test among those that reach it."""
    merits = [-math.inf if math.isnan(validation) else sign * validation for validation, _ in scores]
    if not merits or math.isinf(median := statistics.median(merits)):
        return None, None
    tests = [sign * test for merit, (_, test) in zip(merits, scores, strict=True) if merit >= median]
    return sign * median, None if any(map(math.isnan, tests)) else sign * min(tests)


def reruns_of(best: Trial, trials: list[Trial]) -> list[Trial]:
    same = (trial for trial in trials if best.point.labels.items() < trial.point.labels.items())
    return [trial for trial in same if trial.point.workload == best.point.workload]


def target_findings(trials: list[Trial]) -> list[dict[str, Any]]:
    found = []
    for best in best_trials(trials):
        assert best.target
        # That a host went down says nothing about the algorithm.
        ended = [trial for trial in reruns_of(best, trials) if trial.outcome in ("missed", "diverged")]
        scores = [(math.nan, math.nan) if t.best is None else (t.best["validation"], t.best["test"]) for t in ended]
        validation, test = targets_from(scores, best.target.sign)
        found.append(
            {"workload": best.point.workload_name, "metric": best.target.metric}
            | {key: best.point.labels[key] for key in ("algorithm", "hyperparameters")}
            | {"validation": validation, "test": test, "reruns_missing": best.point.labels["reruns"] - len(ended)}
            | {"reruns": [{"validation": own, "test": other} for own, other in scores]}
        )
    return found
