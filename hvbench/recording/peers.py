"""The processes that record one launch together."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "gpu"] | None
    """None for a process that is only watched from outside."""
    threads: int | None
    pci_bus_id: str | None = None
    compute_capability: tuple[int, int] | None = None
    mig_slice: str | None = None
    """The slices of one GPU share its address."""
    has_bfloat16: bool = False
    """A CPU on which it is faster than float32."""
    kernel_build: str | None = None
    why_no_kernel_build: str | None = None

    @property
    def fast_precision(self) -> str:
        if self.has_bfloat16:
            return "bfloat16"
        if self.compute_capability is None or self.compute_capability < (7, 0):
            return "float32"
        return "bfloat16" if self.compute_capability >= (8, 0) else "float16"


class Peers:
    """A process with no peers, which needs no Horovod. `Cluster` is the same for the ranks of a job."""

    def __init__(self, device: Device) -> None:
        self.rank, self.size, self.host = 0, 1, 0
        self.host_of_rank, self.host_names = [0], [socket.gethostname()]
        self.device, self.devices = device, [device]
        self.controller: str | None = None
        self.collectives: str | None = None
        self.while_waiting: Callable[[], None] = lambda: None
        """Collective; all ranks call it every few seconds while `together` is at work."""

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def leader(self) -> int:
        """The first rank on this host."""
        return self.host_of_rank.index(self.host)

    def all_gather(self, value: Result) -> list[Result]:
        return [value]

    def gather(self, value: Result) -> list[Result]:
        """Every rank's value on rank 0, and nothing on the others."""
        return [value]

    def count(self, condition: bool) -> int:
        """On how many ranks it holds. Also serves as a barrier."""
        return int(condition)

    def together(self, work: Callable[[], Result]) -> Result:
        """Run `work` on every rank and wait for all. A user's mistake on any of them is raised on all."""
        return work()

    def from_chief(self, work: Callable[[], Result]) -> Result:
        return work()

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Run `work` once per host; each rank gets its own host's result."""
        return work()
