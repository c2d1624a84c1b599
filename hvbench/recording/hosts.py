"""What a launch records about its hosts and ranks."""

import dataclasses
import os
import platform
import statistics
import time
from collections.abc import Mapping, Sequence

import psutil

from hvbench.config.credentials import is_tuning_variable
from hvbench.host import hardware
from hvbench.host.cgroup import Cgroup
from hvbench.install.toolchain import software_versions
from hvbench.monitors.gpu_inventory import describe_gpus
from hvbench.monitors.gpu_visibility import VISIBLE_DEVICES
from hvbench.monitors.network import advertised_bits_per_s
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir.manifest import GpuFacts, HostFacts, LinkFacts, RankFacts

_LATENCY_ROUNDS = 8


def allreduce_latency_s(group: RankGroup) -> float | None:
    """How long the job's own collective takes to sum one number, or None for one rank. Collective."""
    if group.size == 1:
        return None
    durations_s = []
    for _ in range(_LATENCY_ROUNDS):
        started_s = time.monotonic()
        group.count(True)
        durations_s.append(time.monotonic() - started_s)
    return statistics.median(durations_s)


def recorded_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in sorted(environment.items()) if is_tuning_variable(name)}


def describe_hosts(group: RankGroup) -> tuple[list[HostFacts], list[RankFacts]]:
    """The facts of all hosts and of all ranks. Collective."""
    this_rank = RankFacts(
        rank=group.rank,
        host=group.host,
        pid=os.getpid(),
        device=group.device.kind,
        threads=group.device.threads,
        allowed_cpus=sorted(os.sched_getaffinity(0)),
        gpu_pci_bus_id=group.device.pci_bus_id,
    )
    this_host = None
    if group.is_leader:
        addresses = gpu_addresses_on_this_host(group)
        slices = [group.devices[rank].mig_slice for rank in addresses]
        environments = [{VISIBLE_DEVICES: names} for names in slices if names]
        this_host = describe_host(group.host_names[group.host], addresses, os.environ, environments)
    everyone = group.all_gather((this_host, this_rank))
    hosts = [host for host, _ in everyone if host]
    ranks = [rank for _, rank in everyone]
    return hosts, ranks


def gpu_addresses_on_this_host(group: RankGroup) -> dict[int, str | None]:
    """The PCI address of the GPU of each rank on this host that has a GPU."""
    return {
        rank: device.pci_bus_id
        for rank, device in enumerate(group.devices)
        if group.host_of_rank[rank] == group.host and device.kind == "gpu"
    }


def describe_host(
    name: str,
    gpu_addresses: Mapping[int, str | None],
    environment: Mapping[str, str],
    gpu_environments: Sequence[Mapping[str, str]] = (),
) -> HostFacts:
    """This host, with the GPUs of its ranks and the settings in the job's environment.

    `gpu_environments` has the environment of each of the job's processes here, which may each be shown other GPUs.
    """
    cgroup = Cgroup()
    uname = platform.uname()
    gpus = describe_gpus(gpu_addresses, gpu_environments or [environment])
    return HostFacts(
        name=name,
        kernel_id=hardware.kernel_id(),
        cpu_name=hardware.cpu_name(),
        cores=psutil.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        cpu_limit_cores=cgroup.cpu_limit_cores,
        memory_limit_bytes=cgroup.memory_limit_bytes,
        links=[LinkFacts(name=link, advertised_bits_per_s=rate) for link, rate in advertised_bits_per_s().items()],
        gpus=[GpuFacts(**dataclasses.asdict(gpu)) for gpu in gpus],
        versions=software_versions(),
        platform={"system": uname.system, "release": uname.release, "version": uname.version, "machine": uname.machine},
        load_average=os.getloadavg()[0],
        environment=recorded_environment(environment),
    )
