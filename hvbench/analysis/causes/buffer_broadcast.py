"""DDP sending a model's buffers to all ranks before each forward pass."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.terms import Terms


@dataclass(frozen=True)
class BufferBroadcast:
    seconds: float
    exposed_s: float
    """The whole wait of which it is a part."""


@dataclass(frozen=True)
class KeepBuffers(Change):
    """Each rank keeps its own buffers. At worst, half of the time remains."""

    seconds: float

    def apply(self, terms: Terms) -> Terms:
        saved_s = self.seconds * (1 - terms.lean.share_left)
        return dataclasses.replace(terms, unmodelled_exchange_s=terms.unmodelled_exchange_s - saved_s)


def buffer_broadcast(evidence: Evidence) -> Suspicion | None:
    """A broadcast that takes most of the time for which all ranks wait."""
    timed = evidence.measured.timed
    waits_s = np.nan_to_num(timed.matrix("buffer_wait_s"))[np.isin(timed.chief["step"], evidence.step)]
    exposed_s = evidence.exchange_s.mean
    # On all ranks but the last, it also holds the wait for that rank.
    seconds = min(float(waits_s.min(axis=1).mean()), exposed_s)
    if not seconds >= exposed_s / 2 or evidence.link_fault:
        return None
    removal = KeepBuffers(seconds)
    return Suspicion(
        cause="communication",
        facts=BufferBroadcast(seconds, exposed_s),
        location=dearest_line(evidence, "wait"),
        removal=removal,
        remedies=(removal,),
    )
