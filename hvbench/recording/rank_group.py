"""The ranks that record one launch together, and how they talk through their framework's all-gather."""

import contextlib
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from hvbench.errors import UserError, explain
from hvbench.host.hardware import kernel_id

Result = TypeVar("Result")


@dataclass(frozen=True)
class Device:
    """What one rank computes on."""

    kind: Literal["cpu", "gpu"] | None
    """None for a process that is only watched from outside."""
    threads: int | None
    pci_bus_id: str | None = None
    compute_capability: tuple[int, int] | None = None
    mig_slice: str | None = None
    """Tells the slices of one GPU apart, which share its PCI address."""
    has_bfloat16: bool = False
    """Whether this is a CPU on which bfloat16 is faster than float32."""
    kernel_build: str | None = None
    why_no_kernel_build: str | None = None

    @property
    def fast_precision(self) -> str:
        if self.has_bfloat16:
            return "bfloat16"
        if self.compute_capability is None or self.compute_capability < (7, 0):
            return "float32"
        if self.compute_capability < (8, 0):
            return "float16"
        return "bfloat16"


class _HostIdentity(NamedTuple):
    name: str
    kernel_id: str | None
    """Tells two machines of the same name apart."""


class RankGroup(ABC):
    """All ranks of a job, as one of them sees them. Constructing it and its methods are collective."""

    def __init__(self, device: Device, rank: int, size: int) -> None:
        self.device = device
        self.rank = rank
        self.size = size
        self.controller: str | None = None
        self.collectives: str | None = None
        self.by_host_up_to = 0
        self.is_waiting = False
        """Whether this rank has done its part of `run_on_all_ranks`, and waits for the others."""

        everyone = self.all_gather((_HostIdentity(self._host_name(), kernel_id()), device))
        self.devices = [device for _, device in everyone]
        identities = [identity for identity, _ in everyone]
        hosts = list(dict.fromkeys(identities))
        self.host_of_rank = [hosts.index(identity) for identity in identities]
        self.host_names = distinct_names([host.name for host in hosts])
        self.host = self.host_of_rank[rank]

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def leader(self) -> int:
        """The first rank on this host."""
        return self.host_of_rank.index(self.host)

    @property
    def is_leader(self) -> bool:
        return self.rank == self.leader

    @abstractmethod
    def all_gather(self, value: Result) -> list[Result]:
        """Every rank's value, in the order of the ranks."""

    def gather(self, value: Result) -> list[Result]:
        """Every rank's value on rank 0, and nothing on the others."""
        values = self.all_gather(value)
        return values if self.is_chief else []

    def count(self, condition: bool) -> int:
        """The number of ranks on which `condition` holds. Also serves as a barrier."""
        return sum(self.all_gather(condition))

    def run_on_all_ranks(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on every rank and waits for all. A user's mistake on any of them is raised on all."""
        result: Any = None
        problem = None
        with self._while_working():
            try:
                result = work()
            except (UserError, OSError) as error:
                problem = explain(error)
        if self.count(problem is not None):
            self._raise_first(self.all_gather(problem))
        return result

    def from_chief(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on rank 0, and gives every rank the result."""
        result: Any = self.run_on_all_ranks(lambda: work() if self.is_chief else None)
        return self.all_gather(result)[0]

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Runs `work` once on each host, and gives every rank the result of its host."""
        result: Any = self.run_on_all_ranks(lambda: work() if self.is_leader else None)
        return self.all_gather(result)[self.leader]

    def _while_working(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _host_name(self) -> str:
        """The name that the user gave to -H, which Gloo tells, or else the machine's."""
        name = os.environ.get("HOROVOD_HOSTNAME", "localhost")
        return socket.gethostname() if name == "localhost" else name

    def _raise_first(self, problems: list[str | None]) -> None:
        for rank, problem in enumerate(problems):
            if problem is None:
                continue
            host = self.host_of_rank[rank]
            if host == 0:
                raise UserError(problem)
            raise UserError(f"On host {self.host_names[host]}: {problem}")


class SingleRank(RankGroup):
    """A process that records alone, and needs no framework."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, rank=0, size=1)

    def all_gather(self, value: Result) -> list[Result]:
        return [value]

    def run_on_all_ranks(self, work: Callable[[], Result]) -> Result:
        return work()

    def _host_name(self) -> str:
        return socket.gethostname()


def distinct_names(names: list[str]) -> list[str]:
    """Adds its number to the name of each host that shares its name with another."""
    return [f"{name}#{number}" if names.count(name) > 1 else name for number, name in enumerate(names)]
