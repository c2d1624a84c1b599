"""A run's race to its target: when to evaluate, and when it has won, run out of time or diverged."""

import math

from hvbench import units
from hvbench.config.target import TargetConfig
from hvbench.errors import DIVERGED, RunFailed
from hvbench.training.evaluation import Scores

_BLOWN_UP_FACTOR, _BLOWN_UP_EVALUATIONS = 10.0, 3


class Goal:
    """Rank 0's clock decides, and its wishes travel with the gradients. All ranks have the same scores."""

    def __init__(self, config: TargetConfig, spent_s: float, reached: set[str]) -> None:
        self._config, self.spent_s, self.reached = config, spent_s, reached
        self._evaluated_s = spent_s or -math.inf
        self._losses: list[float] = []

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
        if not (self.awaits(split) and config.is_met(value, getattr(config, split))):
            return None
        self.reached.add(split)
        return f"Reached the {split} target after {units.duration(self.spent_s)} of training."

    def _require_sane(self, loss: float) -> None:
        self._losses.append(loss)
        latest = self._losses[1:][-_BLOWN_UP_EVALUATIONS:]
        has_blown_up = len(latest) == _BLOWN_UP_EVALUATIONS and min(latest) > _BLOWN_UP_FACTOR * self._losses[0]
        if has_blown_up or not math.isfinite(loss):
            raise RunFailed(
                f"{DIVERGED}: the validation loss went from {self._losses[0]:.3g} to {loss:.3g}. "
                "Lower the learning rate."
            )
