"""How much of its time each rank lost for want of a core, and to whom."""

from dataclasses import dataclass

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.measures.steps import mean_of

_NOTICEABLE_CORES = 0.15


@dataclass(frozen=True)
class Crowding:
    """Of one machine."""

    hosts: list[str]
    ranks: list[int]
    cores: float
    threads: int
    foreign_cores: float
    stolen_cores: float
    spare_cores: float
    """Those that the ranks do not need, which other work fills first."""

    @property
    def others_cores(self) -> float:
        return self.foreign_cores + self.stolen_cores

    @property
    def has_neighbours(self) -> bool:
        return self.others_cores - self.spare_cores > _NOTICEABLE_CORES

    @property
    def is_oversubscribed(self) -> bool:
        return len(self.ranks) > self.cores

    def describe(self) -> str:
        place, cores = " and ".join(self.hosts), f"{self.cores:g} core{'s' * (self.cores != 1)}"
        if self.is_oversubscribed:
            others = f", and other programs take {self.foreign_cores:.1f}" if self.has_neighbours else ""
            return f"{units.counted(len(self.ranks), 'rank')} must share {cores} on {place}{others}"
        if self.has_neighbours and self.stolen_cores > self.foreign_cores:
            return f"the hypervisor gave {self.stolen_cores:.1f} of the {cores} of {place} to other machines"
        if self.has_neighbours:
            return f"other programs keep {self.foreign_cores:.1f} cores busy on {place}, where the ranks have {cores}"
        return f"cores on {place} stand idle meanwhile, so a CPU quota or an affinity mask is in the way"


def crowding(evidence: Evidence) -> list[Crowding]:
    cpu_s, busy_s, stolen_s = (evidence.means(name) / evidence.mean_step_s for name in ("cpu_s", "busy_s", "stolen_s"))
    result = []
    for number, machine in enumerate(evidence.measured["machines"]):
        ranks, cores, threads = machine["ranks"], machine["usable_cores"] or np.inf, machine["threads"] or 0
        foreign, stolen = np.nan_to_num([busy_s[number] - cpu_s[ranks].sum(), stolen_s[number]]).clip(min=0)
        spare = max(0.0, (machine["cores"] or cores) - min(cores, threads))
        result.append(Crowding(machine["hosts"], ranks, cores, threads, foreign, stolen, spare))
    return result


def lost_shares(evidence: Evidence) -> np.ndarray:
    """For each rank, the share of its own work's time in which it was ready to run and had no core."""
    running_s, queued_s, cpu_s = (evidence.means(name) for name in ("running_s", "queued_s", "cpu_s"))
    if evidence.launch.collectives == "gloo":  # Its threads work only while the others rest.
        cpu_s = cpu_s - np.nan_to_num(evidence.means("wait_cpu_s"))
    work_s, shares = evidence.means("work_s"), np.zeros(len(running_s))
    for number, machine in enumerate(crowding(evidence)):
        own = machine.ranks
        threads = np.array([evidence.launch.ranks[rank].threads or 1 for rank in own])
        cores_each = np.minimum(threads, max(1.0, machine.cores / max(1, len(own))))
        # Taking turns with the rank's own other threads loses nothing: their work has to be done too.
        lost_s = (queued_s[own] - (cpu_s[own] / cores_each - running_s[own]).clip(min=0)).clip(min=0)
        measured = lost_s / np.maximum(running_s[own] + queued_s[own], work_s[own]).clip(min=1e-9)
        taken = max(0.0, machine.foreign_cores - machine.spare_cores)
        estimated = 0.0 if evidence.on_gpus else 1 - np.clip((machine.cores - taken) / cores_each.sum(), 0, 1)
        # The kernel does not see the time for which a hypervisor took its core away.
        busy_s, stolen_s = (np.nan_to_num(mean_of(times[:, number])) for times in (evidence.busy_s, evidence.stolen_s))
        stolen = 0.0 if evidence.on_gpus or not stolen_s else stolen_s / (busy_s + stolen_s)
        shares[own] = 1 - (1 - np.where(np.isnan(measured), estimated, measured)) * (1 - stolen)
    return shares
