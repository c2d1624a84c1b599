"""How long an allreduce takes: latency, copying and adding, and the wire. docs/predict.md has the reasoning."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hvbench.analysis.evidence.link_state import ASSUMED_BYTES_PER_S, CPU_SHARE_WHEN_FULL
from hvbench.rundir.allreduce_traffic import ring_share
from hvbench.rundir.netbench_result import NetbenchResult

# TCP's payload in an Ethernet frame of the usual size.
_GOODPUT = 1448 / 1538
# Open MPI does not keep both directions of a link busy all the time. Measured with two ranks.
_MPI_LINK_USE = 0.7
# Filling and emptying Horovod's fusion buffer. The rest of the copying and adding overlaps the wire.
_SERIAL_SHARE = 0.4
# A rank that is woken for a few packets at a time spends more CPU on each byte.
_UNHINDERED_CPU_SHARE = 0.8
_HOP_S = 1e-4


def payload_share(collectives: str | None) -> float:
    """The share of a full link's rate that carries gradients."""
    if collectives == "mpi":
        return _GOODPUT * _MPI_LINK_USE
    return _GOODPUT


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
    device: str
    collectives: str | None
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
    gradient_bytes: float = 0.0
    sent_bytes: float = 0.0
    """What the busiest host sends over its link."""
    latency_s: float = 0.0
    software_s: float = 0.0
    """The time to copy and add the gradients."""
    software_is_measured: bool = False
    payload_bytes_per_s: float = math.nan
    """The rate at which the link carries gradients. It is NaN if it is not known."""
    payload_share: float = _GOODPUT

    @property
    def wire_s(self) -> float:
        if self.sent_bytes and self.payload_bytes_per_s > 0:
            return self.sent_bytes / self.payload_bytes_per_s
        return 0.0

    @property
    def link_bits_per_s(self) -> float:
        """The rate of the link, with what headers and idle moments take of it."""
        return 8 * self.payload_bytes_per_s / self.payload_share

    @property
    def seconds(self) -> float:
        serial_s = _SERIAL_SHARE * self.software_s
        return self.latency_s + serial_s + max(self.wire_s, self.software_s - serial_s)

    def exposed_s(self, overlap: Overlap) -> float:
        """The part of the exchange that is left after the backward pass."""
        if not overlap.early_share:
            return self.seconds
        after_the_window_s = self.seconds - overlap.window_s
        last_bucket_s = (1 - overlap.early_share) * self.seconds
        on_the_cores_s = 0.0
        if overlap.shares_cores:
            on_the_cores_s = self.latency_s + self.software_s - overlap.cpu_s
        return max(after_the_window_s, last_bucket_s, on_the_cores_s)

    def assumed_software_s(self, device: str) -> float:
        """The time to copy and add the gradients, where nothing measured it."""
        return ring_share(self.ranks) * self.gradient_bytes / ASSUMED_BYTES_PER_S[device]

    @classmethod
    def explaining(cls, measured: MeasuredExchange) -> Self:
        """The parts that add up to a measured exchange."""
        exchange = cls(
            ranks=measured.ranks,
            gradient_bytes=measured.gradient_bytes,
            sent_bytes=measured.sent_bytes,
            latency_s=min(measured.latency_s, measured.seconds),
            payload_share=payload_share(measured.collectives),
        )
        rest_s = measured.seconds - exchange.latency_s
        if measured.link_is_full:
            software_is_measured = not math.isnan(measured.cpu_s)
            if software_is_measured:
                software_s = min(rest_s, _UNHINDERED_CPU_SHARE * measured.cpu_s)
            else:
                software_s = min(exchange.assumed_software_s(measured.device), _most_software_s(measured, rest_s))
            rate = measured.sent_bytes / max(rest_s - _SERIAL_SHARE * software_s, 1e-9)
        else:
            software_is_measured = measured.ranks > 1
            software_s = rest_s
            rate = exchange.payload_share * measured.advertised_bytes_per_s
            # The link was not full, so whatever it advertises, it carries at least this.
            least_rate = measured.sent_bytes / max((1 - _SERIAL_SHARE) * rest_s, 1e-9)
            if least_rate > rate:
                rate = least_rate
        return dataclasses.replace(
            exchange, software_s=software_s, software_is_measured=software_is_measured, payload_bytes_per_s=rate
        )

    @classmethod
    def of_netbench(cls, result: NetbenchResult, gradient_bytes: float) -> Self:
        """The exchange of this many bytes on the cluster that `netbench` measured."""
        sizes = [size.bytes for size in result.sizes]
        beyond_the_largest = max(1.0, gradient_bytes / sizes[-1])
        time_s = beyond_the_largest * float(np.interp(gradient_bytes, sizes, [size.time_s for size in result.sizes]))
        cpu_s = math.nan
        if result.collectives == "gloo" and result.device == "cpu":
            cpu_s = beyond_the_largest * float(np.interp(gradient_bytes, sizes, [size.cpu_s for size in result.sizes]))
        uses_a_link = len(result.hosts) > 1
        measured = MeasuredExchange(
            seconds=time_s,
            ranks=result.ranks,
            device=result.device,
            collectives=result.collectives,
            gradient_bytes=gradient_bytes,
            sent_bytes=ring_share(result.ranks) * gradient_bytes if uses_a_link else 0.0,
            latency_s=result.latency_s,
            cpu_s=cpu_s,
            link_is_full=uses_a_link and not cpu_s > CPU_SHARE_WHEN_FULL * time_s,
        )
        return cls.explaining(measured)

    def resized(self, ranks: int, hosts: int, device: str, hop_factor: float) -> Self:
        """The exchange of the same gradients among another number of ranks and hosts."""
        resized = dataclasses.replace(self, ranks=ranks)
        if ranks == 1:
            return dataclasses.replace(resized, sent_bytes=0.0, latency_s=0.0, software_s=0.0)
        if self.ranks == 1:
            software_s = resized.assumed_software_s(device)
        else:
            software_s = self.software_s * ring_share(ranks) / ring_share(self.ranks)
        if hosts == 1:
            sent_bytes = 0.0
        elif ranks == self.ranks and self.sent_bytes:
            # What was measured holds for this number of ranks, whatever algorithm MPI chose.
            sent_bytes = self.sent_bytes
        else:
            sent_bytes = ring_share(ranks) * self.gradient_bytes
        added_hops = 2 * max(0, ranks - self.ranks)
        latency_s = self.latency_s + added_hops * _HOP_S * hop_factor
        return dataclasses.replace(resized, sent_bytes=sent_bytes, latency_s=latency_s, software_s=software_s)


def _most_software_s(measured: MeasuredExchange, rest_s: float) -> float:
    """The most copying and adding that leaves a full link the time it needs at its advertised rate."""
    least_wire_s = measured.sent_bytes / measured.advertised_bytes_per_s
    if least_wire_s < rest_s:
        return min(rest_s, (rest_s - least_wire_s) / _SERIAL_SHARE)
    return rest_s
