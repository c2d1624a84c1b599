"""A job at one size on one kind of cluster, and what was measured of it there."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hvbench.analysis.model.backends import Figure, Stack
from hvbench.analysis.model.payload import Gradients, Payload
from hvbench.analysis.model.sending import Sending


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that the time of a job's step depends on. None stands for what is not known."""

    hosts: int
    ranks: int
    stack: Stack
    batch: int | None = None
    """A rank's batch in one pass."""
    accumulation: int = 1
    link_bits_per_s: float | None = None
    gradient_bytes: float | None = None
    """Whole, and before any compression."""
    sending: Sending = field(default_factory=Sending)
    gradients: Gradients = field(default_factory=Gradients, compare=False, repr=False)
    """Their matrices, where a run recorded them. Their examples are those of one unit of `batch`."""
    early_share: float | None = None
    """The share of the gradients' bytes that may leave before the backward pass ends."""
    cores: float | None = None
    """The cores that a rank can use, where they set its pace."""
    is_calibrated: bool = False
    """Whether this is the cluster of a calibration, whose exchange has constants of its own."""

    @property
    def ranks_per_host(self) -> int:
        """Those of the fullest host."""
        return math.ceil(self.ranks / self.hosts)

    @property
    def global_batch(self) -> int:
        """That of all ranks in a step. An unknown batch counts as 1."""
        return self.ranks * (self.batch or 1) * self.accumulation

    @cached_property
    def payload(self) -> Payload:
        return self.gradients.payload(self.sending, self.ranks, (self.batch or 1) * self.accumulation)

    @property
    def handled_share(self) -> float:
        """The payload's size before float16, over that of the whole gradients."""
        return self.payload.handled_bytes / (self.gradients.size_bytes or 1.0)

    @property
    def exchanged_bytes(self) -> float | None:
        """The size of an allreduce with the traffic of a mean step."""
        if self.gradient_bytes is None:
            return None
        return (self.ranks > 1) * self.gradient_bytes * self.handled_share * (1 - self.payload.fp16_share / 2)


class Times(NamedTuple):
    """The times of a step that a fit can be held against. One that was not measured is NaN."""

    step_s: Figure = math.nan
    work_s: Figure = math.nan
    """The time until the last rank is ready for the exchange."""
    allreduce_s: Figure = math.nan
    """The whole exchange, with the part that the backward pass hides."""
    software_s: Figure = math.nan


@dataclass(frozen=True)
class Observation:
    setup: Setup
    times: Times
