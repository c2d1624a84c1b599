"""How long an allreduce takes: latency, copying and adding, and the wire. docs/step-model.md has the reasoning."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hvbench.analysis.model.backends import Backend, Figure, Stack
from hvbench.analysis.model.payload import Payload
from hvbench.rundir.allreduce_traffic import ring_share

# A rank that is woken for a few packets at a time spends more CPU on each byte.
_UNHINDERED_CPU_SHARE = 0.8
# A full link is not held up by what feeds it, so that is taken to need at most this share of the time.
_MOST_PARALLEL_SHARE = 0.5


@dataclass(frozen=True)
class Overlap:
    """How an exchange hides behind the backward pass. By default it does not."""

    early_share: float = 0.0
    """The share of the gradients' bytes that may leave before the backward pass ends."""
    window_s: float = 0.0
    shares_cores: bool = False
    """Whether the cores that compute also copy and add the gradients, so that this part cannot be hidden."""
    cpu_s: float = 0.0
    """How much of that copying and adding the measured compute already holds."""


@dataclass(frozen=True)
class MeasuredExchange:
    """An allreduce as it was timed, before it is split into its parts."""

    seconds: float
    ranks: int
    hosts: int
    stack: Stack
    gradient_bytes: float
    sent_bytes: float
    latency_s: float
    cpu_s: float
    """The CPU time of copying and adding. It is NaN where waiting takes CPU time too."""
    link_is_full: bool
    advertised_bytes_per_s: float = math.nan


