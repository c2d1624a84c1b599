"""Changes to the link, and to how the gradients travel over it."""

import dataclasses
import math
from dataclasses import dataclass

from hvbench.analysis.evidence.link_state import copying_s, send_rates
from hvbench.analysis.model.backends import Backend
from hvbench.analysis.model.calibration import calibrated_stack, measured_exchange
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange import Exchange, Overlap
from hvbench.analysis.model.payload import Payload
from hvbench.analysis.model.terms import ASSUMED_DOUBT, MODELLED_DOUBT, Lean, Terms
from hvbench.rundir.manifest import Transport
from hvbench.rundir.netbench_result import NetbenchResult

USUAL_LATENCY_S = 0.005


@dataclass(frozen=True)
class SetLink(Change):
    """Each host has a link of this rate."""

    bits_per_s: float

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(
            terms,
            exchange=terms.exchange.on_a_link_of(self.bits_per_s),
            software_doubt=max(terms.software_doubt, MODELLED_DOUBT),
        )


@dataclass(frozen=True)
class FasterLink(SetLink):
    """Each host has a link of at least this rate. A part of the run that had a faster one keeps it."""

    def apply(self, terms: Terms) -> Terms:
        if terms.exchange.link_bits_per_s >= self.bits_per_s:
            return terms
        return super().apply(terms)


@dataclass(frozen=True)
class FasterInterface(FasterLink):
    """The gradients take another interface, which at worst carries a third of what it advertises."""

    name: str

    def apply(self, terms: Terms) -> Terms:
        if terms.lean is Lean.WORST:
            return FasterLink(self.bits_per_s / ASSUMED_DOUBT).apply(terms)
        return super().apply(terms)


@dataclass(frozen=True)
class StopOtherTraffic(Change):
    """Other programs no longer send over the job's link."""

    def apply(self, terms: Terms) -> Terms:
        job_rate, foreign_rate = send_rates(terms.evidence)
        if not (job_rate > 0 and foreign_rate > 0):
            return terms
        # Steady traffic took its rate from the job. Traffic that fills the link took less while the job was sending.
        sending_share = terms.evidence.sending_s / terms.evidence.step_s.mean
        least_freed = max(0.0, foreign_rate - (1 - sending_share) * job_rate)
        freed = terms.lean.choose(best=foreign_rate, likely=(foreign_rate + least_freed) / 2, worst=least_freed)
        return FasterLink(terms.exchange.link_bits_per_s * (1 + freed / job_rate)).apply(terms)


@dataclass(frozen=True)
class ScaleGradients(Change):
    """The gradients are `factor` times as large, and take as long to compute as they did."""

    needs_dense_gradients = True
    factor: float

    def apply(self, terms: Terms) -> Terms:
        exchange = terms.exchange.compressed(self.factor, self.factor)
        exchange = dataclasses.replace(exchange, gradient_bytes=exchange.gradient_bytes * self.factor)
        return dataclasses.replace(terms, exchange=exchange, software_doubt=max(terms.software_doubt, MODELLED_DOUBT))


@dataclass(frozen=True)
class WaitFree(Change):
    """Gradients that were exchanged after the backward pass leave during it."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(terms, overlap=terms.assumed_overlap())


@dataclass(frozen=True)
class ExchangeOncePerStep(Change):
    """A step that exchanged the gradients after each of its passes does so only after the last."""

    exchanges: int

    def apply(self, terms: Terms) -> Terms:
        exchange = dataclasses.replace(
            terms.exchange,
            gradient_bytes=terms.exchange.gradient_bytes / self.exchanges,
            sent_bytes=terms.exchange.sent_bytes / self.exchanges,
            software_s=terms.exchange.software_s / self.exchanges,
        )
        return dataclasses.replace(
            terms,
            exchange=exchange,
            overlap=dataclasses.replace(terms.overlap, window_s=terms.overlap.window_s / self.exchanges),
            unmodelled_exchange_s=terms.unmodelled_exchange_s / self.exchanges,
            software_doubt=max(terms.software_doubt, MODELLED_DOUBT),
        )


@dataclass(frozen=True)
class JoinCollectives(Change):
    """The loop's many small collectives become one. At worst, half of their time remains."""

    count: float
    seconds: float

    def apply(self, terms: Terms) -> Terms:
        saved_s = self.seconds * (1 - 1 / self.count) * (1 - terms.lean.share_left)
        return dataclasses.replace(terms, unmodelled_exchange_s=terms.unmodelled_exchange_s - saved_s)


