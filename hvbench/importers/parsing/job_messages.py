"""What NCCL, the frameworks and mpirun print around a program's output: its ranks and hosts, its GPUs, and a crash."""

import re

from hvbench import units
from hvbench.importers.capture import Capture, Ending
from hvbench.importers.parsing.nccl_log import NcclLog

_GPU = re.compile(r"(?:physical GPU \(| MB memory:  -> )device: \d+, name: ([^,]+),")
_FAILURE = re.compile(
    r"KeyboardInterrupt|(?:tensorflow|torch|horovod)\.\S*Error: |RuntimeError: (?:CUDA|NCCL) "
    r"|mpirun (?:noticed|detected) that |\[E.{0,100}?\] Watchdog caught collective operation timeout"
)
_MESSAGE_CHARACTERS = 200


class JobMessages:
    """Gathers these messages into a capture. Give it every line, and then call `finish`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.nccl = NcclLog()

    def take(self, text: str) -> None:
        if not self.nccl.take(text):
            take_framework_message(text, self._capture)

    def finish(self) -> None:
        self.nccl.fill(self._capture)


def take_framework_message(text: str, capture: Capture) -> None:
    """Notes a GPU that the line names, or the first crash."""
    gpu = _GPU.search(text) if "name: " in text else None
    if gpu:
        capture.on_gpus = True
        capture.config["import.gpu_name"] = gpu[1]
    elif capture.ending is None and _FAILURE.match(text):
        capture.ending = Ending("stopped" if "KeyboardInterrupt" in text else "failed", text[:_MESSAGE_CHARACTERS])


def ranks_summary(capture: Capture) -> str:
    summary = units.counted(capture.ranks or 0, "rank")
    if capture.rank_hosts:
        summary += f" on {units.counted(len(set(capture.rank_hosts)), 'host')}"
    return summary
