"""How long an allreduce takes: latency, copying and adding, and the wire. docs/predict.md has the reasoning."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hvbench.analysis.link_state import ASSUMED_BYTES_PER_S, CPU_SHARE_WHEN_FULL
from hvbench.analysis.measures.network import ring_share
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
    """Of a full link's rate, what carries gradients."""
    return _GOODPUT * (_MPI_LINK_USE if collectives == "mpi" else 1.0)


@dataclass(frozen=True)
class Overlap:
    early_share: float
    window_s: float
    shares_cores: bool
    """The cores that compute also copy and add the gradients, so that part cannot be hidden."""
    cpu_s: float
    """How much of that part the measured compute already holds."""


@dataclass(frozen=True)
class Exchange:
    ranks: int
    gradient_bytes: float
    sent_bytes: float
    """By the busiest host."""
    latency_s: float
    software_s: float
    software_is_measured: bool
    payload_bytes_per_s: float
    """Of the link. NaN if it is not known."""

    @property
    def wire_s(self) -> float:
        return self.sent_bytes / self.payload_bytes_per_s if self.sent_bytes and self.payload_bytes_per_s > 0 else 0.0

    @property
    def seconds(self) -> float:
        serial_s = _SERIAL_SHARE * self.software_s
        return self.latency_s + serial_s + max(self.wire_s, self.software_s - serial_s)

    def exposed_s(self, overlap: "Overlap") -> float:
        """What is left of it after the backward pass."""
        if not overlap.early_share:
            return self.seconds
        cpu_bound_s = self.latency_s + self.software_s - overlap.cpu_s if overlap.shares_cores else 0.0
        return max(self.seconds - overlap.window_s, (1 - overlap.early_share) * self.seconds, cpu_bound_s)

    @classmethod
    def explaining(
        cls,
        measured_s: float,
        *,
        ranks: int,
        device: str,
        gradient_bytes: float,
        sent_bytes: float,
        latency_s: float,
        cpu_s: float,
        link_is_full: bool,
        claimed_bytes_per_s: float,
    ) -> Self:
        """The parts that add up to a measured exchange. `cpu_s` is NaN where waiting takes CPU time too."""
        latency_s = min(latency_s, measured_s)
        rest_s, rate = measured_s - latency_s, claimed_bytes_per_s
        if link_is_full:
            assumed_s = ring_share(ranks) * gradient_bytes / ASSUMED_BYTES_PER_S[device]
            software_s = min(rest_s, assumed_s if math.isnan(cpu_s) else _UNHINDERED_CPU_SHARE * cpu_s)
            rate = sent_bytes / max(rest_s - _SERIAL_SHARE * software_s, 1e-9)
            return cls(ranks, gradient_bytes, sent_bytes, latency_s, software_s, not math.isnan(cpu_s), rate)
        if sent_bytes:  # It was not full, so whatever it advertises, it carries at least this.
            rate = max(rate, sent_bytes / max((1 - _SERIAL_SHARE) * rest_s, 1e-9))
        return cls(ranks, gradient_bytes, sent_bytes, latency_s, rest_s, ranks > 1, rate)

    @classmethod
    def of_netbench(cls, result: NetbenchResult, gradient_bytes: float) -> Self:
        sizes = [size.bytes for size in result.sizes]
        beyond = max(1.0, gradient_bytes / sizes[-1])
        time_s = beyond * float(np.interp(gradient_bytes, sizes, [size.time_s for size in result.sizes]))
        cpu_s = beyond * float(np.interp(gradient_bytes, sizes, [size.cpu_s for size in result.sizes]))
        cpu_s = cpu_s if result.collectives == "gloo" and result.device == "cpu" else math.nan
        return cls.explaining(
            time_s,
            ranks=result.ranks,
            device=result.device,
            gradient_bytes=gradient_bytes,
            sent_bytes=ring_share(result.ranks) * gradient_bytes * (len(result.hosts) > 1),
            latency_s=result.latency_s,
            cpu_s=cpu_s,
            link_is_full=len(result.hosts) > 1 and not cpu_s > CPU_SHARE_WHEN_FULL * time_s,
            claimed_bytes_per_s=math.nan,
        )

    def resized(self, ranks: int, hosts: int, device: str, hop_factor: float = 1.0) -> Self:
        if ranks == 1:
            return dataclasses.replace(self, ranks=1, sent_bytes=0.0, latency_s=0.0, software_s=0.0)
        ring_bytes = ring_share(ranks) * self.gradient_bytes
        if self.ranks == 1:
            software_s = ring_bytes / ASSUMED_BYTES_PER_S[device]
        else:
            software_s = self.software_s * ring_share(ranks) / ring_share(self.ranks)
        # What was measured holds for this number of ranks, whatever algorithm MPI chose.
        sent_bytes = self.sent_bytes if ranks == self.ranks and self.sent_bytes else ring_bytes
        latency_s = self.latency_s + 2 * max(0, ranks - self.ranks) * _HOP_S * hop_factor
        changes = {"sent_bytes": sent_bytes * (hosts > 1), "latency_s": latency_s, "software_s": software_s}
        return dataclasses.replace(self, ranks=ranks, **changes)  # type: ignore[arg-type]
