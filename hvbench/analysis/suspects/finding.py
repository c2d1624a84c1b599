"""What a suspect reports, and the words that suspects share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence

# A cause that takes this share of the time makes a run 18% slower.
SIGNIFICANT_SHARE = 0.15
_MAX_LISTED = 8


@dataclass(frozen=True)
class Finding:
    cause: str
    cost_s: float
    """For each step."""
    evidence: str
    advice: str
    ranks: list[int] = field(default_factory=list)
    is_inherent: bool = False
    """It comes with the job's size, and gives way to any fault that matters."""
    ordinary_s: float = 0.0
    """The part of `cost_s` that a healthy job has too. It is reported, and does not make this the bottleneck."""

    @property
    def avoidable_s(self) -> float:
        return self.cost_s - self.ordinary_s


def listed(names: Iterable[object]) -> str:
    unique = list(dict.fromkeys(map(str, names)))
    more = f" and {len(unique) - _MAX_LISTED} more" if len(unique) > _MAX_LISTED else ""
    return ", ".join(unique[:_MAX_LISTED]) + more


def ranks_text(evidence: Evidence, ranks: list[int]) -> str:
    if len(ranks) == len(evidence.launch.ranks) > 1:
        return "every rank"
    return f"rank{'s' * (len(ranks) > 1)} {listed(ranks)} on {listed(map(evidence.host_of, ranks))}"


def per_step(evidence: Evidence, seconds: float) -> str:
    return f"{units.duration(seconds)} of a {units.duration(evidence.mean_step_s)} step"


def where(flags: np.ndarray) -> list[int]:
    return np.flatnonzero(flags).tolist()
