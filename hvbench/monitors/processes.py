"""Each rank's process: its CPU time, its memory, and how long it waits for a core."""

import contextlib
import mmap
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from hvbench.monitors.kernel_file import TICKS_PER_S, KernelFile
from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

_STATES = {b"R": "running", b"S": "sleeping", b"D": "disk-sleep", b"T": "stopped", b"t": "tracing-stop"}
_THREADS_EVERY_S = 1.0
_DESCENDANTS_EVERY_S = 2.0


class ProcessSampler:
    table = tables.PROCESSES

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        self._processes: dict[int, _Rank | _Family | None] = {
            rank: self._guard(f"rank {rank}", _Rank, pid) for rank, pid in watch.pids
        }
        if watch.command_pids:
            self._processes[0] = _Family(watch.command_pids)

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for rank, process in self._processes.items():
            row = self._guard(f"rank {rank}", process.row) if process else None
            # A process that has ended but is not yet reaped still answers, with no memory.
            if row and row["rss_bytes"]:
                rows.append({"rank": rank, **row})
        return rows


class _ThreadTimes(NamedTuple):
    running_ns: int
    """On a core."""
    queued_ns: int
    """Waiting for a core."""


class _Rank:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._stat = KernelFile(f"/proc/{pid}/stat")
        self._guard = Guard()
        self._threads: dict[str, _ThreadTimes] = {}
        self._running_ns = 0
        self._queued_ns = 0
        self._threads_read_s = -_THREADS_EVERY_S

    def row(self) -> Row:
        fields = self._stat.start().rpartition(b")")[2].split()  # From the third on; the name may hold anything.
        thread_columns = self._guard("scheduler statistics", self._busiest_thread) or {}
        return {
            "user_s": int(fields[11]) / TICKS_PER_S,
            "system_s": int(fields[12]) / TICKS_PER_S,
            "rss_bytes": int(fields[21]) * mmap.PAGESIZE,
            "state": _STATES.get(fields[0]),
            "allowed_cores": len(os.sched_getaffinity(self._pid)),
            **thread_columns,
        }

    def _busiest_thread(self) -> dict[str, float]:
        """The times of the thread that ran most since the last look. It sets the pace; those that only wake do not."""
        if time.monotonic() - self._threads_read_s < _THREADS_EVERY_S:
            return {}
        self._threads_read_s = time.monotonic()
        earlier_threads = self._threads
        self._threads = _thread_times(self._pid)
        busiest = _ThreadTimes(0, 0)
        for thread, now in self._threads.items():
            earlier = earlier_threads.get(thread, now)
            rise = _ThreadTimes(now.running_ns - earlier.running_ns, now.queued_ns - earlier.queued_ns)
            busiest = max(busiest, rise)
        self._running_ns += busiest.running_ns
        self._queued_ns += busiest.queued_ns
        if not any(times.running_ns for times in self._threads.values()):  # A kernel that keeps no such statistics.
            return {}
        return {"thread_running_s": self._running_ns / 1e9, "thread_queued_s": self._queued_ns / 1e9}


def _thread_times(pid: int) -> dict[str, _ThreadTimes]:
    """The scheduler's times by thread id. Read with plain descriptors, because a rank can have hundreds of threads."""
    times = {}
    for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            descriptor = os.open(f"/proc/{pid}/task/{thread}/schedstat", os.O_RDONLY)
            try:
                running_ns, queued_ns, _ = os.read(descriptor, 128).split()
            finally:
                os.close(descriptor)
            times[thread] = _ThreadTimes(int(running_ns), int(queued_ns))
    return times


class _Family:
    """Some commands and all that they start, as one. Pages that they share count once for each."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = pids
        self._members: list[psutil.Process] = []
        self._listed_s = -_DESCENDANTS_EVERY_S

    def row(self) -> Row:
        if time.monotonic() - self._listed_s >= _DESCENDANTS_EVERY_S:
            self._members = []
            for pid in self._pids:
                with contextlib.suppress(psutil.NoSuchProcess):
                    root = psutil.Process(pid)
                    self._members += [root, *root.children(recursive=True)]
            self._listed_s = time.monotonic()
        row = {"user_s": 0.0, "system_s": 0.0, "rss_bytes": 0}
        for member in self._members:
            with contextlib.suppress(psutil.NoSuchProcess):
                # The time of a member that has ended lives on in the parent that waited for it.
                cpu = member.cpu_times()
                rss_bytes = member.memory_info().rss
                row["user_s"] += cpu.user + cpu.children_user
                row["system_s"] += cpu.system + cpu.children_system
                row["rss_bytes"] += rss_bytes
        return row
