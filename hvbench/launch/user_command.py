"""Starting a user's shell command as a job. Run as a module, this is the launcher. It needs no Horovod or PyTorch.

A copy that is a rank gets the variables of both `horovodrun --gloo` and `torchrun`, so the program may use either.
"""

import argparse
import functools
import os
import signal
import sys
from dataclasses import dataclass
from typing import get_args

from hvbench.launch import placeholders
from hvbench.launch.commands import Start, launch_environment, python_module
from hvbench.launch.keeper import RankSpec
from hvbench.launch.meeting_place import Endpoint, meeting_place_of
from hvbench.launch.processes import die_with_parent
from hvbench.launch.ranks import RankStart, run_ranks, variables_for_ranks
from hvbench.launch.rendezvous import Rendezvous, Slot, slots_of
from hvbench.launch.ssh import is_local, on_host
from hvbench.outputs.streams import lost_output_tolerated
from hvbench.terminal import exit_on_user_error
from hvbench.units import host_slots

COPY_VARIABLE = "HVBENCH_COMMAND_COPY"
"""Each copy has its number in this variable, which tells the user's processes from hvbench's."""

# A program may take SIGTERM for a request to save, or ignore it.
_STOP_WITHIN_S = 15.0


@dataclass(frozen=True)
class CommandJob:
    command: str
    start: Start
    ranks_by_host: dict[str, int]
    folder: str
    interface: str | None = None
    hides_gpus: bool = False

    def launcher(self) -> list[str]:
        """The command that runs this job."""
        hosts = placeholders.values_of_the_layout(self.ranks_by_host)["hosts"]
        options = [f"--hosts={hosts}", f"--start={self.start}", f"--folder={self.folder}"]
        if self.interface:
            options.append(f"--interface={self.interface}")
        if self.hides_gpus:
            options.append("--hide-gpus")
        return python_module("hvbench.launch.user_command", *options, "--", self.command)


def _job_from_arguments() -> CommandJob:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", required=True)
    parser.add_argument("--start", choices=get_args(Start), default="per_rank")
    parser.add_argument("--folder", default=os.getcwd())  # noqa: PTH109
    parser.add_argument("--interface")
    parser.add_argument("--hide-gpus", action="store_true")
    parser.add_argument("command")
    given = parser.parse_args()
    return CommandJob(
        given.command, given.start, host_slots(given.hosts), given.folder, given.interface, given.hide_gpus
    )


def _starts(job: CommandJob) -> list[RankStart]:
    """How to start each copy of the command. A copy that stands for several ranks has the number of the first."""
    slots = slots_of(job.ranks_by_host)
    place = meeting_place_of(list(job.ranks_by_host), job.interface)
    master = place.endpoints[slots[0].host]
    rendezvous = Rendezvous(place.launcher_address, slots) if job.start == "per_rank" else None
    inherited = variables_for_ranks(launch_environment())

    starts = []
    for slot in _slots_with_a_copy(slots, job.start):
        interface = place.endpoints[slot.host].interface
        variables = _defaults(job, slot, interface) | inherited | _variables_of_any_copy(job, slot, master)
        if rendezvous:
            variables |= rendezvous.variables_for(slot, interface) | _variables_of_a_rank(job, slot, master)
        elif job.start == "per_host":
            variables |= _variables_of_a_host(job, slot, master)
        line = placeholders.filled(job.command, _placeholder_values(job, slot, master))
        spec = RankSpec(["bash", "--norc", "-c", line], variables, job.folder)
        remote_shell = None if is_local(slot.host) else functools.partial(on_host, slot.host)
        starts.append(RankStart(slot.rank, spec, remote_shell))
    return starts


def _slots_with_a_copy(slots: list[Slot], start: Start) -> list[Slot]:
    if start == "once":
        return slots[:1]
    if start == "per_host":
        return [slot for slot in slots if slot.local_rank == 0]
    return slots


def _placeholder_values(job: CommandJob, slot: Slot, master: Endpoint) -> dict[str, object]:
    return placeholders.values_of_the_layout(job.ranks_by_host) | {
        "master_addr": master.address,
        "master_port": master.free_port,
        "ranks_per_host": slot.local_size,
        "host_rank": slot.host_rank,
        "rank": slot.rank,
        "local_rank": slot.local_rank,
    }


def _defaults(job: CommandJob, slot: Slot, interface: str) -> dict[str, str]:
    """The variables that the user's own values overrule."""
    # PyTorch would take the address of the host's name, which is often 127.0.1.1.
    defaults = {"GLOO_SOCKET_IFNAME": interface}
    if job.interface and len(job.ranks_by_host) > 1:  # Otherwise NCCL chooses, and prefers InfiniBand.
        defaults["NCCL_SOCKET_IFNAME"] = job.interface
    if job.start == "per_rank" and slot.local_size > 1:  # As under torchrun. Each rank would take all cores.
        defaults["OMP_NUM_THREADS"] = "1"
    return defaults


def _variables_of_any_copy(job: CommandJob, slot: Slot, master: Endpoint) -> dict[str, str]:
    variables = {COPY_VARIABLE: str(slot.rank), "MASTER_ADDR": master.address, "MASTER_PORT": str(master.free_port)}
    if job.hides_gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return variables


def _variables_of_a_rank(job: CommandJob, slot: Slot, master: Endpoint) -> dict[str, str]:
    values = {
        "RANK": slot.rank,
        "WORLD_SIZE": slot.size,
        "LOCAL_RANK": slot.local_rank,
        "LOCAL_WORLD_SIZE": slot.local_size,
        "GROUP_RANK": slot.host_rank,
        "NODE_RANK": slot.host_rank,
        # Lightning then takes its rank from the variables above, and not from Slurm's.
        "TORCHELASTIC_RUN_ID": master.free_port,
    }
    if "SLURM_JOB_ID" in os.environ:  # A program that was written for srun would see a task 0 in every rank.
        values |= {
            "SLURM_PROCID": slot.rank,
            "SLURM_NTASKS": slot.size,
            "SLURM_LOCALID": slot.local_rank,
            "SLURM_NODEID": slot.host_rank,
            "SLURM_NNODES": len(job.ranks_by_host),
        }
    return {name: str(value) for name, value in values.items()}


def _variables_of_a_host(job: CommandJob, slot: Slot, master: Endpoint) -> dict[str, str]:
    """torchrun takes each option that its command lacks from the variable PET_OPTION."""
    values = {
        "NODE_RANK": slot.host_rank,
        "PET_NODE_RANK": slot.host_rank,
        "PET_NNODES": len(job.ranks_by_host),
        "PET_NPROC_PER_NODE": slot.local_size,
        "PET_MASTER_ADDR": master.address,
        "PET_MASTER_PORT": master.free_port,
    }
    return {name: str(value) for name, value in values.items()}


def _launch() -> None:
    die_with_parent(signal.SIGTERM)  # A program may train for days, and must not outlive a sweep that is killed.
    end = run_ranks(_starts(_job_from_arguments()), _STOP_WITHIN_S)
    if end.was_asked_to_stop:
        sys.exit(128 + signal.SIGTERM)
    if end.failure:
        sys.exit(end.failure)


if __name__ == "__main__":
    with exit_on_user_error(), lost_output_tolerated():
        _launch()
