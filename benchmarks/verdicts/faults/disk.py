"""Faults of the disk that holds a job's data and checkpoints."""

import contextlib
import os
import time
from pathlib import Path

import psutil

from benchmarks.verdicts.faults.job import Fault, Job, limited

_V1_FILE_BY_V2_KEY = {
    "riops": "blkio.throttle.read_iops_device",
    "rbps": "blkio.throttle.read_bps_device",
    "wbps": "blkio.throttle.write_bps_device",
}
_EVICT_EVERY_S = 0.02
_MEASURE_S = 1.5
# The job must still reach its end if it happened to read nothing while it was measured.
_MIN_READ_BYTES_PER_S = 100_000


def slow_reads(reads_per_s: int, rank: int | None = None) -> Fault:
    """The data does not stay in the page cache, and the disk serves few reads: to one rank, or to all together."""

    def apply(job: Job) -> None:
        pids = job.pids
        if rank is not None:
            pids = [job.pids[rank]]
        with _throttled(job.folder, "riops", reads_per_s, pids):
            _keep_data_uncached(job)

    return apply


def narrow_reads(share: float) -> Fault:
    """The data does not stay in the page cache, and the disk delivers a share of the bytes a second that the job wants.

    What the job wants is measured first, so the limit starts a moment after the fault does.
    """

    def apply(job: Job) -> None:
        bytes_before = _bytes_read(job)
        _keep_data_uncached(job, _MEASURE_S)
        wanted_bytes_per_s = (_bytes_read(job) - bytes_before) / _MEASURE_S
        bytes_per_s = max(round(share * wanted_bytes_per_s), _MIN_READ_BYTES_PER_S)
        with _throttled(job.folder, "rbps", bytes_per_s, job.pids):
            _keep_data_uncached(job)

    return apply


def slow_writes(megabytes_per_s: float) -> Fault:
    """The checkpoints go to a slow disk."""

    def apply(job: Job) -> None:
        with _throttled(job.folder, "wbps", round(megabytes_per_s * 1e6), job.pids):
            job.ended.wait()

    return apply


def _bytes_read(job: Job) -> int:
    return sum(psutil.Process(pid).io_counters().read_bytes for pid in job.pids)


def _keep_data_uncached(job: Job, duration_s: float = float("inf")) -> None:
    """Drops the job's prepared data from the page cache again and again, until the time is up or the job ends."""
    deadline_s = time.monotonic() + duration_s
    paths = [path for path in (job.folder / "cache").rglob("*") if path.is_file()]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        while time.monotonic() < deadline_s and not job.ended.wait(_EVICT_EVERY_S):
            for file in files:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _throttled(folder: Path, key: str, rate: int, pids: list[int]) -> contextlib.AbstractContextManager[None]:
    """Limits the processes on the disk that holds `folder`. The key is one of those in the cgroup file `io.max`."""
    disk = _disk_of(folder)
    v1_limits = {_V1_FILE_BY_V2_KEY[key]: f"{disk} {rate}"}
    v2_limits = {"io.max": f"{disk} {key}={rate}"}
    return limited("blkio", v1_limits, v2_limits, pids)


def _disk_of(folder: Path) -> str:
    """The numbers, as MAJOR:MINOR, of the whole disk that holds a folder."""
    device = folder.stat().st_dev
    block = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    if (block / "partition").exists():
        block = block.parent
    return (block / "dev").read_text().strip()
