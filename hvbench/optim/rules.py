"""Each rule is one class, and one line here."""

from typing import Any

from hvbench.optim.adafactor import Adafactor
from hvbench.optim.adam import Adam, AdamW, Lamb, LazyAdam, NadamW, Sam
from hvbench.optim.base import UpdateRule
from hvbench.optim.momentum import Momentum, Sgd
from hvbench.optim.muon import Muon
from hvbench.optim.schedule_free import ScheduleFreeAdamW
from hvbench.optim.shampoo import Shampoo

RULES: dict[str, type[UpdateRule[Any]]] = {
    "sgd": Sgd,
    "adam": Adam,
    "lazy_adam": LazyAdam,
    "adamw": AdamW,
    "nadamw": NadamW,
    "heavy_ball": Momentum,
    "nesterov": Momentum,
    "lamb": Lamb,
    "adafactor": Adafactor,
    "sam": Sam,
    "shampoo": Shampoo,
    "schedule_free_adamw": ScheduleFreeAdamW,
    "muon": Muon,
}
