"""What one step came to, whether an update rule took it or a submission."""

from dataclasses import dataclass

from hvbench.data.batching import StepInput
from hvbench.training.exchange.allreduce import Overlap, Signals


@dataclass(kw_only=True)
class StepResult:
    inputs: StepInput
    """This rank's batch. If a submission took several, the first."""
    computed: list[StepInput]
    """The batch of each gradient that hvbench computed. Empty if a submission computed its own."""
    loss_sum: float | None
    """This rank's, of the first gradient. None if a submission computed no loss."""
    signals: Signals
    """Summed over all ranks."""
    skipped: bool
    """The gradients were not finite, so the weights were left as they were."""
    exchanged_bytes: int
    overlap: Overlap | None
    loss_scale: float | None
    gradient_norm: float | None
    learning_rate: float | None = None
    ends_run: bool = False
    """A submission has declared its training complete."""

    @property
    def is_diverging(self) -> bool:
        """Whether the step was skipped for good. In float16 an overflow is expected until the loss scale is down."""
        return self.skipped and (self.loss_scale is None or self.loss_scale == 1)
