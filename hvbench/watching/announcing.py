"""Telling the user of an alert: in the terminal, and through the command of --on-alert."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from hvbench.rundir.manifest import RaisedAlert
from hvbench.terminal import printable

_LAST_COMMANDS_S = 30.0


def tell(text: str) -> None:
    """Writes a line to standard error, because standard output is the job's. A lost stream ends nothing."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"{printable(text)}\n")
        sys.stderr.flush()


def warn(text: str) -> None:
    tell(f"hvbench: Warning: {text}")


class Announcer:
    def __init__(self, run_dir: Path, command: str | None) -> None:
        self._run_dir = run_dir
        self._command = command
        self._threads: list[threading.Thread] = []

    def announce(self, alert: RaisedAlert) -> None:
        tell(f"hvbench: Alert ({alert.kind}): {alert.summary}")
        if self._command:
            text = json.dumps(alert.model_dump(exclude={"closed_s"}) | {"run_dir": str(self._run_dir)})
            thread = threading.Thread(target=_run, args=(self._command, text), daemon=True)
            thread.start()
            self._threads.append(thread)

    def wait(self) -> None:
        """Gives the commands that are still running some time to end."""
        deadline_s = time.monotonic() + _LAST_COMMANDS_S
        for thread in self._threads:
            thread.join(max(0.0, deadline_s - time.monotonic()))


def _run(command: str, alert_json: str) -> None:
    """The alert goes to the command's input, and never into its words."""
    try:
        status = subprocess.run(command, shell=True, input=f"{alert_json}\n", text=True, stdout=2).returncode
    except OSError as error:
        warn(f"The command of --on-alert did not start: {error}.")
        return
    if status:
        warn(f"The command of --on-alert ended with status {status}.")
