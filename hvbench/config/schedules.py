"""The `schedule` section: one class per schedule, with its formula and its description in words. Steps count from 0."""

import bisect
import math
from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hvbench.config.section import Section


class Schedule(Section):
    learning_rate: PositiveFloat
    """The rate that the formula starts from."""
    scale_rule: Literal["off", "linear", "sqrt"] = "off"
    """Multiply the rate by global batch / `reference_batch`, by its square root, or by nothing."""
    reference_batch: PositiveInt | None = None
    """The global batch that `learning_rate` was tuned for, in the unit of `batch.size` or `batch.tokens`."""
    chosen_for: str | None = None
    """Set by hvbench: the update rule that it chose `learning_rate` for. Unset where a config or the user gave it."""

    @model_validator(mode="after")
    def _scaling_has_a_reference(self) -> Self:
        if self.scale_rule != "off" and self.reference_batch is None:
            raise ValueError("scale_rule needs reference_batch, the global batch that the rate was tuned for")
        return self

    def batch_factor(self, global_batch: int) -> float:
        if self.scale_rule == "off" or self.reference_batch is None:
            return 1.0
        ratio = global_batch / self.reference_batch
        return ratio if self.scale_rule == "linear" else math.sqrt(ratio)

    def rate(self, step: int, global_batch: int) -> float:
        return self.unscaled_rate(step) * self.batch_factor(global_batch)

    def learning_rate_for(self, peak: float) -> float:
        """The `learning_rate` at which the formula rises to this rate."""
        return peak

    @property
    def peak(self) -> float:
        """The rate after any warm-up, before it is scaled with the batch."""
        return self.learning_rate

    @property
    def end_step(self) -> int | None:
        """The step from which the rate stays 0. None if it never does."""
        return None

    def summary(self, rule: str) -> str:
        """One line with the update rule, its rate, and whether hvbench chose that."""
        line = f"Updating with {rule}, at a peak learning rate of {self.peak:.3g}"
        if self.peak != self.learning_rate:
            line += f" (schedule.learning_rate = {self.learning_rate:g})"
        if self.chosen_for:
            line += f". No rate was given for {self.chosen_for}, so hvbench chose this one"
        return line

    def explain(self, global_batch: int) -> str:
        factor = self.batch_factor(global_batch)
        sentences = [self.describe(factor)]
        if self.end_step is not None:
            sentences.append(f"Steps from {self.end_step:,} on would train nothing.")
        if self.scale_rule == "off":
            sentences.append("It is not scaled with the batch.")
        else:
            sentences.append(
                f"These rates include a factor of {factor:.3g}: the {self.scale_rule} rule "
                f"for a global batch of {global_batch:,} against {self.reference_batch:,}."
            )
        if self.chosen_for:
            sentences.append(
                f"No rate was given for {self.chosen_for}, so hvbench chose "
                f"schedule.learning_rate = {self.learning_rate:g}."
            )
        return " ".join(sentences)

    @abstractmethod
    def unscaled_rate(self, step: int) -> float:
        """The rate at a step, before it is scaled with the batch."""

    @abstractmethod
    def describe(self, factor: float) -> str:
        """The schedule in words, with its rates multiplied by `factor`."""


class Constant(Schedule):
    name: Literal["constant"]
    warmup_steps: NonNegativeInt = 0
    """Steps of linear warm-up."""

    def unscaled_rate(self, step: int) -> float:
        return self.learning_rate * min(1, (step + 1) / (self.warmup_steps or 1))

    def describe(self, factor: float) -> str:
        warmup = f", after a warm-up of {self.warmup_steps:,} steps" if self.warmup_steps else ""
        return f"The constant schedule holds the rate at {self.learning_rate * factor:.3g}{warmup}."


class TransformerPolicy(Schedule):
    name: Literal["transformer_policy"]
    d_model: PositiveInt
    """The rate is divided by its square root; unset follows `model.d_model`."""
    warmup_steps: PositiveInt = 8000
    """Steps of linear warm-up."""
    max_rate: PositiveFloat | None = None
    """A cap on the rate."""

    def unscaled_rate(self, step: int) -> float:
        shape = min((step + 1) * self.warmup_steps**-1.5, (step + 1) ** -0.5)
        return min(self.learning_rate * self.d_model**-0.5 * shape, self.max_rate or math.inf)

    def learning_rate_for(self, peak: float) -> float:
        return peak * math.sqrt(self.d_model * self.warmup_steps)

    @property
    def peak(self) -> float:
        return self.unscaled_rate(self.warmup_steps - 1)

    def describe(self, factor: float) -> str:
        return (
            f"transformer_policy raises the rate linearly for {self.warmup_steps:,} steps to "
            f"{self.peak * factor:.3g}, because large early updates destabilise a "
            "Transformer, then lowers it with the inverse square root of the step so that the weights settle."
        )