@dataclass(frozen=True)
class Exchange:
    """The parts of one allreduce."""

    ranks: int
    hosts: int
    backend: Backend
    gradient_bytes: float = 0.0
    sent_bytes: float = 0.0
    """What the busiest host sends over its link."""
    latency_s: float = 0.0
    software_s: float = 0.0
    """The time to copy and add the gradients."""
    software_is_measured: bool = False
    payload_bytes_per_s: float = math.nan
    """The rate at which the link carries gradients. It is NaN if it is not known."""
    least_bytes_per_s: float = math.nan
    """The rate that the link was seen to reach, if it was not full. It may be no faster than that."""

    @classmethod
    def among(cls, ranks: Figure, hosts: Figure, backend: Backend, gradient_bytes: Figure) -> Self:
        """The exchange that the backend's constants give, on a link without limit."""
        return cls(
            ranks=ranks,
            hosts=hosts,
            backend=backend,
            gradient_bytes=gradient_bytes,
            sent_bytes=backend.link_share(ranks, hosts) * gradient_bytes,
            latency_s=backend.hops_s(ranks, hosts),
            software_s=backend.software_s(ranks, hosts, gradient_bytes),
        )

    @property
    def payload_share(self) -> float:
        return self.backend.payload_share

    @property
    def serial_share(self) -> float:
        return self.backend.serial_share_among(self.ranks, self.hosts)

    @property
    def wire_s(self) -> float:
        bytes_per_s: Figure = np.where(self.payload_bytes_per_s > 0, self.payload_bytes_per_s, math.inf)
        return self.sent_bytes / bytes_per_s

    @property
    def link_bits_per_s(self) -> float:
        """The rate of the link, with what headers and idle moments take of it."""
        return 8 * self.payload_bytes_per_s / self.payload_share

    @property
    def seconds(self) -> float:
        serial_s = self.serial_share * self.software_s
        return self.latency_s + serial_s + np.fmax(self.wire_s, self.software_s - serial_s)

    @property
    def assumed_software_s(self) -> float:
        """The time to copy and add the gradients, where nothing measured it."""
        return self.backend.software_s(self.ranks, self.hosts, self.gradient_bytes)

    def exposed_s(self, overlap: Overlap) -> float:
        """The part of the exchange that is left after the backward pass."""
        seconds = self.seconds
        after_the_window_s = seconds - overlap.window_s
        last_bucket_s = (1 - overlap.early_share) * seconds
        on_the_cores_s = overlap.shares_cores * (self.latency_s + self.software_s - overlap.cpu_s)
        return np.fmax(np.fmax(after_the_window_s, last_bucket_s), on_the_cores_s)

    def on_a_link_of(self, bits_per_s: Figure) -> Self:
        payload_bytes_per_s = self.payload_share * bits_per_s / 8
        return dataclasses.replace(self, payload_bytes_per_s=payload_bytes_per_s, least_bytes_per_s=math.nan)

    def compressed(self, byte_factor: Figure, software_factor: Figure) -> Self:
        return dataclasses.replace(
            self, sent_bytes=self.sent_bytes * byte_factor, software_s=self.software_s * software_factor
        )

    def carrying(self, payload: Payload, instead_of: Payload) -> Self:
        """The exchange of another payload among the same ranks, apart from its latency."""
        growth = payload.handled_bytes / instead_of.handled_bytes
        software_s = self.software_s * growth
        if growth > 1 and self.gradient_bytes:
            # Much of a small exchange does not depend on its size, so further bytes cost at most what is usual.
            software_s = self.software_s + (growth - 1) * min(self.software_s, self.assumed_software_s)
        fp16_extra = self.backend.fp16_software_factor - 1
        wire_growth = payload.wire_bytes / instead_of.wire_bytes
        return dataclasses.replace(
            self,
            gradient_bytes=self.gradient_bytes * wire_growth,
            sent_bytes=self.sent_bytes * wire_growth,
            software_s=software_s * (1 + fp16_extra * payload.fp16_share) / (1 + fp16_extra * instead_of.fp16_share),
        )

    @classmethod
    def explaining(cls, measured: MeasuredExchange) -> Self:
        """The parts that add up to a measured exchange."""
        exchange = cls(
            ranks=measured.ranks,
            hosts=measured.hosts,
            backend=Backend.of(measured.stack),
            gradient_bytes=measured.gradient_bytes,
            sent_bytes=measured.sent_bytes,
            latency_s=min(measured.latency_s, measured.seconds),
        )
        serial_share = exchange.serial_share
        rest_s = measured.seconds - exchange.latency_s
        if measured.link_is_full:
            software_is_measured = not math.isnan(measured.cpu_s)
            if software_is_measured:
                software_s = min(rest_s, _UNHINDERED_CPU_SHARE * measured.cpu_s)
            else:
                software_s = min(exchange.assumed_software_s, _most_software_s(measured, rest_s, serial_share))
            rate = measured.sent_bytes / max(rest_s - serial_share * software_s, 1e-9)
        else:
            software_is_measured = measured.ranks > 1
            software_s = rest_s
            rate = exchange.payload_share * measured.advertised_bytes_per_s
            # The link was not full, so whatever it advertises, it carries at least this.
            least_rate = measured.sent_bytes / max((1 - serial_share) * rest_s, 1e-9)
            if least_rate > rate:
                rate = least_rate
            reached_bytes_per_s = measured.sent_bytes / max(measured.seconds, 1e-9)
            exchange = dataclasses.replace(exchange, least_bytes_per_s=reached_bytes_per_s or math.nan)
        return dataclasses.replace(
            exchange, software_s=software_s, software_is_measured=software_is_measured, payload_bytes_per_s=rate
        )

    def resized(self, ranks: int, hosts: int, hop_factor: float = 1.0, backend: Backend | None = None) -> Self:
        """The exchange of the same gradients among another number of ranks and hosts, or over another backend."""
        was = self.among(self.ranks, self.hosts, self.backend, self.gradient_bytes)
        assumed = self.among(ranks, hosts, backend or self.backend, self.gradient_bytes)
        software_s = assumed.software_s
        if self.ranks > 1:
            software_s = self.software_s * ring_share(ranks) / ring_share(self.ranks)
            # A cheaper path takes a share of the measured time away. A dearer one adds a time of its own.
            cost_factor = assumed.backend.s_per_byte(hosts) / self.backend.s_per_byte(self.hosts)
            if cost_factor < 1:
                software_s *= cost_factor
            else:
                software_s += assumed.software_s * (1 - 1 / cost_factor)
        sent_bytes = assumed.sent_bytes
        is_the_same_size = ranks == self.ranks and (hosts == self.hosts or not self.backend.tree_share)
        takes_the_same_way = assumed.backend.link_share(ranks, hosts) == self.backend.link_share(ranks, self.hosts)
        if hosts > 1 and is_the_same_size and takes_the_same_way and self.sent_bytes:
            # What was measured holds for this size, whatever algorithm the library chose.
            sent_bytes = self.sent_bytes
        latency_s = self.latency_s + max(0.0, assumed.latency_s - was.latency_s) * hop_factor
        return dataclasses.replace(
            assumed,
            sent_bytes=sent_bytes,
            latency_s=latency_s if ranks > 1 else 0.0,
            software_s=software_s,
            software_is_measured=self.software_is_measured,
            payload_bytes_per_s=self.payload_bytes_per_s,
            least_bytes_per_s=self.least_bytes_per_s,
        )


def _most_software_s(measured: MeasuredExchange, rest_s: float, serial_share: float) -> float:
    """The most copying and adding that leaves a full link the time it needs at its advertised rate."""
    if not serial_share:
        return _MOST_PARALLEL_SHARE * rest_s
    least_wire_s = measured.sent_bytes / measured.advertised_bytes_per_s
    if least_wire_s < rest_s:
        return min(rest_s, (rest_s - least_wire_s) / serial_share)
    return rest_s
