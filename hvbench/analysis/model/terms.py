"""The terms that make up the time of a step, in one steady stretch of a run.

step = the slowest rank's input, user code, collections, compiling and work + the exchange that is not hidden
"""

import dataclasses
import enum
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.measures.uncertainty import estimate, margin
from hvbench.analysis.model.backends import Stack
from hvbench.analysis.model.exchange import Exchange, Overlap
from hvbench.analysis.model.last_rank import accumulated_s, last_rank_s
from hvbench.analysis.model.payload import Gradients, Payload
from hvbench.analysis.model.sending import Sending

# One run cannot show how much the next will differ from it.
LEAST_DRIFT = 0.1
# The factors by which a range moves a figure either way, by how the figure is known.
ASSUMED_DOUBT = 3.0
MODELLED_DOUBT = 1.5
UNSURE_LINK_DOUBT = 1.3
LINK_DOUBT = 1.06
# A payload that is this many times as large or as small as the timed one is far from it.
FAR_FACTOR = 2.0
# The share of the gradients' bytes that can leave before the backward pass ends, where no run showed it.
ASSUMED_EARLY_SHARE = 0.8
# The end of a pass in which gradients can leave, where no exchange measured it.
ASSUMED_WINDOW_SHARE = 0.4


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


def assumed_window_s(evidence: Evidence) -> float:
    """The end of a step's last pass in which gradients could leave, for a run in which none did."""
    return ASSUMED_WINDOW_SHARE * evidence.compute_s.mean / passes_of(evidence)


def passes_of(evidence: Evidence) -> int:
    return evidence.launch.stored_count("batch.accumulation") or 1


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
    gradients: Gradients
    sending: Sending
    exchange: Exchange
    """That of `timed_payload`. A step's own payload follows from `sending`, `ranks` and `passes`."""
    timed_payload: Payload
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
    def payload(self) -> Payload:
        """What a step sends."""
        launch = self.evidence.launch
        if (self.sending, self.ranks, self.passes) == (Sending.of(launch), len(launch.ranks), 1):
            return self._measured_payload
        payload = self.gradients.payload(self.sending, self.ranks, self.passes * passes_of(self.evidence))
        if payload.size_is_assumed and not self._measured_payload.size_is_assumed:
            return dataclasses.replace(payload, summed_bytes=payload.summed_bytes * self.lean.stretch(ASSUMED_DOUBT))
        return payload

    @cached_property
    def _measured_payload(self) -> Payload:
        launch = self.evidence.launch
        return self.gradients.recorded_payload(Sending.of(launch), max(1, len(launch.ranks)), passes_of(self.evidence))

    @property
    def payload_growth(self) -> float:
        return self.payload.handled_bytes / self.timed_payload.handled_bytes

    @cached_property
    def slowest_rank_s(self) -> float:
        """The mean time until the last rank is ready for the exchange."""
        means_s = self.busy_s.mean(axis=0)
        last_s = max(float(self.busy_s.max(axis=1).mean()) - self.skew_s, float(means_s.min()))
        steady_s = min(last_s, float(means_s.max()))
        chance_s = last_s - steady_s + self.later_s
        seconds = last_rank_s(steady_s, chance_s, self.once_s, self.passes)
        if self.ranks == 1 or not self.payload.may_overlap:
            seconds -= self.overlap.cpu_s
        seconds += self._added_arithmetic_s(seconds)
        if self.lean is Lean.LIKELY:
            return seconds * self.core_factor
        return seconds * self.core_factor * self.lean.stretch(1 + self.drift)

    def _added_arithmetic_s(self, work_s: float) -> float:
        """What the payload's arithmetic takes more than the measured one's. A saving is at most half of the work."""
        added_s = self.payload.arithmetic_s - self._measured_payload.arithmetic_s
        # The update is taken not to grow with the batch, but the product of factors in it does.
        added_s += self.gradients.own_products_s((self.passes - 1) * passes_of(self.evidence))
        if added_s > 0:
            return added_s * self.lean.stretch(ASSUMED_DOUBT)
        return max(-work_s / 2, added_s / self.lean.stretch(ASSUMED_DOUBT))

    @property
    def exchange_s(self) -> float:
        """The part of the exchange that a step waits for."""
        exchange = self.exchange.carrying(self.payload, instead_of=self.timed_payload)
        bytes_per_s = exchange.payload_bytes_per_s
        link_doubt = self.link_doubt
        if self.payload_growth > FAR_FACTOR:
            link_doubt = max(link_doubt, UNSURE_LINK_DOUBT)
            if self.lean is Lean.WORST and exchange.least_bytes_per_s > 0:
                bytes_per_s = exchange.least_bytes_per_s
        exchange = dataclasses.replace(
            exchange,
            latency_s=self._latency_s(),
            software_s=exchange.software_s * self.core_factor * self.lean.stretch(self._software_doubt()),
            payload_bytes_per_s=bytes_per_s / self.lean.stretch(link_doubt),
        )
        if self.timed_payload.may_overlap and not self.payload.may_overlap:
            return max(0.0, exchange.seconds)
        return max(0.0, exchange.exposed_s(self._payload_overlap()) + self.unmodelled_exchange_s)

    def _software_doubt(self) -> float:
        is_near = 1 / FAR_FACTOR <= self.payload_growth <= FAR_FACTOR
        if self.payload.is_fp16 != self.timed_payload.is_fp16 or not is_near:
            return ASSUMED_DOUBT
        return self.software_doubt if self.payload_growth == 1 else max(self.software_doubt, MODELLED_DOUBT)

    def _latency_s(self) -> float:
        by_collectives = self.payload.collectives / self.timed_payload.collectives
        fault = self.evidence.link_fault
        if fault is None or fault.is_full or self.payload_growth == 1:
            return self.exchange.latency_s * by_collectives
        # The waits for lost packets and round trips come with each collective or with the bytes. No run tells which.
        least, most = sorted((by_collectives, self.payload_growth))
        return self.exchange.latency_s * self.lean.choose(best=least, likely=math.sqrt(least * most), worst=most)

    def _payload_overlap(self) -> Overlap:
        if not self.payload.may_overlap:
            return Overlap()
        if self._measured_payload.may_overlap or self.evidence.launch.config.get("exchange.mode") != "wait_free":
            return self.overlap
        return self.assumed_overlap()

    def assumed_overlap(self) -> Overlap:
        """That of a wait-free exchange, for a run that had none."""
        window_s = assumed_window_s(self.evidence) * self.lean.choose(best=1.5, likely=1.0, worst=0.0)
        return Overlap(ASSUMED_EARLY_SHARE, window_s, shares_cores=self.device == "cpu")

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
        work_s = self.accumulated_s(float(alone_s[evidence.typical_ranks].mean())) - self.overlap.cpu_s
        work_s += self.gradients.own_products_s((self.passes - 1) * passes_of(evidence))
        return max(work_s / 2, work_s - self._measured_payload.arithmetic_s + self.gradients.shared_update_s)

    def accumulated_s(self, measured_s: float) -> float:
        """The time of a step's passes, given that of the measured step's."""
        return accumulated_s(measured_s, self.once_s, self.passes)
