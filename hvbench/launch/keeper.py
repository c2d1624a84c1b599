"""The parent of one Gloo rank, on the rank's host. It takes its orders from standard input, which `ps` does not show.

The first line is a `RankSpec` as JSON. Each later line is an order. The end of the input means that the launcher
or the connection to it is gone, and the rank is then asked to stop.
"""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable

from hvbench.launch.processes import shell_status
from hvbench.launch.signals import StopSignals

STOP = "stop"
KILL = "kill"
# Time for a rank without a launcher to end its step and save.
_ORPHAN_GRACE_S = 300.0


@dataclasses.dataclass(frozen=True)
class RankSpec:
    """How to start a rank: its command, the variables to add to the host's, and its working directory."""

    command: list[str]
    variables: dict[str, str]
    folder: str

    def as_line(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def _kill(rank: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(rank.pid, signal.SIGKILL)


def _obey(orders: Iterable[str], rank: subprocess.Popen[bytes]) -> None:
    for order in orders:
        if order.strip() == KILL:
            _kill(rank)
        else:
            rank.terminate()
    rank.terminate()
    try:
        rank.wait(_ORPHAN_GRACE_S)
    except subprocess.TimeoutExpired:
        _kill(rank)


def _keep_rank() -> int:
    # Not sys.stdin, which Python cannot close at exit while a thread reads it.
    orders = os.fdopen(os.dup(sys.stdin.fileno()))
    spec = RankSpec(**json.loads(orders.readline()))
    # A scheduler's signal reaches the rank by itself, and this process must stay to report the rank's status.
    with StopSignals():
        rank = subprocess.Popen(
            spec.command,
            env=os.environ | spec.variables,
            cwd=spec.folder if os.path.isdir(spec.folder) else None,  # noqa: PTH112
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=_obey, args=(orders, rank), daemon=True).start()
        status = shell_status(rank.wait())
        _kill(rank)  # What it started would keep the launcher waiting for the end of its output.
    return status


if __name__ == "__main__":
    sys.exit(_keep_rank())
