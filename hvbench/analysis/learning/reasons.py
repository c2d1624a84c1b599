"""The verdicts on a run's learning, and the facts that each rests on."""

import enum
from dataclasses import dataclass
from typing import NamedTuple


class LearningVerdict(enum.StrEnum):
    IMPROVING = "improving"
    CONVERGED = "converged"
    OVERFITTING = "overfitting"
    DIVERGED = "diverged"
    NOT_LEARNING = "not_learning"
    UNKNOWN = "unknown"


class NoCurve(enum.Enum):
    """Why there is no validation curve to judge."""

    SYNTHETIC_DATA = enum.auto()
    BENCHMARK = enum.auto()
    NO_VALIDATION_SPLIT = enum.auto()
    LAST_LOSS_NOT_FINITE = enum.auto()
    TOO_FEW_FINITE_LOSSES = enum.auto()


@dataclass(frozen=True)
class TooFewValidations:
    count: int
    needed: int


class LossAt(NamedTuple):
    step: int
    loss: float


class RiseKind(enum.Enum):
    """What the training loss did while the validation loss rose."""

    TRAINING_LOSS_UNKNOWN = enum.auto()
    TRAINING_LOSS_FELL = enum.auto()
    ABOVE_START = enum.auto()
    """The training loss did not fall, and the validation loss ended above where it began."""
    TRAINING_LOSS_DID_NOT_FALL = enum.auto()


@dataclass(frozen=True)
class Rise:
    """The validation loss rose from its best by more than its noise."""

    kind: RiseKind
    best: LossAt
    last: LossAt
    training_loss_at_best: float | None
    training_loss_at_last: float | None


class TrendKind(enum.Enum):
    FALLING = enum.auto()
    RISE_WITHIN_NOISE = enum.auto()
    TOO_NOISY = enum.auto()
    LEVEL = enum.auto()
    TOO_EARLY = enum.auto()


@dataclass(frozen=True)
class Trend:
    """The course of the latest validations, from `first` to `last`."""

    kind: TrendKind
    first: LossAt
    last: LossAt
    lowest_loss: float
    highest_loss: float
    best_step: int
    """Of the whole curve."""
    hidden_change: float
    """The largest change that the noise could hide, as a share of the loss."""


@dataclass(frozen=True)
class Onset:
    """The step from which something held to the end of the run."""

    step: int
    may_be_earlier: bool
    """Whether the records begin at this step, although the run did not. Logs and the live view can be like that."""


@dataclass(frozen=True)
class ZeroRate:
    """The learning rate was 0 to the end of the run."""

    since: Onset
    schedule_had_ended: bool


class Quantity(enum.Enum):
    GRADIENTS = enum.auto()
    TRAINING_LOSS = enum.auto()
    VALIDATION_LOSS = enum.auto()


@dataclass(frozen=True)
class NotFinite:
    """Something was NaN or infinite to the end of the run."""

    quantity: Quantity
    since: Onset

    @property
    def step(self) -> int:
        return self.since.step


@dataclass(frozen=True)
class BlownUp:
    """From `step` on, the training loss was finite but a large multiple of where it began."""

    step: int
    first_loss: float
    last_loss: float


@dataclass(frozen=True)
class GuessingAccuracy:
    step: int
    split: str
    accuracy: float
    chance: float
    """The accuracy of guessing."""


@dataclass(frozen=True)
class FlatLoss:
    """The training loss after `step` steps is where it began."""

    step: int
    early_loss: float
    late_loss: float


@dataclass(frozen=True)
class SkippedUpdates:
    share: float
    """Of all updates, those that were skipped for gradients that were not finite."""


class RateFault(enum.Enum):
    ZERO = enum.auto()
    TOO_LOW = enum.auto()
    TOO_HIGH = enum.auto()
    LOSS_SPIKED = enum.auto()
    """The loss rose far above where it began, which a rate that is too high does."""
    UNSUITED = enum.auto()
    """Nothing shows in which direction the rate is wrong."""


@dataclass(frozen=True)
class WrongRate:
    """The learning rate as the likely reason why nothing was learned."""

    fault: RateFault
    peak_rate: float | None
    rule: str | None = None
    """The update rule, if a suitable rate for it is known."""
    suitable_rate: float | None = None


@dataclass(frozen=True)
class NoLearning:
    sign: GuessingAccuracy | FlatLoss
    likely_cause: SkippedUpdates | WrongRate

    @property
    def step(self) -> int:
        return self.sign.step


Divergence = NotFinite | BlownUp
Reason = NoCurve | TooFewValidations | Rise | Trend | ZeroRate | Divergence | NoLearning


class Judgement(NamedTuple):
    verdict: LearningVerdict
    reason: Reason
