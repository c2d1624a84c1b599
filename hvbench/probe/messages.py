"""What `monitor` tells the probe through the environment, and what the probe tells its host's agent."""

from __future__ import annotations

import base64
import dataclasses
import json
import os
import socket
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SETTINGS_VARIABLE = "HVBENCH_PROBE"
LOADER_PHASE = "loader"
"""The phase of the lines at which another thread or process makes the batches."""
WARM_UP_STEPS = 2
"""These first steps build graphs and fill caches, so they may take any time, and their lines are not counted."""


@dataclass(frozen=True)
class Settings:
    agent_name: str
    """The name of the agent's socket, which is the same on every host."""
    agent_command: list[str]
    agent_python_path: str
    """The PYTHONPATH of `monitor`. The job's may suit another Python."""
    invitation: dict[str, Any]
    """Where the agents of other hosts find the run."""

    def as_variables(self) -> dict[str, str]:
        """One variable, whose value every launcher and shell passes on unchanged."""
        return {SETTINGS_VARIABLE: base64.urlsafe_b64encode(json.dumps(dataclasses.asdict(self)).encode()).decode()}

    @classmethod
    def from_environment(cls) -> Settings | None:
        text = os.environ.get(SETTINGS_VARIABLE)
        if not text:
            return None
        return cls(**json.loads(base64.urlsafe_b64decode(text)))


def agent_address(agent_name: str) -> str:
    """A name in Linux's abstract namespace, which needs no file and is gone when the agent is."""
    return f"\0{agent_name}"


def peer_pid(connection: socket.socket) -> int:
    """The process at the other end. Anyone may use an abstract name, so another user's process is refused."""
    credentials = struct.Struct("iII")
    pid, uid, _ = credentials.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    if uid != os.geteuid():
        raise PermissionError("the other end belongs to another user")
    return pid


class Site(NamedTuple):
    """A line of the user's own code."""

    file: str
    line: int
    function: str
    text: str


@dataclass
class Program:
    """What the probe has learned about the job. What it has not seen is None."""

    framework: str | None = None
    """`pytorch` or `tensorflow`."""
    parallelism: str | None = None
    """`ddp`, `fsdp` or `horovod`."""
    trainer: str | None = None
    """`keras`, `lightning` or `transformers`."""
    collectives: str | None = None
    collectives_on_gpus: str | None = None
    """Set where tensors on a GPU take another way than `collectives`."""
    device: str | None = None
    gpu_pci_bus_id: str | None = None
    threads: int | None = None
    parameters: int | None = None
    is_compressed: bool = False
    early_share: float | None = None
    loader_workers: int | None = None
    """The `num_workers` of the DataLoader that feeds the steps."""
    versions: dict[str, str] = field(default_factory=dict)


@dataclass
class Status:
    """Where a rank stands. Its times are on the host's monotonic clock."""

    steps_done: int = 0
    moved_s: float = 0.0
    """When the rank last began or ended anything, such as a batch's loading or a pass."""
    phase: str = "start-up"
    stack: list[Site] = field(default_factory=list)
    """The user's frames, the innermost first."""
    is_waiting: bool = False
    """Whether the rank is inside a call that waits for other ranks."""
    is_in_gradient_exchange: bool = False
    is_pausing: bool = False
    """Whether the rank evaluates, saves or compiles, which may take long."""
    has_left_loop: bool = False
    """Whether the rank is outside the loop in which it took its steps."""
    collectives_begun: int = 0
    longest_step_s: float = 0.0
    not_finite_from_step: int | None = None
    """The first of the latest steps, if the loss was NaN or infinite in all of them."""
    error: str | None = None
    """The exception that ends the rank."""
    has_failed_waiting: bool = False
    """Whether a call that waits for other ranks has raised an error."""
    is_ending: bool = False
    """Whether the rank is ending by its own doing."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Status:
        status = cls(**fields)
        status.stack = [Site(*site) for site in status.stack]
        return status
