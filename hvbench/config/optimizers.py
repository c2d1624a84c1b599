"""The `optimizer` section: one class per update rule, chosen by `name`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from hvbench.config.section import Fraction, Section


class Optimizer(Section):
    clip_norm: PositiveFloat | None = None
    """Shrink the global gradient to this norm when it is larger."""


class SgdConfig(Optimizer):
    name: Literal["sgd"]


class AdamConfig(Optimizer):
    name: Literal["adam"]
    beta1: Fraction = 0.9
    """Decay of the gradient's mean."""
    beta2: Fraction = 0.999
    """Decay of the squared gradient's mean."""
    epsilon: PositiveFloat = 1e-8
    """Added to the root of the uncorrected second moment, as in TensorFlow."""


OptimizerConfig = Annotated[SgdConfig | AdamConfig, Field(discriminator="name")]
