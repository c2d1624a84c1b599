"""A run's way to its target: when to evaluate, and when it has reached the target, run out of time or diverged."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.config.run import RunConfig
from hvbench.config.target import TargetConfig
from hvbench.errors import DIVERGED, Diverged
from hvbench.rundir import tables
from hvbench.training.evaluation.scores import Scores

# A run has diverged if this many validation losses in a row are this many times its first.
_BLOWN_UP_EVALUATIONS = 3
_BLOWN_UP_FACTOR = 10.0


@dataclass(frozen=True)
class TargetProgress:
    """What earlier launches did towards the target. Times are on the clock of the training steps."""

    spent_s: float = 0.0
    evaluated_s: float = -math.inf
    """When the last validation was."""
    reached: frozenset[str] = frozenset()
    """The splits that have met their target."""
    validations: tuple[dict[str, Any], ...] = ()
    """Their rows in the table of evaluations."""


def targets_by_split(config: TargetConfig) -> dict[str, float]:
    """The score to reach, for each split that has one."""
    wanted = {"validation": config.validation, "test": config.test}
    return {split: score for split, score in wanted.items() if score is not None}


def read_target_progress(path: Path, config: RunConfig, step: int) -> TargetProgress:
    """Reads from the run's records how far it had come when it had done `step` steps."""
    needs_the_past = config.target.is_set or config.optimizer.name == "submission"
    if step == 0 or not needs_the_past:
        return TargetProgress()
    # These load pandas, which a new run does without.
    from hvbench.rundir.reader import read_run
    from hvbench.rundir.training_time import counted_evaluations, first_to_meet_target, training_s

    run = read_run(path, only=(tables.STEPS, tables.EVALUATIONS))

    reached = set()
    for split, wanted in targets_by_split(config.target).items():
        counted = counted_evaluations(run, config.target, split, step)
        if first_to_meet_target(counted, config.target, wanted) is not None:
            reached.add(split)

    rows = run[tables.EVALUATIONS]
    validations = tuple(rows[(rows["split"] == "validation") & (rows["step"] <= step)].to_dict("records"))
    return TargetProgress(
        spent_s=training_s(run, step),
        evaluated_s=training_s(run, validations[-1]["step"]) if validations else -math.inf,
        reached=frozenset(reached),
        validations=validations,
    )


class TargetTracker:
    """Follows a launch's clock and scores. All ranks have the same scores, but only rank 0's clock decides."""

    def __init__(self, config: TargetConfig, earlier: TargetProgress) -> None:
        self._config = config
        self._wanted = targets_by_split(config)
        self.earlier = earlier
        self.reached = set(earlier.reached)
        self.spent_s = earlier.spent_s
        self._evaluated_s = earlier.evaluated_s
        self._validation_losses: list[float] = [row["loss"] for row in earlier.validations]

    def is_evaluation_due(self, step_so_far_s: float) -> bool:
        """Whether `eval_period_s` has passed since the last evaluation."""
        period_s = self._config.eval_period_s
        return period_s is not None and self.spent_s + step_so_far_s - self._evaluated_s >= period_s

    def is_out_of_time(self, step_so_far_s: float = 0.0) -> bool:
        budget_s = self._config.budget_s
        return budget_s is not None and self.spent_s + step_so_far_s > budget_s

    def awaits(self, split: str) -> bool:
        """Whether the split has a target that it has not met yet."""
        return split in self._wanted and split not in self.reached

    @property
    def ends_run(self) -> bool:
        """Whether all targets are met, and the run is to stop at that."""
        return self._config.stop and bool(self.reached) and self.reached.issuperset(self._wanted)

    def judge(self, split: str, scores: Scores) -> str | None:
        """Takes note of an evaluation. Returns the news if it has met the split's target."""
        config = self._config
        self._evaluated_s = self.spent_s
        if split == "validation" and config.stop and config.budget_s:
            self._require_no_divergence(scores.loss)
        if not self.awaits(split) or not math.isfinite(scores.loss):
            return None
        if not config.is_met(getattr(scores, config.metric), self._wanted[split]):
            return None
        self.reached.add(split)
        if self.is_out_of_time():
            return f"The {split} target is met, but after the budget, which does not count."
        return f"Reached the {split} target after {units.duration(self.spent_s)} of training."

    def _require_no_divergence(self, loss: float) -> None:
        """Ends a run that would only use up its budget."""
        self._validation_losses.append(loss)
        first, *later = self._validation_losses
        latest = later[-_BLOWN_UP_EVALUATIONS:]
        has_blown_up = len(latest) == _BLOWN_UP_EVALUATIONS and min(latest) > _BLOWN_UP_FACTOR * first
        if has_blown_up or not math.isfinite(loss):
            raise Diverged(
                f"{DIVERGED}: the validation loss went from {first:.3g} to {loss:.3g}. Lower the learning rate."
            )
