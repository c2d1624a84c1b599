"""The `optimizer` section: one class per update rule, chosen by `name`. docs/update-rules.md has the formulas."""

import json
import keyword
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from hvbench.config.section import Fraction, Section


class Optimizer(Section):
    clip_norm: PositiveFloat | None = None
    """Shrink the global gradient to this norm when it is larger."""


class SgdConfig(Optimizer):
    name: Literal["sgd"]


class _WithMean(Optimizer):
    beta1: Fraction = 0.9
    """Decay of the gradient's mean."""


class _WithMoments(_WithMean):
    beta2: Fraction = 0.999
    """Decay of the squared gradient's mean."""
    epsilon: PositiveFloat = 1e-8
    """Added to the root of the second moment; in `adam` to the uncorrected one, as in TensorFlow."""


class _WithDecay(Optimizer):
    weight_decay: NonNegativeFloat = 0.0
    """Applied to every weight."""


class DecayedMoments(_WithMoments, _WithDecay):
    pass


class AdamConfig(_WithMoments):
    name: Literal["adam"]


class LazyAdamConfig(_WithMoments):
    name: Literal["lazy_adam"]


class AdamWConfig(DecayedMoments):
    name: Literal["adamw"]


class NadamWConfig(DecayedMoments):
    name: Literal["nadamw"]


class HeavyBallConfig(_WithMean, _WithDecay):
    name: Literal["heavy_ball"]


class NesterovConfig(_WithMean, _WithDecay):
    name: Literal["nesterov"]


class LambConfig(DecayedMoments):
    name: Literal["lamb"]


class AdafactorConfig(_WithMean, _WithDecay):
    name: Literal["adafactor"]
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Decay of the squared gradient's means."""


class SamConfig(DecayedMoments):
    name: Literal["sam"]
    rho: PositiveFloat = 0.05
    """How far uphill the second gradient is taken."""


class ShampooConfig(DecayedMoments):
    name: Literal["shampoo"]
    block_size: Annotated[int, Field(ge=2, le=8192)] = 1024
    """The longest side of a block. A step's cost rises with it, and that of the roots with its square."""
    root_every_steps: PositiveInt = 20
    """Steps between computations of the roots."""
    graft_steps: NonNegativeInt = 100
    """Steps of RMSProp alone, while the first statistics are gathered."""
    damping: PositiveFloat = 1e-6
    """Added to each eigenvalue, as a share of the largest."""


class ScheduleFreeAdamWConfig(DecayedMoments):
    name: Literal["schedule_free_adamw"]
    averaging_power: Annotated[float, Field(ge=0, le=4)] = 0.75
    """Step t has a weight of t to this power in the average."""


class MuonConfig(DecayedMoments):
    name: Literal["muon"]
    nesterov: bool = True
    """Orthogonalise the look-ahead momentum."""
    adamw_rate_factor: PositiveFloat = 1.0
    """Vectors and embeddings take AdamW's step, at the rate times this."""


def _typed(value: object) -> object:
    """Reads text as JSON where it can, since --set gives text and no schema knows a submission's types."""
    if not isinstance(value, str) or value.startswith("{"):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _python_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name[0] == "_":
        raise ValueError("a hyperparameter needs a Python name that does not begin with _")
    return name


class SubmissionConfig(Optimizer):
    name: Literal["submission"]
    file: str
    """A Python file with AlgoPerf's functions, its folder, or the name of a shipped one. It replaces `schedule`."""
    hyperparameters: dict[Annotated[str, AfterValidator(_python_name)], Annotated[Any, BeforeValidator(_typed)]] = {}
    """Its hyperparameters, each as `optimizer.hyperparameters.NAME`."""
    step_hint: PositiveInt | None = None
    """The steps that it should plan for; unset is the `steps` of the preset or file."""


OptimizerConfig = Annotated[
    SgdConfig
    | AdamConfig
    | LazyAdamConfig
    | AdamWConfig
    | NadamWConfig
    | HeavyBallConfig
    | NesterovConfig
    | LambConfig
    | AdafactorConfig
    | SamConfig
    | ShampooConfig
    | ScheduleFreeAdamWConfig
    | MuonConfig
    | SubmissionConfig,
    Field(discriminator="name"),
]
