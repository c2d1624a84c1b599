"""Faults that take processor time from one rank or from all."""

import contextlib
import os
import random
import signal
import sys

import psutil

from benchmarks.verdicts.faults.job import Fault, Job, freezer, limited, running

_SPIN = ["sh", "-c", "while :; do :; done"]
# All copies of this program follow one clock, so their bursts coincide.
_BURSTS = """
import sys, time
share, period_s, size = map(float, sys.argv[1:])
source = bytearray(b"x") * int(size)
target = bytearray(source)
while True:
    phase_s = time.monotonic() % period_s
    if phase_s < share * period_s:
        target[:] = source
    else:
        time.sleep(period_s - phase_s)
"""
_MORE_THAN_CACHE_BYTES = 64_000_000
_MEAN_FREEZE_CYCLE_S = 0.3


def paused_rank(rank: int, share: float, period_s: float) -> Fault:
    """One rank is stopped by a signal for a share of every period."""

    def apply(job: Job) -> None:
        with contextlib.suppress(ProcessLookupError):
            while not job.ended.wait(period_s * (1 - share)):
                os.kill(job.pids[rank], signal.SIGSTOP)
                job.ended.wait(period_s * share)
                os.kill(job.pids[rank], signal.SIGCONT)

    return apply


def frozen_rank(rank: int, share: float) -> Fault:
    """One rank's control group is frozen at random moments, for about this share of the time."""

    def apply(job: Job) -> None:
        chance = random.Random(1)
        mean_frozen_s = _MEAN_FREEZE_CYCLE_S * share
        mean_thawed_s = _MEAN_FREEZE_CYCLE_S - mean_frozen_s
        with freezer([job.pids[rank]]) as switch:
            while not job.ended.wait(chance.expovariate(1 / mean_thawed_s)):
                switch.write_text("1")
                job.ended.wait(chance.expovariate(1 / mean_frozen_s))
                switch.write_text("0")

    return apply


def rationed_rank(rank: int, cores: float) -> Fault:
    """One rank has a CPU quota."""

    def apply(job: Job) -> None:
        with _quota([job.pids[rank]], cores, period_us=20_000):
            job.ended.wait()

    return apply


def rationed_job(cores: float) -> Fault:
    """All ranks share one CPU quota, as they do in a container with too low a limit."""

    def apply(job: Job) -> None:
        with _quota(job.pids, cores, period_us=100_000):
            job.ended.wait()

    return apply


def ranks_on_one_core(job: Job) -> None:
    """Every thread of every rank is pinned to the same core, as by a wrong binding option."""
    core = max(os.sched_getaffinity(job.pids[0]))
    for pid in job.pids:
        for thread in psutil.Process(pid).threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, {core})


def idle_priority_rank(rank: int, share: float) -> Fault:
    """One rank has the lowest priority, and gives way to a process that wants this share of its core."""

    def apply(job: Job) -> None:
        pids = [job.pids[rank]]
        idle = {"cpu.idle": "1"}
        neighbour = _bursts(share, period_s=0.05, copied_bytes=1)
        with limited("cpu", idle, idle, pids), running(_beside(pids, neighbour, 1)):
            job.ended.wait()

    return apply


def busy_neighbours(count: int, beside_rank: int | None = None) -> Fault:
    """Other processes spin on the cores of one rank, or on those of all ranks if none is given."""

    def apply(job: Job) -> None:
        pids = job.pids
        if beside_rank is not None:
            pids = [job.pids[beside_rank]]
        with running(_beside(pids, _SPIN, count)):
            job.ended.wait()

    return apply


def copying_neighbours(count: int, share: float, period_s: float) -> Fault:
    """Other processes copy large blocks of memory on the cores of all ranks, for a share of every period."""

    def apply(job: Job) -> None:
        neighbour = _bursts(share, period_s, _MORE_THAN_CACHE_BYTES)
        with running(_beside(job.pids, neighbour, count)):
            job.ended.wait()

    return apply


def _quota(pids: list[int], cores: float, period_us: int) -> contextlib.AbstractContextManager[None]:
    quota_us = round(period_us * cores)
    v1_limits = {"cpu.cfs_period_us": str(period_us), "cpu.cfs_quota_us": str(quota_us)}
    v2_limits = {"cpu.max": f"{quota_us} {period_us}"}
    return limited("cpu", v1_limits, v2_limits, pids)


def _bursts(share: float, period_s: float, copied_bytes: int) -> list[str]:
    """A command that copies a block of memory over and over for a share of every period, and otherwise sleeps."""
    return [sys.executable, "-c", _BURSTS, str(share), str(period_s), str(copied_bytes)]


def _beside(pids: list[int], command: list[str], count: int) -> list[list[str]]:
    """Copies of a command, pinned to the cores of each of these processes in turn."""
    commands = []
    for number in range(count):
        cores = os.sched_getaffinity(pids[number % len(pids)])
        commands.append(["taskset", "-c", ",".join(map(str, cores)), *command])
    return commands
