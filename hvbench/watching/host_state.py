"""What an agent tells the leader about its host."""

import contextlib
import os
import shutil
import socket
from collections.abc import Sequence

import psutil

from hvbench.host.cgroup import Cgroup
from hvbench.recording.hosts import describe_host
from hvbench.rundir.manifest import HostFacts
from hvbench.watching.protocol import Room
from hvbench.watching.watched_rank import WatchedRank

# In the agent's own environment, which need not be the job's, these may have other versions.
_THE_JOBS_OWN_PACKAGES = ("python", "tensorflow", "horovod", "numpy", "torch")


class HostDescriber:
    """Describes the host anew only when its ranks have shown something new, because that asks NVML."""

    def __init__(self) -> None:
        self._described: object = None
        self._facts: HostFacts | None = None
        self.gpu_environments_of_commands: list[dict[str, str]] = []
        """Under `srun`, each task's `monitor` may be shown other GPUs."""

    def facts(self, ranks: Sequence[WatchedRank]) -> HostFacts:
        gpu_addresses = {rank.rank: rank.program.gpu_pci_bus_id for rank in ranks if rank.program.device == "gpu"}
        environment = ranks[-1].environment if ranks else os.environ
        versions = ranks[-1].program.versions if ranks else None
        gpu_environments = [rank.environment for rank in ranks] or self.gpu_environments_of_commands
        to_describe = (gpu_addresses, ranks[-1].pid if ranks else None, versions, len(gpu_environments))
        if self._facts is not None and to_describe == self._described:
            return self._facts
        # Gloo tells the name that the user gave to -H.
        name = environment.get("HOROVOD_HOSTNAME", "localhost")
        if name == "localhost":
            name = socket.gethostname()
        facts = describe_host(name, gpu_addresses, environment, gpu_environments)
        if self._facts is not None:
            facts.load_average = self._facts.load_average
        if versions is not None:
            ours = {name: version for name, version in facts.versions.items() if name not in _THE_JOBS_OWN_PACKAGES}
            facts.versions = ours | versions
        self._described = to_describe
        self._facts = facts
        return facts


def memory_room(cgroup: Cgroup) -> Room:
    """The host's available memory, or what is left of the control group's limit if that is less."""
    memory = psutil.virtual_memory()
    # Processes' own figures would count what they share once for each, and mapped files that the kernel can drop.
    with contextlib.suppress(OSError, ValueError):
        held_bytes = cgroup.memory_held_bytes()
        if cgroup.memory_limit_bytes and held_bytes is not None:
            free_bytes = max(0, cgroup.memory_limit_bytes - held_bytes)
            if free_bytes < memory.available:
                return Room(free_bytes=free_bytes, total_bytes=cgroup.memory_limit_bytes)
    return Room(free_bytes=memory.available, total_bytes=memory.total)


def disk_rooms(folders: set[str]) -> dict[str, Room]:
    """The room on the disk of each folder that can be written to."""
    rooms = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(folder)
            if usage.total and os.access(folder, os.W_OK):
                rooms[folder] = Room(free_bytes=usage.free, total_bytes=usage.total)
    return rooms
