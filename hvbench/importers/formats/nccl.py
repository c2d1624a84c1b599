"""What any job prints that runs on NCCL: its ranks and their hosts, its GPUs, and a crash."""

import re

from hvbench import units
from hvbench.importers.capture import Capture
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source

_SIGN = re.compile(r" NCCL (?:INFO|WARN) ")
_RANK = re.compile(r"([\w.-]+):\d+:\d+ \[\d+\] NCCL INFO .*\brank (\d{1,5}) nranks (\d{1,5})\b")
_GPU = re.compile(r"physical GPU \(device: \d+, name: ([^,]+),")
_FAILURE = re.compile(r"KeyboardInterrupt|tensorflow\.\S+Error: |mpirun (?:noticed|detected) that ")


class JobMessages:
    """Gathers into a capture what NCCL, TensorFlow and mpirun say around a program's own output."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._hosts_by_size: dict[int, dict[int, str]] = {}

    def take(self, line: str) -> None:
        capture = self._capture
        if rank := _RANK.match(line):
            self._hosts_by_size.setdefault(int(rank[3]), {})[int(rank[2])] = rank[1]
            capture.collectives = "nccl"
            capture.on_gpus = True
        elif gpu := _GPU.search(line):
            capture.on_gpus = True
            capture.config["import.gpu_name"] = gpu[1]
        elif capture.ending is None and _FAILURE.match(line):
            capture.ending = ("stopped" if "KeyboardInterrupt" in line else "failed", line[:200])

    def settle_ranks(self) -> None:
        """The job is the largest communicator. Smaller ones number their ranks anew."""
        if not self._hosts_by_size:
            return
        capture = self._capture
        size = max(self._hosts_by_size)
        capture.ranks = max(capture.ranks or 0, size)
        hosts = self._hosts_by_size[size]
        if hosts.keys() == set(range(capture.ranks)):
            capture.rank_hosts = [hosts[rank] for rank in range(capture.ranks)]


def ranks_summary(capture: Capture) -> str:
    summary = units.counted(capture.ranks or 0, "rank")
    if capture.rank_hosts:
        summary += f" on {units.counted(len(set(capture.rank_hosts)), 'host')}"
    return summary


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    capture = Capture("")
    messages = JobMessages(capture)
    for _, line in source.lines():
        messages.take(line)
    messages.settle_ranks()
    if not capture.ranks:
        raise NothingUsable(f"{source.path} has NCCL's messages, but none that gives a rank. Set NCCL_DEBUG=INFO.")
    capture.summary = ranks_summary(capture)
    return capture
