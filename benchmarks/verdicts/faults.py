"""Faults, applied to a running job from outside its processes. Each lasts until `ended` is set."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench.lab.cluster import cap_link, program

_GROUPS = Path("/sys/fs/cgroup")
_GROUP_NAME = "hvbench-verdicts"
_SINK = "import socket\nc = socket.create_server(('b', 9009)).accept()[0]\nwhile c.recv(1 << 20): pass"
_FLOOD = (
    "import socket, time\ntime.sleep(0.3)\nc = socket.create_connection(('b', 9009))\nwhile True: c.send(bytes(65536))"
)


@dataclass(frozen=True)
class Job:
    pids: list[int]
    """By rank."""
    folder: Path
    """Holds its data and its checkpoints."""
    ended: threading.Event


Fault = Callable[[Job], None]


def capped_link(mbit_per_s: float) -> Fault:
    return lambda job: cap_link("b", mbit_per_s * 1e6)


def flooded_link(mbit_per_s: float) -> Fault:
    """Another program sends all it can over a link that is capped."""

    def apply(job: Job) -> None:
        cap_link("b", mbit_per_s * 1e6)
        sink = [program("nsenter"), "--net=/run/netns/b", sys.executable, "-c", _SINK]
        with _running([sink, [sys.executable, "-c", _FLOOD]]):
            job.ended.wait()

    return apply


def paused_rank(rank: int, share: float, period_s: float = 0.04) -> Fault:
    def apply(job: Job) -> None:
        with contextlib.suppress(ProcessLookupError):
            while not job.ended.wait(period_s * (1 - share)):
                os.kill(job.pids[rank], signal.SIGSTOP)
                job.ended.wait(period_s * share)
                os.kill(job.pids[rank], signal.SIGCONT)

    return apply


def rationed_rank(rank: int, cores: float) -> Fault:
    """A CPU quota on one rank."""

    def apply(job: Job) -> None:
        quota_us = round(20_000 * cores)
        old = {"cpu.cfs_period_us": "20000", "cpu.cfs_quota_us": str(quota_us)}
        with _control_group("cpu", old, {"cpu.max": f"{quota_us} 20000"}, [job.pids[rank]]):
            job.ended.wait()

    return apply


def busy_neighbours(count: int, beside_rank: int | None = None) -> Fault:
    """Processes that spin: on one rank's cores, or dealt out over the cores of all."""

    def apply(job: Job) -> None:
        pids = job.pids if beside_rank is None else [job.pids[beside_rank]]
        places = [",".join(map(str, os.sched_getaffinity(pid))) for pid in pids]
        spin = ["sh", "-c", "while :; do :; done"]
        with _running([["taskset", "-c", places[n % len(places)], *spin] for n in range(count)]):
            job.ended.wait()

    return apply


def slow_reads(reads_per_s: int, rank: int | None = None) -> Fault:
    """The training data lies on a slow disk, and does not fit in the page cache."""

    def apply(job: Job) -> None:
        disk, pids = _disk_of(job.folder), job.pids if rank is None else [job.pids[rank]]
        data = [path.open("rb") for path in (job.folder / "cache").rglob("*") if path.is_file()]
        limits = {"blkio.throttle.read_iops_device": f"{disk} {reads_per_s}"}, {"io.max": f"{disk} riops={reads_per_s}"}
        with _control_group("blkio", *limits, pids):
            while not job.ended.wait(0.02):
                for file in data:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    return apply


def slow_writes(megabytes_per_s: float) -> Fault:
    """The checkpoints go to a slow disk."""

    def apply(job: Job) -> None:
        disk, rate = _disk_of(job.folder), round(megabytes_per_s * 1e6)
        limits = {"blkio.throttle.write_bps_device": f"{disk} {rate}"}, {"io.max": f"{disk} wbps={rate}"}
        with _control_group("blkio", *limits, job.pids):
            job.ended.wait()

    return apply


def _disk_of(folder: Path) -> str:
    device = folder.stat().st_dev
    block = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    return ((block.parent if (block / "partition").exists() else block) / "dev").read_text().strip()


@contextlib.contextmanager
def _running(commands: list[list[str]]) -> Iterator[None]:
    # In sessions of their own, as another user's would be: the scheduler may share cores out by session.
    processes = [subprocess.Popen(command, start_new_session=True) for command in commands]
    try:
        yield
        assert all(process.poll() is None for process in processes), "the fault ended early"
    finally:
        for process in processes:
            process.kill()


@contextlib.contextmanager
def _control_group(controller: str, v1: dict[str, str], v2: dict[str, str], pids: list[int]) -> Iterator[None]:
    top, limits = (_GROUPS / controller, v1) if (_GROUPS / controller).is_dir() else (_GROUPS, v2)
    group = top / _GROUP_NAME
    group.mkdir(exist_ok=True)
    try:
        for name, value in limits.items():
            (group / name).write_text(value)
        for pid in pids:
            (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (top / "cgroup.procs").write_text(pid)
        group.rmdir()
