"""A run's race to its target: when to evaluate, and when it has won, run out of time or diverged."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.analysis.learning.target import time_to_target, training_s
from hvbench.config.run import RunConfig
from hvbench.config.target import TargetConfig
from hvbench.errors import DIVERGED, Diverged
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.training.evaluation.scores import Scores

_BLOWN_UP_FACTOR, _BLOWN_UP_EVALUATIONS = 10.0, 3


@dataclass(frozen=True)
class TargetProgress:
    spent_s: float = 0.0
    evaluated_s: float = -math.inf
    reached: frozenset[str] = frozenset()
    validations: tuple[dict[str, Any], ...] = ()


def read_target_progress(path: Path, config: RunConfig, step: int) -> TargetProgress:
    """From the records of the steps before `step`."""
    if not (step and (config.target.is_set or config.optimizer.name == "submission")):
        return TargetProgress()
    run = dataclasses.replace(read_run(path, only=(tables.STEPS, tables.EVALUATIONS)), config=config)
    found, rows = time_to_target(run, step), run[tables.EVALUATIONS]
    reached = frozenset(split for split in ("validation", "test") if found and found[split]["step"] is not None)
    validations = tuple(rows[(rows["split"] == "validation") & (rows["step"] <= step)].to_dict("records"))
    evaluated_s = training_s(run, validations[-1]["step"]) if validations else -math.inf
    return TargetProgress(training_s(run, step), evaluated_s, reached, validations)


class TargetTracker:
    """Rank 0's clock decides, and its wishes travel with the gradients. All ranks have the same scores."""

    def __init__(self, config: TargetConfig, so_far: TargetProgress) -> None:
        self._config, self.so_far, self.reached = config, so_far, set(so_far.reached)
        self.spent_s, self._evaluated_s = so_far.spent_s, so_far.evaluated_s
        self._losses: list[float] = [row["loss"] for row in so_far.validations]

    def is_due(self, step_so_far_s: float) -> bool:
        period_s = self._config.eval_period_s
        return period_s is not None and self.spent_s + step_so_far_s - self._evaluated_s >= period_s

    def is_out_of_time(self, step_so_far_s: float) -> bool:
        return self.spent_s + step_so_far_s > (self._config.budget_s or math.inf)

    def awaits(self, split: str) -> bool:
        return getattr(self._config, split) is not None and split not in self.reached

    @property
    def is_won(self) -> bool:
        return self._config.stop and bool(self.reached) and not any(map(self.awaits, ("validation", "test")))

    def judge(self, split: str, scores: Scores) -> str | None:
        """What to announce."""
        config, value = self._config, getattr(scores, self._config.metric)
        self._evaluated_s = self.spent_s
        if split == "validation" and config.stop and config.budget_s:
            self._require_sane(scores.loss)
        if not (self.awaits(split) and math.isfinite(scores.loss) and config.is_met(value, getattr(config, split))):
            return None
        self.reached.add(split)
        if self.is_out_of_time(0):
            return f"The {split} target is met, but after the budget, which does not count."
        return f"Reached the {split} target after {units.duration(self.spent_s)} of training."

    def _require_sane(self, loss: float) -> None:
        self._losses.append(loss)
        latest = self._losses[1:][-_BLOWN_UP_EVALUATIONS:]
        has_blown_up = len(latest) == _BLOWN_UP_EVALUATIONS and min(latest) > _BLOWN_UP_FACTOR * self._losses[0]
        if has_blown_up or not math.isfinite(loss):
            raise Diverged(
                f"{DIVERGED}: the validation loss went from {self._losses[0]:.3g} to {loss:.3g}. "
                "Lower the learning rate."
            )
