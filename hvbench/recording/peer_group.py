"""Ranks that record together, through any framework's all-gather."""

import contextlib
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from hvbench.errors import UserError, explain
from hvbench.host.hardware import kernel_id
from hvbench.recording.peers import Device, Peers, Result


class PeerGroup(Peers, ABC):
    def __init__(self, device: Device, rank: int, size: int) -> None:
        """Collective."""
        super().__init__(device)
        self.rank, self.size = rank, size
        identities, devices = zip(*self.all_gather((_host_identity(), device)), strict=True)
        distinct = list(dict.fromkeys(identities))
        self.host_of_rank = [distinct.index(identity) for identity in identities]
        names = [name for name, _ in distinct]
        self.host_names = [f"{name}#{n}" if names.count(name) > 1 else name for n, name in enumerate(names)]
        self.host = self.host_of_rank[self.rank]
        self.devices = list(devices)

    @abstractmethod
    def all_gather(self, value: Result) -> list[Result]: ...

    def gather(self, value: Result) -> list[Result]:
        values = self.all_gather(value)
        return values if self.is_chief else []

    def count(self, condition: bool) -> int:
        return sum(self.all_gather(condition))

    def together(self, work: Callable[[], Result]) -> Result:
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

    def _while_working(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def from_chief(self, work: Callable[[], Result]) -> Result:
        result: Any = self.together(lambda: work() if self.is_chief else None)
        return self.all_gather(result)[0]

    def from_leader(self, work: Callable[[], Result]) -> Result:
        result: Any = self.together(lambda: work() if self.rank == self.leader else None)
        return self.all_gather(result)[self.leader]

    def _raise_first(self, problems: list[str | None]) -> None:
        for rank, problem in enumerate(problems):
            if problem is not None:
                host = self.host_of_rank[rank]
                raise UserError(f"On host {self.host_names[host]}: {problem}" if host else problem)


def _host_identity() -> tuple[str, str]:
    """Gloo tells the name that the user gave to -H."""
    name = os.environ.get("HOROVOD_HOSTNAME", "localhost")
    return (socket.gethostname() if name == "localhost" else name), kernel_id()