class Piecewise(Schedule):
    name: Literal["piecewise"]
    boundaries: Annotated[list[NonNegativeInt], Field(min_length=1)]
    """The last step of each piece."""
    decay_rates: list[NonNegativeFloat]
    """After each boundary the rate is `learning_rate` times this. They do not compound."""

    @model_validator(mode="after")
    def _one_rate_per_boundary(self) -> Self:
        if len(self.boundaries) != len(self.decay_rates) or self.boundaries != sorted(set(self.boundaries)):
            raise ValueError("boundaries must rise, and decay_rates must have one entry for each")
        return self

    def unscaled_rate(self, step: int) -> float:
        factors = [1.0, *self.decay_rates]
        piece = bisect.bisect_left(self.boundaries, step)
        return self.learning_rate * factors[piece]

    @property
    def end_step(self) -> int | None:
        step = None
        for boundary, factor in zip(reversed(self.boundaries), reversed(self.decay_rates), strict=False):
            if factor:
                break
            step = boundary + 1
        return step

    def describe(self, factor: float) -> str:
        pieces = ", ".join(
            f"{self.unscaled_rate(boundary + 1) * factor:.3g} after step {boundary:,}" for boundary in self.boundaries
        )
        return f"The piecewise schedule starts at {self.learning_rate * factor:.3g} and changes to {pieces}."


class Decay(Schedule):
    """Optional linear warm-up from 0, an optional hold, then a decay."""

    decay_steps: PositiveInt
    """Length of the decay; for `exponential`, of one multiplication by `decay_rate`."""
    warmup_steps: NonNegativeInt = 0
    """Steps of linear warm-up from 0."""
    begin_decay_at: NonNegativeInt = 0
    """The decay starts here or at the end of warm-up, whichever is later."""
    min_rate: NonNegativeFloat = 0.0
    """The lowest rate of the decay, as a rate and not a fraction."""

    @model_validator(mode="after")
    def _decay_goes_down(self) -> Self:
        if self.min_rate > self.learning_rate:
            raise ValueError(f"min_rate ({self.min_rate}) must not be above learning_rate ({self.learning_rate})")
        return self

    @property
    def first_decay_step(self) -> int:
        return max(self.warmup_steps, self.begin_decay_at)

    @property
    def end_step(self) -> int | None:
        step = self.first_decay_step + self.decay_steps
        return step if self.unscaled_rate(step) == 0 else None

    def unscaled_rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        return self.decayed(max(0, step - self.first_decay_step) / self.decay_steps)

    def describe(self, factor: float) -> str:
        start = f"rises over {self.warmup_steps:,} steps to" if self.warmup_steps else "starts at"
        return (
            f"The rate {start} {self.learning_rate * factor:.3g}. From step {self.first_decay_step:,} it "
            f"{self.describe_decay()} {self.min_rate * factor:.3g}, so that the weights settle."
        )

    @abstractmethod
    def decayed(self, periods: float) -> float:
        """The rate when the decay has run for `periods` times `decay_steps`."""

    @abstractmethod
    def describe_decay(self) -> str: ...


class Exponential(Decay):
    name: Literal["exponential"]
    decay_rate: Annotated[float, Field(gt=0, le=1)]
    """The factor per `decay_steps`."""
    staircase: bool = False
    """Drop once per `decay_steps` instead of smoothly."""

    def decayed(self, periods: float) -> float:
        exponent = math.floor(periods) if self.staircase else periods
        return max(self.learning_rate * self.decay_rate**exponent, self.min_rate)

    def describe_decay(self) -> str:
        return f"is multiplied by {self.decay_rate:g} per {self.decay_steps:,} steps, never below"


class Polynomial(Decay):
    name: Literal["polynomial"]
    power: PositiveFloat = 1.0
    """1 is a straight line."""

    def decayed(self, periods: float) -> float:
        return self.min_rate + (self.learning_rate - self.min_rate) * (1 - min(periods, 1.0)) ** self.power

    def describe_decay(self) -> str:
        return f"falls over {self.decay_steps:,} steps, as a polynomial of power {self.power:g}, to"


class Cosine(Decay):
    name: Literal["cosine"]

    def decayed(self, periods: float) -> float:
        return self.min_rate + (self.learning_rate - self.min_rate) * (1 + math.cos(math.pi * min(periods, 1.0))) / 2

    def describe_decay(self) -> str:
        return f"falls over {self.decay_steps:,} steps, along half a cosine, to"


ScheduleConfig = Annotated[
    Constant | TransformerPolicy | Piecewise | Exponential | Polynomial | Cosine, Field(discriminator="name")
]
