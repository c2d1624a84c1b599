"""How much of its time each rank lost for want of a core, and to whom."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.evidence.records import StepRecords

_NOTICEABLE_CORES = 0.15
# Ranks cannot use this many times the cores that they are allowed, even with the error of the samples.
_IMPOSSIBLE_USE = 1.25


@dataclass(frozen=True)
class Crowding:
    """Who uses the cores of one machine."""

    hosts: list[str]
    ranks: list[int]
    cores: float
    """The cores that the ranks may use."""
    foreign_cores: float
    """The cores that other programs keep busy."""
    loader_cores: float
    """The cores that the ranks' own loader workers keep busy."""
    stolen_cores: float
    """The cores that a hypervisor gives to other machines."""
    spare_cores: float
    """The cores that the ranks do not need, which other work fills first."""
    spinning_threads: int
    """The ranks' threads, if these keep their cores while they wait for each other, as OpenMP's do. Otherwise 0."""
    has_stray_threads: bool
    """Whether the ranks use more cores than they are bound to, through threads that began before the binding."""
    is_bound_to_few: bool
    """Whether the ranks are bound to fewer cores than their number, although the machine has one for each."""

    @property
    def has_too_many_threads(self) -> bool:
        return self.spinning_threads > self.cores and not self.is_oversubscribed

    @property
    def others_cores(self) -> float:
        return self.foreign_cores + self.stolen_cores

    @property
    def has_neighbours(self) -> bool:
        """Whether other work takes cores that the ranks need."""
        return self.others_cores - self.spare_cores > _NOTICEABLE_CORES

    @property
    def has_hungry_loaders(self) -> bool:
        """Whether it is mostly the job's own loader workers that take cores which the ranks need."""
        takes_needed_cores = self.loader_cores - self.spare_cores > _NOTICEABLE_CORES
        return takes_needed_cores and self.loader_cores > self.others_cores and not self.is_oversubscribed

    @property
    def hides_its_queue(self) -> bool:
        """Whether ranks must take turns, and the busiest thread, whose wait is read, may be one that need not."""
        return self.is_oversubscribed and self.has_stray_threads

    @property
    def is_oversubscribed(self) -> bool:
        return len(self.ranks) > self.cores


def crowding(records: StepRecords) -> list[Crowding]:
    """For each machine, who uses its cores."""
    step_s = records.step_s.mean
    machines = []
    for number, machine in enumerate(records.measured.machines):
        cores = machine.usable_cores or math.inf
        needed_cores = min(cores, machine.threads or 0)
        loaders_s = np.nansum(records.loader_cpu_s.means[machine.ranks])
        foreign_s = records.busy_s.means[number] - records.cpu_s.means[machine.ranks].sum() - loaders_s
        bound_to = {cpu for rank in machine.ranks for cpu in records.launch.ranks[rank].allowed_cpus}
        machines.append(
            Crowding(
                hosts=machine.hosts,
                ranks=machine.ranks,
                cores=cores,
                foreign_cores=_at_least_zero(foreign_s / step_s),
                loader_cores=_at_least_zero(loaders_s / step_s),
                stolen_cores=_at_least_zero(records.stolen_s.means[number] / step_s),
                spare_cores=max(0.0, (machine.cores or cores) - needed_cores),
                spinning_threads=int(machine.threads or 0) if records.computes_with_openmp else 0,
                has_stray_threads=bool(records.cpu_s.means[machine.ranks].sum() > _IMPOSSIBLE_USE * cores * step_s),
                is_bound_to_few=0 < len(bound_to) < len(machine.ranks) <= (machine.cores or 0),
            )
        )
    return machines


def lost_shares(records: StepRecords, machines: list[Crowding]) -> np.ndarray:
    """For each rank, the share of its work's time in which it was ready to run and had no core."""
    shares = np.zeros(len(records.launch.ranks))
    for number, machine in enumerate(machines):
        if machine.ranks:
            left_by_the_kernel = 1 - _queued_shares(records, machine)
            left_by_the_hypervisor = 1 - _stolen_share(records, number)
            shares[machine.ranks] = 1 - left_by_the_kernel * left_by_the_hypervisor
    return shares


def _queued_shares(records: StepRecords, machine: Crowding) -> np.ndarray:
    """For the machine's ranks, the share of their work's time that they spent in line for a core."""
    ranks = machine.ranks
    running_s = records.running_s.means[ranks]
    queued_s = records.queued_s.means[ranks]
    cpu_s = records.cpu_s.means[ranks]
    if records.waits_without_spinning:
        # Gloo's threads work only while the others rest.
        cpu_s = cpu_s - np.nan_to_num(records.wait_cpu_s.means[ranks])
    # A thread that was started before its rank was bound to some cores runs on others, and takes no turn on those.
    cpu_s = cpu_s / max(1.0, records.cpu_s.means[ranks].sum() / (machine.cores * records.step_s.mean))
    threads = np.array([records.launch.ranks[rank].threads or 1 for rank in ranks])
    cores_each = np.minimum(threads, max(1.0, machine.cores / len(ranks)))

    # Taking turns with the rank's other threads loses nothing, because their work has to be done too.
    other_threads_s = (cpu_s / cores_each - running_s).clip(min=0)
    if machine.has_too_many_threads:  # Then a thread that has the core mostly spins, waiting for one that has none.
        other_threads_s = np.zeros(len(ranks))
    lost_s = (queued_s - other_threads_s).clip(min=0)
    ready_s = np.maximum(running_s + queued_s, records.work_s.means[ranks])
    measured = lost_s / ready_s.clip(min=1e-9)

    # Where the kernel's queue was not read, the cores that are left for the ranks give an estimate.
    estimated = 0.0
    if not records.on_gpus:
        taken_cores = max(0.0, machine.foreign_cores + machine.loader_cores - machine.spare_cores)
        estimated = 1 - float(np.clip((machine.cores - taken_cores) / cores_each.sum(), 0, 1))
    return np.where(np.isnan(measured) | machine.hides_its_queue, estimated, measured)


def _stolen_share(records: StepRecords, machine_number: int) -> float:
    """The share of a machine's busy time for which a hypervisor took its cores away, unseen by its kernel."""
    stolen_s = _at_least_zero(records.stolen_s.means[machine_number])
    if records.on_gpus or not stolen_s:
        return 0.0
    return stolen_s / (_at_least_zero(records.busy_s.means[machine_number]) + stolen_s)


def _at_least_zero(value: float) -> float:
    """The value if it is positive, and 0 if it is negative or was not read."""
    return float(value) if value > 0 else 0.0
