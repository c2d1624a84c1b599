"""What Slurm's partitions have, and what follows for a sweep's points: device, memory and whether they fit."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from hvbench import units
from hvbench.config.load import load_config
from hvbench.config.networks import NetworkConfig
from hvbench.config.sweep import SlurmConfig
from hvbench.errors import UserError
from hvbench.rundir.sweep import Point, SweepDirectory, SweepManifest
from hvbench.sweeps.comparability import finished_runs
from hvbench.sweeps.run_records import last_launch
from hvbench.sweeps.slurm import ask_slurm
from hvbench.sweeps.slurm_options import value_of
from hvbench.sweeps.slurm_script import ALL_MEMORY, gpus_for, nodes_for

_GPUS = re.compile(r"\bgpu:(?:([^:,(]+):)?(\d+)")
_MEMORY_LIMIT = re.compile(r"\bMaxMemPer(Node|CPU)\s*=\s*([1-9]\d*)")


@dataclass(frozen=True)
class MemoryLimit:
    megabytes: int
    is_per_cpu: bool


@dataclass(frozen=True)
class Node:
    gres: str
    """Its generic resources as sinfo prints them, such as `gpu:a100:4(S:0-1),shard:8`."""
    cpus: int
    memory_mb: int
    memory_limit: MemoryLimit | None = None
    """The most memory that its partition gives a job."""

    @property
    def allowed_memory_mb(self) -> int:
        limit = self.memory_limit
        if limit is None:
            return self.memory_mb
        limit_mb = limit.megabytes * self.cpus if limit.is_per_cpu else limit.megabytes
        return min(self.memory_mb, limit_mb)

    def gpus(self, of_type: str | None = None) -> int:
        return sum(int(count) for kind, count in _GPUS.findall(self.gres) if of_type in (None, kind))


@dataclass(frozen=True)
class Partitions:
    nodes_by_name: Mapping[str, list[Node]]
    default: str | None
    config: SlurmConfig

    def name_for(self, point: Point) -> str:
        """The partition that sbatch will take for the point. It may be a list, of which Slurm chooses one."""
        name = value_of("partition", self.config.options) or point.partition or self.default
        if name is None:
            raise UserError(f"Slurm has no partition by default. It has: {', '.join(self.nodes_by_name)}.")
        return name

    def candidates_for(self, point: Point) -> list[list[Node]]:
        """The nodes of each partition in which the point's job may run."""
        names = self.name_for(point).split(",")
        for name in names:
            if name not in self.nodes_by_name:
                raise UserError(f"Slurm has no partition {name}. It has: {', '.join(self.nodes_by_name)}.")
        return [self.nodes_by_name[name] for name in names]

    def offer_gpus_to(self, point: Point) -> bool:
        return any(node.gpus() for nodes in self.candidates_for(point) for node in nodes)

    def memory_option_for(self, point: Point) -> str:
        """The option that asks for all the memory that is allowed.

        Where that is less than a node has, Slurm refuses --mem=0 or leaves the job pending for ever.
        """
        nodes = [node for nodes in self.candidates_for(point) for node in nodes]
        if all(node.allowed_memory_mb == node.memory_mb for node in nodes):
            return ALL_MEMORY
        if any(node.memory_limit and node.memory_limit.is_per_cpu for node in nodes):
            return f"--mem-per-cpu={min(node.allowed_memory_mb // node.cpus for node in nodes)}"
        return f"--mem={min(node.allowed_memory_mb for node in nodes)}"

    def obstacle_to(self, point: Point) -> str | None:
        """Why the point can never get its nodes, if so. Slurm may accept such a job and leave it pending for ever."""
        gpus = gpus_for(point)
        fitting = 0
        for nodes in self.candidates_for(point):
            with_enough_gpus = [node for node in nodes if node.gpus(self.config.gpu_type) >= gpus]
            fitting = max(fitting, len(with_enough_gpus))
        if fitting >= nodes_for(point):
            return None
        needs = units.counted(nodes_for(point), "node")
        if gpus:
            needs += f" with {units.counted(gpus, 'GPU')}"
        cause = f"It needs {needs}, and partition {self.name_for(point)} has {fitting or 'none'}."
        if point.settled_device == "gpu":
            cause += " Set slurm.slots to a node's GPUs, or begin a sweep with device=cpu."
        return cause


def read_partitions(config: SlurmConfig) -> Partitions:
    memory_limits = _read_memory_limits()
    nodes_by_name: dict[str, list[Node]] = {}
    default = None
    for row in ask_slurm("sinfo", "--noheader", "--all", "--Node", "--format=%P|%c|%m|%G").splitlines():
        marked_name, cpus, memory_mb, gres = row.split("|", 3)
        name = marked_name.removesuffix("*")
        node = Node(gres, int(cpus), int(memory_mb), memory_limits.get(name))
        nodes_by_name.setdefault(name, []).append(node)
        if marked_name.endswith("*"):
            default = name
    return Partitions(nodes_by_name, os.environ.get("SBATCH_PARTITION") or default, config)


def _read_memory_limits() -> dict[str, MemoryLimit | None]:
    """The memory limit of each partition, which is the cluster's unless it has its own."""
    of_the_cluster = _memory_limit_in(ask_slurm("scontrol", "show", "config"))
    limits = {}
    for row in ask_slurm("scontrol", "--all", "--oneliner", "show", "partition").splitlines():
        name = row.partition(" ")[0].removeprefix("PartitionName=")
        limits[name] = _memory_limit_in(row) or of_the_cluster
    return limits


def _memory_limit_in(settings: str) -> MemoryLimit | None:
    found = _MEMORY_LIMIT.search(settings)
    return MemoryLimit(int(found[2]), is_per_cpu=found[1] == "CPU") if found else None


def with_devices_decided(sweep: SweepDirectory, manifest: SweepManifest, partitions: Partitions) -> SweepManifest:
    """Decides what `auto` is, because a job's other nodes get only the GPUs that it asked for by name.

    Where Slurm manages no GPUs it hides none either, and `auto` is left to the ranks.
    """
    begun_on_cpus = _workloads_begun_on_cpus(sweep, manifest)
    points = []
    for point in manifest.points:
        device = None
        if point.device == "auto" and not point.obstacle and partitions.offer_gpus_to(point):
            has_begun_on_cpus = (point.partition, point.workload) in begun_on_cpus
            device = "cpu" if _needs_cpus(point) or has_begun_on_cpus else "gpu"
        points.append(point.model_copy(update={"settled_device": device}))
    return manifest.with_changes(points=points)


def _needs_cpus(point: Point) -> bool:
    return point.command is None and isinstance(load_config(point.workload, point.settings).model, NetworkConfig)


def _workloads_begun_on_cpus(sweep: SweepDirectory, manifest: SweepManifest) -> set[tuple[str | None, str]]:
    """Each pair of partition and workload whose first finished run with `auto` was on CPUs. Later runs must be too."""
    devices = {}
    for run in finished_runs(sweep, manifest):
        key = (run.point.partition, run.point.workload)
        if run.point.device == "auto" and key not in devices:
            launch = last_launch(sweep.run_directory(run, sweep.state(run).attempt))
            if launch and launch.ranks:
                devices[key] = launch.ranks[0].device
    return {key for key, device in devices.items() if device == "cpu"}
