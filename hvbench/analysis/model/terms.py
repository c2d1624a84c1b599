"""The terms that make up the time of a step, in one steady stretch of a run.

step = the slowest rank's input, user code, collections, compiling and work + the exchange that is not hidden
"""

import dataclasses
import enum
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.measures.uncertainty import estimate, margin
from hvbench.analysis.model.backends import Stack
from hvbench.analysis.model.exchange import Exchange, Overlap
from hvbench.analysis.model.last_rank import accumulated_s, last_rank_s

# One run cannot show how much the next will differ from it.
LEAST_DRIFT = 0.1
# The factors by which a range moves a figure either way, by how the figure is known.
ASSUMED_DOUBT = 3.0
MODELLED_DOUBT = 1.5
UNSURE_LINK_DOUBT = 1.3
LINK_DOUBT = 1.06


class Lean(enum.IntEnum):
    """Which way every uncertain figure is taken. The two ends give a prediction its range."""

    BEST = -1
    LIKELY = 0
    WORST = 1

    def choose(self, *, best: float, likely: float, worst: float) -> float:
        return {Lean.BEST: best, Lean.LIKELY: likely, Lean.WORST: worst}[self]

    @property
    def share_left(self) -> float:
        """The share of a cause's time that remains when the user mends it."""
        return self.choose(best=0.0, likely=0.0, worst=0.5)

    def stretch(self, doubt: float) -> float:
        """The factor on a time that is uncertain by the factor `doubt`."""
        return doubt**self.value


@dataclass(frozen=True, eq=False)
class Terms:
    """A step as it was measured, or as it would be after some changes."""

    evidence: Evidence
    """What the terms were fitted to."""
    lean: Lean
    ranks: int
    hosts: int

    # A row for each step and a column for each measured rank.
    input_s: np.ndarray
    user_code_s: np.ndarray
    gc_s: np.ndarray
    compile_s: np.ndarray
    work_s: np.ndarray

    stack: Stack
    exchange: Exchange
    overlap: Overlap
    saving_s: float
    between_steps_s: float
    skew_s: float = 0.0
    """What the ranks' times overstate the step by, because their steps do not begin at the same moment."""
    unmodelled_exchange_s: float = 0.0
    """What the model of overlap misses in the measured run, such as the pauses between buckets."""
    once_s: float = 0.0
    """The work that a step does once however many passes it has, such as the update."""
    passes: float = 1.0
    """A rank's examples in a step, over those that it had in the measured run."""
    later_s: float = 0.0
    """How much later the last rank finishes a pass because there are more ranks."""
    core_factor: float = 1.0
    """How many times as long a rank's work takes because it has fewer or more cores."""
    software_doubt: float = MODELLED_DOUBT
    link_doubt: float = LINK_DOUBT

    @property
    def device(self) -> str:
        return "gpu" if self.evidence.on_gpus else "cpu"

    @cached_property
    def beside_work_s(self) -> np.ndarray:
        """Each rank's time in each step that is neither its work nor a wait for the others."""
        return self.input_s + self.user_code_s + self.gc_s + self.compile_s

    @cached_property
    def busy_s(self) -> np.ndarray:
        """Each rank's time in each step before it waits for the others."""
        return self.beside_work_s + self.work_s

    @cached_property
    def drift(self) -> float:
        """The share by which another run's work may differ. A wait that a change took away no longer widens it."""
        last_s = self.busy_s.max(axis=1)
        if not last_s.mean() > 0:
            return LEAST_DRIFT
        return max(LEAST_DRIFT, float(np.nan_to_num(margin(estimate(last_s)))))

    @cached_property
    def slowest_rank_s(self) -> float:
        """The mean time until the last rank is ready for the exchange."""
        means_s = self.busy_s.mean(axis=0)
        last_s = max(float(self.busy_s.max(axis=1).mean()) - self.skew_s, float(means_s.min()))
        steady_s = min(last_s, float(means_s.max()))
        chance_s = last_s - steady_s + self.later_s
        seconds = last_rank_s(steady_s, chance_s, self.once_s, self.passes)
        if self.ranks == 1:
            seconds -= self.overlap.cpu_s
        if self.lean is Lean.LIKELY:
            return seconds * self.core_factor
        return seconds * self.core_factor * self.lean.stretch(1 + self.drift)

    @property
    def exchange_s(self) -> float:
        """The part of the exchange that a step waits for."""
        exchange = dataclasses.replace(
            self.exchange,
            software_s=self.exchange.software_s * self.core_factor * self.lean.stretch(self.software_doubt),
            payload_bytes_per_s=self.exchange.payload_bytes_per_s / self.lean.stretch(self.link_doubt),
        )
        return max(0.0, exchange.exposed_s(self.overlap) + self.unmodelled_exchange_s)

    @property
    def pause_s(self) -> float:
        """A step's share of the saves, and of the time between steps."""
        return self.saving_s + self.between_steps_s

    @property
    def one_rank_s(self) -> float:
        """The step of a typical rank alone, with the cores that it has now all to itself."""
        evidence = self.evidence
        unhindered_s = evidence.work_s.means * (1 - evidence.lost_shares)
        alone_s = np.minimum(unhindered_s, self.work_s.mean(axis=0)) + self.beside_work_s.mean(axis=0)
        return self.accumulated_s(float(alone_s[evidence.typical_ranks].mean())) - self.overlap.cpu_s

    def accumulated_s(self, measured_s: float) -> float:
        """The time of a step's passes, given that of the measured step's."""
        return accumulated_s(measured_s, self.once_s, self.passes)
