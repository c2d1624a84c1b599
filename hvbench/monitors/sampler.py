"""What a sampler is. One reading that fails never stops another."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hvbench.rundir.tables import Row, Table

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Watch:
    """What a sidecar is told to watch."""

    folder: str
    period_s: float
    clock_anchor_s: float
    """Added to the monotonic clock, it gives rank 0's wall clock."""
    pids: list[tuple[int, int]]
    """(rank, process id)"""
    gpu_indices: list[int]


class Sampler(Protocol):
    table: Table

    def __init__(self, watch: Watch) -> None: ...

    def sample(self) -> list[Row]:
        """Counters are given as they stand, not as rates, so a late or lost sample loses no bytes."""


class Guard:
    """Turns a failed reading into None, and logs each kind of failure once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def __call__(self, name: str, read: Callable[..., Reading], *arguments: object) -> Reading | None:
        try:
            return read(*arguments)
        except Exception as error:
            if name not in self._logged:
                self._logged.add(name)
                logging.getLogger(__name__).info("%s was not read: %s: %s", name, type(error).__name__, error)
            return None
