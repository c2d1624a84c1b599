"""The words for ranks that lack cores."""

from hvbench import units
from hvbench.analysis.causes.cpu_contention import AllStopped, WaitForCores
from hvbench.analysis.evidence.cores import Crowding
from hvbench.reports.wording.causes.words import FIND_THE_STOPPER, Scene, Words


def wait_for_cores(facts: WaitForCores, scene: Scene) -> Words:
    machine = facts.machine
    evidence = (
        f"Waiting for a core takes {facts.lost_share:.0%} of the work time of {scene.who}: {crowding_text(machine)}."
    )
    if machine.is_bound_to_few:
        mending = "Bind each rank to a core of its own, by its local rank. Look at `sched_setaffinity` and `taskset`."
    elif machine.is_oversubscribed:
        mending = "Give each rank a core of its own, as with `sbatch --cpus-per-task` or more hosts."
    elif machine.has_too_many_threads:
        threads = int(machine.cores // len(machine.ranks))
        mending = f"Start no more threads than there are cores: `torch.set_num_threads({threads})` on each rank."
    elif machine.has_neighbours:
        mending = f"Find the other work with `top` on {machine.hosts[0]}, or ask for whole hosts: `sbatch --exclusive`."
    else:
        mending = "Raise the job's CPU limit, as with `docker run --cpus` or `sbatch --cpus-per-task`."
    return Words(evidence, mending)


def all_stopped(facts: AllStopped, scene: Scene) -> Words:
    evidence = f"Every rank was stopped by a signal in {facts.least_share:.0%} of the samples or more."
    return Words(evidence, FIND_THE_STOPPER)


def crowding_text(machine: Crowding) -> str:
    """A clause that says who has the cores which the ranks wait for."""
    place = " and ".join(machine.hosts)
    cores = "1 core" if machine.cores == 1 else f"{machine.cores:g} cores"
    if machine.is_oversubscribed:
        text = f"{units.counted(len(machine.ranks), 'rank')} must share {cores} on {place}"
        if machine.has_neighbours:
            text += f", and other programs take {machine.foreign_cores:.1f}"
        return text
    if machine.has_too_many_threads:
        return f"{machine.spinning_threads} threads must share {cores} on {place}"
    if machine.has_hungry_loaders:
        return f"the loaders' workers keep {machine.loader_cores:.1f} cores busy on {place}, which has {cores}"
    if not machine.has_neighbours:
        return f"cores on {place} stand idle meanwhile, so a CPU quota or an affinity mask is in the way"
    if machine.stolen_cores > machine.foreign_cores:
        return f"the hypervisor gave {machine.stolen_cores:.1f} of the {cores} of {place} to other machines"
    return f"other programs keep {machine.foreign_cores:.1f} cores busy on {place}, where the ranks have {cores}"
