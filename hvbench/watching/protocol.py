"""What the agents and the leader tell each other."""

from pathlib import Path

from pydantic import BaseModel

from hvbench.host.hardware import kernel_id
from hvbench.monitors.link.handshake import Invitation
from hvbench.probe.messages import Program, Status
from hvbench.rundir.manifest import HostFacts


class RunInvitation(BaseModel):
    """How to reach the leader of a run."""

    token: str
    """Tells the run from others. It is no secret."""
    job_id: str
    run_dir: str
    """As the user gave it."""
    host_name: str
    network_id: str
    over_network: Invitation
    over_loopback: Invitation | None = None
    """It has a secret of its own, which is in no environment."""

    @property
    def is_of_this_host(self) -> bool:
        return self.network_id == this_network_id()

    @property
    def route(self) -> Invitation:
        if self.over_loopback and self.is_of_this_host:
            return self.over_loopback
        return self.over_network

    def for_other_hosts(self) -> "RunInvitation":
        return self.model_copy(update={"over_loopback": None})


def this_network_id() -> str:
    """Equal for the processes that share a loopback interface."""
    return f"{kernel_id()} {Path('/proc/self/ns/net').readlink()}"


class Pace(BaseModel):
    """The steps that a rank has ended since the last report."""

    steps: int
    step_s: float
    """Their median."""
    busy_s: float
    """The median without the wait for other ranks."""


class RankReport(BaseModel):
    rank: int
    size: int
    pid: int
    allowed_cpus: list[int]
    program: Program
    status: Status
    quiet_s: float
    """The time since the rank last began or ended anything."""
    pace: Pace | None = None
    private_bytes: int | None = None
    """Its resident memory without mapped files and shared memory, which grow as it reads its data."""
    is_stopped: bool = False
    is_unresponsive: bool = False
    """Whether the probe's thread cannot run, as when native code holds the interpreter's lock."""
    stack_is_current: bool = True
    """False if the status has only the stack at which the rank was last seen."""
    is_active: bool = False
    """Whether a quiet rank computes, reads or writes."""
    ended_s: float | None = None
    """On the leader's clock."""
    stood_down: str | None = None
    """Why the probe no longer watches a rank that lives on."""

    @property
    def is_live(self) -> bool:
        return self.ended_s is None and self.stood_down is None


class Room(BaseModel):
    """What is left of a host's memory, or of a disk."""

    free_bytes: int
    total_bytes: int


class HostReport(BaseModel):
    facts: HostFacts
    ranks: list[RankReport]
    has_monitor: bool
    """Whether a `monitor` runs on the host. The others have an agent only because they have ranks."""
    running_commands: int
    failed_status: int | None = None
    """The exit status of a command that has failed."""
    stood_down_early: str | None = None
    """Why the probe gave up in a process that it did not yet know to be a rank."""
    memory: Room
    disks: dict[str, Room]
    """By the folder in which a rank works."""
    is_finished: bool = False
    """Whether the agent has ended its recording."""


class Placement(BaseModel):
    """Where in the run a host's records belong."""

    inbox: int
    """A random number, under which the host may send them. It changes only with the folder."""
    launch_folder: str
    token: str
    host: int
    period_s: float
    has_other_hosts: bool
    first_step: int
    pids: list[int]
    """Those of the host's processes that are the launch's ranks. It is empty until all ranks are known."""


class Orders(BaseModel):
    placement: Placement | None = None
    end_job: bool = False
    finish: bool = False