@dataclass(frozen=True)
class NoExchange(Change):
    """The exchange takes no time, neither after the backward pass nor from the cores during it."""

    def apply(self, terms: Terms) -> Terms:
        return dataclasses.replace(
            terms,
            work_s=(terms.work_s - terms.overlap.cpu_s).clip(min=0),
            exchange=dataclasses.replace(terms.exchange, sent_bytes=0.0, latency_s=0.0, software_s=0.0),
            overlap=Overlap(),
            unmodelled_exchange_s=0.0,
        )


@dataclass(frozen=True)
class OrdinaryExchange(Change):
    """An exchange that a setting slows down takes only the usual latency, and the time to copy and add."""

    def apply(self, terms: Terms) -> Terms:
        exchange = terms.exchange
        software_s = copying_s(terms.evidence)
        doubt = MODELLED_DOUBT
        if math.isnan(software_s):
            software_s = exchange.assumed_software_s
            doubt = ASSUMED_DOUBT
        software_s = min(exchange.software_s, software_s * terms.lean.stretch(doubt))
        latency_s = min(exchange.latency_s, USUAL_LATENCY_S)
        return dataclasses.replace(
            terms,
            exchange=dataclasses.replace(exchange, latency_s=latency_s, software_s=software_s),
            unmodelled_exchange_s=0.0,
            software_doubt=1.0,
        )


@dataclass(frozen=True)
class ShorterCycle(OrdinaryExchange):
    """Horovod looks for work every few milliseconds, and not every `cycle_ms`."""

    cycle_ms: float


@dataclass(frozen=True)
class FuseTensors(OrdinaryExchange):
    """Horovod sends small tensors together."""


@dataclass(frozen=True)
class UseNccl(OrdinaryExchange):
    """The GPUs exchange their gradients directly, and not through the CPUs."""


@dataclass(frozen=True)
class SetTransport(Change):
    """The gradients cross between hosts over TCP, or by RDMA."""

    transport: Transport

    def apply(self, terms: Terms) -> Terms:
        if self.transport == terms.stack.transport:
            return terms
        stack = dataclasses.replace(terms.stack, transport=self.transport)
        exchange = terms.exchange.resized(terms.exchange.ranks, terms.exchange.hosts, backend=Backend.of(stack))
        if exchange.backend == terms.exchange.backend:
            return dataclasses.replace(terms, stack=stack)
        return dataclasses.replace(terms, stack=stack, exchange=exchange, software_doubt=ASSUMED_DOUBT)


@dataclass(frozen=True)
class Calibrate(Change):
    """The exchange is the one that a benchmark measured. `Resize` must follow, to say among how many ranks."""

    result: NetbenchResult
    payload: Payload | None = None
    """What the job is to send, if that is of another size than what the run sent."""

    def apply(self, terms: Terms) -> Terms:
        stack = calibrated_stack(self.result, terms.stack)
        # A benchmark times one allreduce.
        payload = dataclasses.replace(self.payload or terms.timed_payload, collectives=1.0)
        size_bytes = terms.exchange.gradient_bytes * payload.wire_bytes / terms.timed_payload.wire_bytes
        exchange = Exchange.explaining(measured_exchange(self.result, stack, size_bytes))
        doubt = MODELLED_DOUBT if exchange.software_is_measured else ASSUMED_DOUBT
        stack = stack.summing_like(terms.stack)
        exchange = exchange.resized(exchange.ranks, exchange.hosts, backend=Backend.of(stack))
        return dataclasses.replace(
            terms,
            stack=stack,
            exchange=exchange,
            timed_payload=payload,
            unmodelled_exchange_s=0.0,
            software_doubt=doubt,
        )
