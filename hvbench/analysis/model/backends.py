"""What is taken for granted about each library and transport until something measures it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hvbench.analysis.evidence.link_state import ASSUMED_BYTES_PER_S
from hvbench.analysis.measures.links import FABRIC
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.rundir.allreduce_traffic import goes_by_host, ring_share
from hvbench.rundir.manifest import Launch, Transport

Figure: TypeAlias = Any
"""A number. A fit gives the same formulas an array, with a row for each candidate and a column for each setup."""

# TCP's payload in an Ethernet frame of the usual size.
_GOODPUT = 1448 / 1538
# Open MPI does not keep both directions of a link busy all the time. Measured with two ranks.
_MPI_LINK_USE = 0.7
# Filling and emptying Horovod's fusion buffer. The rest of the copying and adding overlaps the wire.
_SERIAL_SHARE = 0.4
_CPU_HOP_S = 1e-4
# On CPUs, Gloo adds float16 values one by one. Measured with two ranks.
FP16_SOFTWARE_FACTOR = 3.0
# NCCL counts about 20 GB/s for each NVLink, of which a GPU has from four to eighteen.
_NVLINK_BYTES_PER_S = 150e9
# No ring over PCIe is faster than this, and nor are NCCL's sockets than that.
_MOST_PCIE_BYTES_PER_S = 30e9
_MOST_TCP_BYTES_PER_S = 9e9
# What crossing to another host adds: the kernel's handling of sockets, or next to nothing where the card reads the GPU.
_ACROSS_BYTES_PER_S = {"tcp": 3e9, "rdma": 1000e9}
# The hops of NCCL's own model for large messages. It has none for sockets.
_NVLINK_HOP_S = 3.4e-6
_PCIE_HOP_S = 5.7e-6
_ACROSS_HOP_S = {"tcp": 50e-6, "rdma": 14e-6}
USUALLY_RDMA_BITS_PER_S = 100e9


@dataclass(frozen=True)
class Stack:
    """What carries an exchange."""

    device: str = "cpu"
    collectives: str | None = None
    transport: Transport | None = None
    """None if it is not known, as on one host."""
    has_nvlink: bool | None = None
    by_host_up_to: int = 0

    @classmethod
    def of_run(cls, measured: MeasuredRun) -> "Stack":
        launch = measured.timed.launch
        transport = launch.transport
        if transport is None and measured.network.interface:
            transport = "rdma" if measured.network.interface == FABRIC else "tcp"
        device = launch.ranks[0].device if launch.ranks else None
        if device is None:
            # Whole steps from a log that names no device are nearly always those of GPUs.
            device = "cpu" if measured.timed.has_phases or launch.collectives == "gloo" else "gpu"
        return cls(device, launch.collectives, transport, _has_nvlink(launch), launch.by_host_up_to)

    @property
    def is_nccl(self) -> bool:
        """GPUs whose library is not known are taken to use NCCL."""
        return self.device == "gpu" and self.collectives in ("nccl", None)

    def able_to_reach(self, bytes_per_s: float) -> "Stack":
        """The stack with what is not known settled by a rate that it was seen to reach."""
        stack = self
        if self.has_nvlink is None and bytes_per_s > _MOST_PCIE_BYTES_PER_S:
            stack = dataclasses.replace(stack, has_nvlink=True)
        if self.transport is None and bytes_per_s > _MOST_TCP_BYTES_PER_S:
            stack = dataclasses.replace(stack, transport="rdma")
        return stack

    def summing_like(self, job: "Stack") -> "Stack":
        """A benchmark's stack as a job would use it. The benchmark takes a ring of all ranks, which a job may not."""
        return dataclasses.replace(self, by_host_up_to=job.by_host_up_to if self.collectives == job.collectives else 0)

    def usual_on(self, link_bits_per_s: float | None) -> "Stack":
        """The stack with the transport that such a link usually has, unless its own is known."""
        if self.transport:
            return self
        is_fabric = self.is_nccl and (link_bits_per_s or 0) >= USUALLY_RDMA_BITS_PER_S
        return dataclasses.replace(self, transport="rdma" if is_fabric else "tcp")


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The constants of an allreduce."""

    payload_share: Figure
    """The share of a full link's rate that carries gradients."""
    serial_share: Figure
    """The share of the software's time in which the wire stands idle."""
    inside_s_per_byte: Figure
    """The time for a rank to hand on a byte: a CPU's copying and adding, or the bus between two GPUs."""
    across_s_per_byte: Figure
    """What that takes more if the job has several hosts."""
    fp16_software_factor: Figure
    inside_hop_s: Figure
    across_hop_s: Figure
    tree_share: Figure
    """The share of the messages that go up and down a tree of the hosts, and not around a ring of the ranks."""
    by_host_up_to: Figure = 0
    """On up to this many hosts, the ranks of each add up their values first."""

    @classmethod
    def of(cls, stack: Stack) -> "Backend":
        if not stack.is_nccl:
            return cls(
                payload_share=_GOODPUT * (_MPI_LINK_USE if stack.collectives == "mpi" else 1),
                serial_share=_SERIAL_SHARE,
                inside_s_per_byte=1 / ASSUMED_BYTES_PER_S[stack.device],
                across_s_per_byte=0.0,
                fp16_software_factor=FP16_SOFTWARE_FACTOR if stack.device == "cpu" else 1.0,
                inside_hop_s=_CPU_HOP_S,
                across_hop_s=_CPU_HOP_S,
                tree_share=0.0,
                by_host_up_to=stack.by_host_up_to,
            )
        transport = stack.transport or "tcp"
        return cls(
            payload_share=_GOODPUT,
            serial_share=0.0,
            inside_s_per_byte=1 / (_NVLINK_BYTES_PER_S if stack.has_nvlink else ASSUMED_BYTES_PER_S["gpu"]),
            across_s_per_byte=1 / _ACROSS_BYTES_PER_S[transport],
            fp16_software_factor=0.5,
            inside_hop_s=_NVLINK_HOP_S if stack.has_nvlink else _PCIE_HOP_S,
            across_hop_s=_ACROSS_HOP_S[transport],
            tree_share=0.5,
        )

    def s_per_byte(self, hosts: Figure) -> Figure:
        return self.inside_s_per_byte + (hosts > 1) * self.across_s_per_byte

    def link_share(self, ranks: Figure, hosts: Figure) -> Figure:
        """How many times the gradients' size a host sends over its link."""
        members: Figure = np.where(goes_by_host(ranks, hosts, self.by_host_up_to), hosts, ranks)
        return (hosts > 1) * ring_share(members)

    def serial_share_among(self, ranks: Figure, hosts: Figure) -> Figure:
        """`serial_share`, and with it all that the ranks of a host add up among themselves while the wire waits."""
        inside_share = ring_share(ranks / hosts) / np.maximum(ring_share(ranks), 1.0)
        inside_share = goes_by_host(ranks, hosts, self.by_host_up_to) * inside_share
        return inside_share + (1 - inside_share) * self.serial_share

    def software_s(self, ranks: Figure, hosts: Figure, gradient_bytes: Figure) -> Figure:
        """The time to hand on and add the gradients, if the link had no limit."""
        return ring_share(ranks) * gradient_bytes * self.s_per_byte(hosts)

    def hops_s(self, ranks: Figure, hosts: Figure) -> Figure:
        """The time of the hops of one message, there and back."""
        crossings = np.minimum((hosts > 1) * hosts, ranks - 1)
        ring_s = (ranks - 1 - crossings) * self.inside_hop_s + crossings * self.across_hop_s
        tree_s = (ranks / hosts - 1) * self.inside_hop_s + np.log(hosts) / math.log(2) * self.across_hop_s
        return 2 * (self.tree_share * tree_s + (1 - self.tree_share) * ring_s)


def _has_nvlink(launch: Launch) -> bool | None:
    known = [gpu.has_nvlink for host in launch.hosts for gpu in host.gpus if gpu.has_nvlink is not None]
    return all(known) if known else None
