"""What each part of the benchmark is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.speed.programs import Workload
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Outcome


@dataclass(frozen=True)
class Options:
    multi30k: Path | None
    mnist: Path | None
    steps: int
    seeds: int
    power_sgd_rank: int
    every_steps: int

    @property
    def digits(self) -> Workload:
        return Workload("deep-mnist", {"data.path": str(self.mnist)} if self.mnist else {})

    @property
    def transformer_base(self) -> Workload:
        text = {"data.path": str(self.multi30k)} if self.multi30k else {"data.synthetic_length": 14}
        # A peer that pads takes its time and memory from the longest sentence. Few in Multi30k are longer than this.
        return Workload("transformer-base", text | {"batch.size": 128, "data.max_length": 40})


@dataclass(frozen=True)
class Findings:
    text: str
    """The part's sections of the page, in Markdown."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By the target's wording. A target that is missing here was not measured."""


@dataclass(frozen=True)
class Part:
    name: str
    targets: tuple[str, ...]
    measure: Callable[[Store, Options], Findings]
    conditions: Callable[[Options], str]
    """In words, the options on which all of the part's measurements depend."""
    obstacle: Callable[[Options], str | None] = lambda _: None
    """Why the part cannot run here, or None."""
