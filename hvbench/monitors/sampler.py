"""What a sampler is. One reading that fails never stops another."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hvbench.rundir.tables import Row, Table

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Watch:
    """What an agent is told to sample."""

    folder: str
    period_s: float
    clock_anchor_s: float
    """Added to the monotonic clock, it gives rank 0's wall clock."""
    pids: list[tuple[int, int]]
    """(rank, process id)"""
    gpu_indices: list[int]
    has_other_hosts: bool = False
    command_pids: Sequence[int] = ()
    """Commands whose ranks are not known. With all that they start, they count as one rank 0."""
    mig_slices: Sequence[str] = ()
    """The UUIDs of the job's slices of those GPUs that MIG splits."""


class Sampler(Protocol):
    table: Table

    def __init__(self, watch: Watch) -> None: ...

    def sample(self) -> list[Row]:
        """Counters are given as they stand, not as rates, so a late or lost sample loses no bytes."""


class Budget:
    """Skips samples of a source whose cost grows with the cluster, to hold it to a share of one core."""

    _CORE_SHARE = 0.003
    _SAVINGS_LAST_S = 5.0

    def __init__(self) -> None:
        self._due_s = 0.0

    def spend(self, sample: Callable[[], list[Row]]) -> list[Row]:
        """The rows that `sample` gives, or none while the earlier samples are not paid for."""
        now_s = time.monotonic()
        if now_s < self._due_s:
            return []
        before_s = time.thread_time()
        rows = sample()
        # What cheap samples of the last few seconds left over may pay for a dear one.
        paid_until_s = max(self._due_s, now_s - self._SAVINGS_LAST_S)
        cpu_s = time.thread_time() - before_s
        self._due_s = paid_until_s + cpu_s / self._CORE_SHARE
        return rows


class Guard:
    """Turns a failed reading into None, and logs each kind of failure once."""

    def __init__(self, verb: str = "read") -> None:
        """A failure is logged as: NAME was not `verb`."""
        self._verb = verb
        self._logged: set[str] = set()

    def __call__(self, name: str, read: Callable[..., Reading], *arguments: object) -> Reading | None:
        try:
            return read(*arguments)
        except Exception as error:
            if name not in self._logged:
                self._logged.add(name)
                logging.getLogger(__name__).info("%s was not %s: %s: %s", name, self._verb, type(error).__name__, error)
            return None
