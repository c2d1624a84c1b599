"""What a cause reports, before and after the step model has priced it."""

from dataclasses import dataclass, field

from hvbench.analysis.evidence.link_fault import LinkReason
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.step_model import Range
from hvbench.rundir.manifest import Location

# A cause that takes this share of the time makes a run 18% slower.
SIGNIFICANT_SHARE = 0.15


@dataclass(frozen=True, kw_only=True)
class Suspicion:
    """A cause that the evidence shows. It says what would be different without the cause, and no cost of its own."""

    cause: str
    """The cause's name in report.json."""
    facts: object
    """A frozen dataclass with the figures that show the cause. The wording is chosen by its type."""
    removal: Change | None
    """The change that takes the cause away, whose gain is the cause's cost. None if the cost cannot be measured."""
    remedies: tuple[Change, ...]
    """What the user could do. `removal` is one of them if the cause can be mended outright."""
    ranks: list[int] = field(default_factory=list)
    """The ranks at fault."""
    reason: LinkReason | None = None
    hosts: list[str] = field(default_factory=list)
    """The hosts whose link is at fault."""
    location: Location | None = None
    """The user's line at which the time goes."""
    is_inherent: bool = False
    """Whether the cause comes with the job's size, and so gives way to any fault that matters."""
    ordinary_s: float = 0.0
    """The part of each step's cost that a healthy job has too. It does not count towards being the bottleneck."""


@dataclass(frozen=True)
class Remedy:
    change: Change
    speedup: Range | None
    """None if the run holds too little for the model to price the change."""
    mends_the_cause: bool
    """Whether the change is the removal of the cause itself, and not a way to live with it."""


@dataclass(frozen=True)
class SlowStretch:
    """Consecutive steps that were slower than the rest of the run."""

    first_step: int
    last_step: int
    started_s: float
    ended_s: float
    duration_s: float
    step_s: float
    normal_step_s: float


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A cause with its cost in the whole run, and its remedies."""

    cause: str
    facts: object
    step_s: float
    """The mean of the steps that the facts describe. It is NaN if no step was timed."""
    ranks: list[int] = field(default_factory=list)
    """The ranks at fault. It is empty if all ranks are alike."""
    reason: LinkReason | None = None
    """What is wrong with the link. None for other causes, and where the run does not tell."""
    hosts: list[str] = field(default_factory=list)
    """The hosts whose link is at fault. It is empty if all links are alike."""
    location: Location | None = None
    share: float | None = None
    """The cause's share of the time spent on steps, between them and on saving."""
    cost_s: float | None = None
    stretch: SlowStretch | None = None
    """The part of the run that the facts describe, if the cause cost most in a slow stretch."""
    remedies: list[Remedy] = field(default_factory=list)
    """The remedies, with the largest predicted gain first."""
