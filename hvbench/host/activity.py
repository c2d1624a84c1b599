"""Whether processes are visibly working, as opposed to sleeping, frozen, deadlocked or waiting for each other."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

# The names of threads whose CPU time is no work: Horovod's spin while they wait, and ours only watch.
HOROVOD_THREAD = "horovod"
WATCHING_THREAD = "hvbench-watch"
# Idle threads that wake on timers stay well below these.
_LEAST_CPU_SHARE = 0.05
_LEAST_BYTES_PER_S = 100_000
# On a crowded host, a working thread may spend nearly all its time in the queue for a core.
_LEAST_QUEUED_SHARE = 0.5
WINDOW_S = 2.0
# Work that gets nothing done for this long is taken for an endless loop.
LONGEST_WORK_S = 6 * 3600.0
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def thread_named(name: str) -> Iterator[None]:
    """Names this thread in /proc for a while. Threads that it starts meanwhile inherit the name, and keep it."""
    name_file = Path("/proc/thread-self/comm")
    name_before = name_file.read_bytes().rstrip(b"\n")
    name_file.write_text(name)
    try:
        yield
    finally:
        name_file.write_bytes(name_before)


@dataclass(frozen=True)
class _Effort:
    """What one thread has used since it began."""

    cpu_s: float = 0.0
    queued_s: float = 0.0
    io_bytes: int = 0
    is_work: bool = True


class ActivityMeter:
    """Looks at the threads of `processes`, from inside or outside them."""

    def __init__(self, processes: Callable[[], Iterable[psutil.Process]], first_answer: bool = True) -> None:
        self._processes = processes
        self._efforts: dict[Path, _Effort] = {}
        self._looked_s: float | None = None
        self._has_worked = first_answer

    def has_worked(self) -> bool:
        """Whether they used CPU time, or read or wrote, at a real rate since the last call.

        A rate needs two seconds. Until they have passed the last answer holds, or at first `first_answer`.
        """
        now_s = time.monotonic()
        if self._looked_s is not None and now_s - self._looked_s < WINDOW_S:
            return self._has_worked
        efforts = self._read_efforts()
        if self._looked_s is not None:
            self._has_worked = self._shows_work(efforts, now_s - self._looked_s)
        self._efforts = efforts
        self._looked_s = now_s
        return self._has_worked

    def _shows_work(self, efforts: dict[Path, _Effort], window_s: float) -> bool:
        cpu_s = 0.0
        longest_queued_s = 0.0
        io_bytes = 0
        for thread, effort in efforts.items():
            if effort.is_work:
                before = self._efforts.get(thread, _Effort())
                cpu_s += effort.cpu_s - before.cpu_s
                longest_queued_s = max(longest_queued_s, effort.queued_s - before.queued_s)
                io_bytes += effort.io_bytes - before.io_bytes
        return (
            cpu_s / window_s >= _LEAST_CPU_SHARE
            or longest_queued_s / window_s >= _LEAST_QUEUED_SHARE
            or io_bytes / window_s >= _LEAST_BYTES_PER_S
        )

    def _read_efforts(self) -> dict[Path, _Effort]:
        efforts = {}
        for process in self._processes():
            for thread in _threads_of(process):
                with contextlib.suppress(OSError):  # It has ended.
                    efforts[thread] = _effort_of(thread)
        return efforts


def with_workers(process: psutil.Process) -> list[psutil.Process]:
    """A rank and what it started, such as a compiler, less its agent and the like, which have their own sessions."""
    found = [process]
    with contextlib.suppress(psutil.Error):
        for child in process.children(recursive=True):
            with contextlib.suppress(OSError):
                if os.getsid(child.pid) == os.getsid(process.pid):
                    found.append(child)
    return found


def _threads_of(process: psutil.Process) -> list[Path]:
    try:
        return list(Path(f"/proc/{process.pid}/task").iterdir())
    except OSError:
        return []


def _effort_of(thread: Path) -> _Effort:
    # The line is "id (name) state ...", with the user and system time as its 14th and 15th fields.
    start, _, rest = (thread / "stat").read_text(errors="replace").rpartition(")")
    name = start.partition("(")[2]
    user_ticks, system_ticks = map(int, rest.split()[11:13])
    # Not every kernel counts these two.
    queued_s = 0.0
    with contextlib.suppress(OSError):
        queued_s = int((thread / "schedstat").read_text().split()[1]) / 1e9
    io_bytes = 0
    with contextlib.suppress(OSError):
        counters = dict(line.split(": ") for line in (thread / "io").read_text().splitlines())
        io_bytes = int(counters["rchar"]) + int(counters["wchar"])
    is_work = name not in (HOROVOD_THREAD, WATCHING_THREAD)
    return _Effort((user_ticks + system_ticks) / _TICKS_PER_S, queued_s, io_bytes, is_work)
