"""The energy that a run's GPUs and CPUs took."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.counters import LaunchReadings, counters, readings
from hvbench.analysis.measures.job_gpus import has_ranks_on_cpus, spare_gpus
from hvbench.analysis.measures.machines import hosts_by_machine
from hvbench.analysis.measures.missing import known, sum_if_known, sum_of_known
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, Launch
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

# A longer time between two readings of power is a gap in the capture, whose energy is not known.
_LONGEST_GAP_PERIODS = 20


@dataclass(frozen=True)
class Energy:
    """A kind of device counts only if every one that the job used was measured."""

    gpu_j: float | None
    cpu_j: float | None
    measured_j: float | None
    """The sum of the two, as far as they are known."""


def energy(run: Run, since_s: float = 0.0) -> Energy:
    """The energy of the whole run, or of all that came after a time."""
    gpu_j = _gpus_j(run, since_s)
    cpu_j = _cpu_packages_j(run, since_s)
    if gpu_j is None and cpu_j is None:
        return Energy(gpu_j=None, cpu_j=None, measured_j=None)
    return Energy(gpu_j=gpu_j, cpu_j=cpu_j, measured_j=sum_of_known([gpu_j, cpu_j]))


def gpu_energy_j(run: Run, samples: SampleArrays, since_s: float = 0.0) -> float | None:
    """One GPU's energy, from its energy counter. For a GPU without one, it is the integral of its power."""
    if not run.last.gpu_times_known:
        return None
    counted_j = _counted_j(samples, since_s)
    if counted_j is not None:
        return counted_j
    launches = [power for power in readings(samples, "power_w") if len(power.values) > 1]
    return known(sum_if_known([_integral_j(power, since_s) for power in launches]))


def _counted_j(samples: SampleArrays, since_s: float) -> float | None:
    parts_j = []
    for _, times_s, joules in counters(samples, "energy_j"):
        if len(joules) > 1:
            parts_j.append(joules[-1] - np.interp(since_s, times_s, joules))
    return known(sum_if_known(parts_j))


def _integral_j(power: LaunchReadings, since_s: float) -> float:
    intervals_s = np.diff(power.times_s)
    is_sampled = intervals_s <= _LONGEST_GAP_PERIODS * np.median(intervals_s)
    counted_s = np.diff(power.times_s.clip(min=since_s))
    mean_w = (power.values[1:] + power.values[:-1]) / 2
    return float(counted_s[is_sampled] @ mean_w[is_sampled])


def _gpus_j(run: Run, since_s: float) -> float | None:
    """The energy of the GPUs that the job used in any of its launches."""
    used: set[tuple[str, int]] = set()
    for launch in run.launches.values():
        if _has_unsampled_gpu(launch):
            return None
        for host_name, gpu in _gpus_used_by(run, launch):
            if gpu.has_mig:  # The card's energy is that of all its tenants.
                return None
            used.add((host_name, gpu.index))
    parts_j = [gpu_energy_j(run, run.arrays(tables.GPUS, host, index), since_s) for host, index in sorted(used)]
    return sum_if_known(parts_j)


def _gpus_used_by(run: Run, launch: Launch) -> list[tuple[str, GpuFacts]]:
    """Each GPU with its host's name. A busy GPU beside ranks that train on CPUs is another job's."""
    used = []
    is_on_cpus = has_ranks_on_cpus(launch)
    for host in launch.hosts:
        spare = spare_gpus(run, host)
        for gpu in host.gpus:
            if gpu.ranks or (not is_on_cpus and gpu.index not in spare):
                used.append((host.name, gpu))
    return used


def _has_unsampled_gpu(launch: Launch) -> bool:
    """Whether a rank trained on a GPU that its host's sampler could not see."""
    sampled_ranks: set[int] = set()
    for host in launch.hosts:
        for gpu in host.gpus:
            sampled_ranks.update(gpu.ranks)
    return any(rank.gpu_pci_bus_id and rank.rank not in sampled_ranks for rank in launch.ranks)


def _cpu_packages_j(run: Run, since_s: float) -> float | None:
    """Hosts that share a machine read the same counters, so only the first of them counts."""
    all_packages = run.arrays_by_device(tables.ENERGY)
    parts_j = []
    for hosts in hosts_by_machine(run.last):
        packages = [samples for (host, _), samples in all_packages.items() if host == hosts[0].name]
        if not packages:
            return None
        parts_j += [_counted_j(samples, since_s) for samples in packages]
    return sum_if_known(parts_j)
