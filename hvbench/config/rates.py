"""The learning rate of an update rule that was chosen without one. docs/update-rules.md lists the rates."""

import math
from dataclasses import dataclass

from hvbench.config.models import TransformerConfig
from hvbench.config.optimizers import HeavyBallConfig, NesterovConfig
from hvbench.config.run import RunConfig


@dataclass(frozen=True)
class _Peaks:
    usual: float
    transformer: float
    """The peak for a Transformer with a width of 512."""
    follows_gradient_size: bool = False
    """The rule's steps grow with the gradient, whose size differs widely between models."""


_ADAM = _Peaks(usual=1e-3, transformer=1e-3)
_MOMENTUM = _Peaks(usual=0.02, transformer=0.05, follows_gradient_size=True)
_PEAKS = {
    "sgd": _Peaks(usual=0.1, transformer=0.25, follows_gradient_size=True),
    "heavy_ball": _MOMENTUM,
    "nesterov": _MOMENTUM,
    "adam": _ADAM,
    "lazy_adam": _ADAM,
    "adamw": _ADAM,
    "nadamw": _ADAM,
    "sam": _ADAM,
    "adafactor": _ADAM,
    "lamb": _Peaks(usual=0.01, transformer=5e-3),
    "shampoo": _Peaks(usual=3e-4, transformer=2e-4),
    "schedule_free_adamw": _Peaks(usual=2.5e-3, transformer=2.5e-3),
    "muon": _Peaks(usual=0.02, transformer=0.01),
}
# Deep MNIST's large first weights give it large gradients, and networks without convolutions have small ones.
_GRADIENT_SIZE_FACTORS = {"deep_mnist": 0.25, "mnist_mlp": 2.5, "fully_connected": 2.5, "dlrm": 2.5}
_TABLE_WIDTH = 512
_NARROWEST_WIDTH = 128
_TABLE_MOMENTUM = 0.9
_STEP_ALIKE = ({"adam", "lazy_adam", "adamw", "nadamw", "sam"}, {"heavy_ball", "nesterov"})


def has_suitable_rate(rule: object) -> bool:
    """Whether hvbench knows a rate for the rule. It knows none for a submission, which sets its own."""
    return isinstance(rule, str) and rule in _PEAKS


def step_alike(rule: str, other_rule: str) -> bool:
    """Whether two rules take steps of the same size, so that a rate tuned for one suits the other."""
    return any(rule in family and other_rule in family for family in _STEP_ALIKE)


def suitable_rate(config: RunConfig) -> float:
    """The `schedule.learning_rate` at which this config's schedule peaks at a rate that suits its rule and model."""
    rule = config.optimizer
    peaks = _PEAKS[rule.name]
    peak = peaks.usual
    if isinstance(config.model, TransformerConfig):
        # As in the Transformer's own schedule, a wider model takes smaller steps.
        width = max(config.model.d_model, _NARROWEST_WIDTH)
        peak = peaks.transformer * math.sqrt(_TABLE_WIDTH / width)
    if peaks.follows_gradient_size:
        peak *= _GRADIENT_SIZE_FACTORS.get(config.model.name, 1.0)
    if isinstance(rule, HeavyBallConfig | NesterovConfig):
        # Their momentum is a sum and not a mean, so it lengthens a step by 1 / (1 - beta1).
        peak *= (1 - rule.beta1) / (1 - _TABLE_MOMENTUM)
    return float(f"{config.schedule.learning_rate_for(peak):.3g}")
