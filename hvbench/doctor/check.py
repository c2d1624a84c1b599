"""One line of `doctor`'s output."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str
    """What was found and, unless the outcome is ok, how to fix it."""
