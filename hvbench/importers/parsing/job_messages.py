"""What NCCL, TensorFlow and mpirun print around a program's output: its ranks and hosts, its GPUs, and a crash."""

import re

from hvbench import units
from hvbench.importers.capture import Capture, Ending

_RANK = re.compile(r"(?P<host>[\w.-]+):\d+:\d+ \[\d+\] NCCL INFO .*\brank (?P<rank>\d{1,5}) nranks (?P<size>\d{1,5})\b")
_GPU = re.compile(r"physical GPU \(device: \d+, name: ([^,]+),")
_FAILURE = re.compile(r"KeyboardInterrupt|tensorflow\.\S+Error: |mpirun (?:noticed|detected) that ")
_MESSAGE_CHARACTERS = 200


class JobMessages:
    """Gathers these messages into a capture. Give it every line, and then call `finish`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._hosts_by_size: dict[int, dict[int, str]] = {}
        """For each size of communicator, the host of each rank."""

    def take(self, text: str) -> None:
        capture = self._capture
        rank = _RANK.match(text)
        if rank:
            hosts = self._hosts_by_size.setdefault(int(rank["size"]), {})
            hosts[int(rank["rank"])] = rank["host"]
            capture.collectives = "nccl"
            capture.on_gpus = True
            return
        gpu = _GPU.search(text)
        if gpu:
            capture.on_gpus = True
            capture.config["import.gpu_name"] = gpu[1]
        elif capture.ending is None and _FAILURE.match(text):
            capture.ending = Ending("stopped" if "KeyboardInterrupt" in text else "failed", text[:_MESSAGE_CHARACTERS])

    def finish(self) -> None:
        """Sets the capture's ranks from the largest communicator. Smaller ones number their ranks anew."""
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
