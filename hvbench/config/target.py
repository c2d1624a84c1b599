"""The `target` section: the score that a run races to, and its budget."""

import math
from typing import Literal

from pydantic import PositiveFloat

from hvbench.config.section import Section


class TargetConfig(Section):
    metric: Literal["accuracy", "bleu", "cross_entropy"] = "accuracy"
    """Accuracy runs from 0 to 1, and BLEU from 0 to 100. Cross-entropy is without label smoothing."""
    validation: float | None = None
    """The time to this score on the validation split is the run's result."""
    test: float | None = None
    """The run goes on until the test split has had this score too."""
    budget_s: PositiveFloat | None = None
    """Time in training steps after which the run ends."""
    eval_period_s: PositiveFloat | None = None
    """Time in training steps between validations, in place of `eval.every_steps`. The first follows the first step."""
    stop: bool = True
    """End the run once its targets are reached."""

    @property
    def is_set(self) -> bool:
        return self.validation is not None or self.test is not None or self.budget_s is not None

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return -1 if self.metric == "cross_entropy" else 1

    def is_met(self, score: float | None, target: float | None) -> bool:
        if score is None or target is None or not math.isfinite(score):
            return False
        return self.sign * (score - target) >= 0
