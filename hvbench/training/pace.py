"""The figures in the progress line of `train`."""

from collections import deque
from typing import NamedTuple

from hvbench import units
from hvbench.training.step_result import StepResult

_AVERAGED_STEPS = 20


class _Step(NamedTuple):
    loss_sum: float
    loss_terms: int
    step_s: float


class Pace:
    """Means over the last steps, for all ranks together."""

    def __init__(self, is_text: bool) -> None:
        self._unit = "target tokens/s" if is_text else "examples/s"
        self._recent: deque[_Step] = deque(maxlen=_AVERAGED_STEPS)
        self._last_was_warm_up = False

    def add(self, result: StepResult, step_s: float, is_warm_up: bool) -> str:
        """Returns the text to show. A step of warm-up counts only until the next step is added."""
        if self._last_was_warm_up:
            self._recent.pop()
        self._last_was_warm_up = is_warm_up
        self._recent.append(_Step(result.signals.loss_sum, result.inputs.global_loss_terms, step_s))
        loss_sum, loss_terms, total_s = map(sum, zip(*self._recent, strict=True))

        parts = []
        if result.loss_sum is not None:
            parts.append(f"loss {loss_sum / loss_terms:.4f}")
        if result.learning_rate is not None:
            parts.append(f"rate {result.learning_rate:.2e}")
        parts.append(f"{units.duration(total_s / len(self._recent))}/step")
        parts.append(f"{units.figure(loss_terms / total_s)} {self._unit}")
        return "  ".join(parts)
