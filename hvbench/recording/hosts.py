"""What a run records about its hosts and ranks, and how their clocks compare."""

import os
import platform
import statistics
import time
from dataclasses import dataclass

import psutil

from hvbench.host import hardware
from hvbench.host.cgroup import Cgroup
from hvbench.install.toolchain import software_versions
from hvbench.monitors.gpu import describe_gpus
from hvbench.monitors.network import advertised_bits_per_s
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir.credentials import is_tuning_variable
from hvbench.rundir.manifest import GpuFacts, HostFacts, LinkFacts, RankFacts

_CLOCK_ROUNDS = 8


@dataclass(frozen=True)
class Clock:
    """Rank 0's wall clock, read from this host's monotonic one, so that no clock adjustment bends a duration."""

    anchor_s: float
    offset_s: float
    error_s: float
    barrier_s: float | None
    """What the barriers that set it took: the latency of an allreduce."""

    def now_s(self) -> float:
        return time.monotonic() + self.anchor_s


def offset_between(own: list[tuple[float, float]], chief: list[tuple[float, float]]) -> tuple[float, float]:
    """(offset, error) from each side's times (before, after) the same barriers: none leaves before all have come."""
    low = max(own_before - after for (own_before, _), (_, after) in zip(own, chief, strict=True))
    high = min(own_after - before for (_, own_after), (before, _) in zip(own, chief, strict=True))
    # Clocks that cannot be told apart are left alone.
    offset_s = 0.0 if low <= 0 <= high else (low + high) / 2
    return offset_s, max(abs(high - offset_s), abs(offset_s - low))


def agree_on_clock(peers: RankGroup) -> Clock:
    anchor_s = time.time() - time.monotonic()
    barriers = []
    for _ in range(_CLOCK_ROUNDS):
        before_s = time.monotonic() + anchor_s
        peers.count(True)
        barriers.append((before_s, time.monotonic() + anchor_s))
    barrier_s = statistics.median(after_s - before_s for before_s, after_s in barriers)
    everyone = peers.all_gather((anchor_s, barriers))
    anchor_s, barriers = everyone[peers.leader]
    offset_s, error_s = offset_between(barriers, everyone[0][1]) if peers.host else (0.0, 0.0)
    return Clock(anchor_s - offset_s, offset_s, error_s, barrier_s if peers.size > 1 else None)


def recorded_environment() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if is_tuning_variable(name)}


def describe_hosts(peers: RankGroup, clock: Clock) -> tuple[list[HostFacts], list[RankFacts]]:
    own_rank = RankFacts(
        rank=peers.rank,
        host=peers.host,
        pid=os.getpid(),
        device=peers.device.kind,
        threads=peers.device.threads,
        allowed_cpus=sorted(os.sched_getaffinity(0)),
        gpu_pci_bus_id=peers.device.pci_bus_id,
    )
    own_host = _describe_host(peers, clock) if peers.rank == peers.leader else None
    everyone = peers.all_gather((own_host, own_rank))
    return [host for host, _ in everyone if host], [rank for _, rank in everyone]


def _describe_host(peers: RankGroup, clock: Clock) -> HostFacts:
    cgroup = Cgroup()
    local = [(rank, device) for rank, device in enumerate(peers.devices) if peers.host_of_rank[rank] == peers.host]
    return HostFacts(
        name=peers.host_names[peers.host],
        kernel_id=hardware.kernel_id(),
        cpu_name=hardware.cpu_name(),
        cores=psutil.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        cpu_limit_cores=cgroup.cpu_limit_cores,
        memory_limit_bytes=cgroup.memory_limit_bytes,
        links=[LinkFacts(name=name, advertised_bits_per_s=rate) for name, rate in advertised_bits_per_s().items()],
        gpus=[GpuFacts(**gpu) for gpu in describe_gpus({rank: d.pci_bus_id for rank, d in local if d.kind == "gpu"})],
        versions=software_versions(),
        platform={part: getattr(platform.uname(), part) for part in ("system", "release", "version", "machine")},
        load_average=os.getloadavg()[0],
        environment=recorded_environment(),
        clock_offset_s=clock.offset_s,
        clock_error_s=clock.error_s,
    )
