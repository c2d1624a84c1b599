"""Starting a job's processes on their hosts, each under a keeper, and waiting for their end."""

import contextlib
import math
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from hvbench.launch import keeper
from hvbench.launch.commands import python_module
from hvbench.launch.processes import shell_status
from hvbench.launch.signals import StopSignals, stop_signals_blocked
from hvbench.terminal import shell_words

RemoteShell = Callable[[list[str]], list[str]]
"""Turns words for another host's shell into the command that gives them to it, such as one of ssh."""

_POLL_S = 0.05
# After one rank has failed, the others have this long to finish a save and say what happened.
_GRACE_S = 15.0
_NEEDED_TO_START_PYTHON = re.compile(r"PYTHON[A-Z]*|LD_LIBRARY_PATH")
# Each host has its own GPUs. horovodrun keeps the same variables back.
_NOT_PASSED_ON = re.compile(r"BASH_FUNC_.*|OLDPWD|.*CUDA_VISIBLE_DEVICES|_HOROVOD_SECRET_KEY")


@dataclass(frozen=True)
class RankStart:
    number: int
    spec: keeper.RankSpec
    remote_shell: RemoteShell | None
    """None on this host."""


@dataclass(frozen=True)
class JobEnd:
    failed_number: int | None
    """The first process that ended with a status other than 0."""
    failed_status: int | None
    was_asked_to_stop: bool
    was_ended_at_once: bool

    @property
    def failure(self) -> str | None:
        """What went wrong. A sweep looks for these words in a run's log."""
        if self.failed_number is not None:
            return (
                f"The job failed. The first rank to end was:\nProcess name: {self.failed_number}\n"
                f"Exit code: {self.failed_status}"
            )
        return "The job was ended at once." if self.was_ended_at_once else None


def variables_for_ranks(environment: Mapping[str, str]) -> dict[str, str]:
    """The part of the launcher's environment that the ranks on all hosts get."""
    variables = {name: value for name, value in environment.items() if not _NOT_PASSED_ON.fullmatch(name)}
    return variables | {"PYTHONUNBUFFERED": "1"}


def run_ranks(starts: Sequence[RankStart], stop_within_s: float = math.inf) -> JobEnd:
    """Runs the processes to their end. After a stop signal, those left after `stop_within_s` are killed."""
    with StopSignals() as stop, contextlib.ExitStack() as held:
        ranks = []
        for start in starts:
            rank = _Rank(start)
            held.callback(rank.close)
            ranks.append(rank)
        failed = _supervise(ranks, stop, stop_within_s)
    return JobEnd(
        failed_number=failed.number if failed else None,
        failed_status=shell_status(failed.process.returncode) if failed else None,
        was_asked_to_stop=bool(stop.received),
        was_ended_at_once=stop.is_insistent,
    )


class _Rank:
    """The launcher's end of one rank's keeper."""

    def __init__(self, start: RankStart) -> None:
        self.number = start.number
        command = python_module(keeper.__name__)
        first_lines = [start.spec.as_line()]
        if start.remote_shell:
            script = f'read -r exports; eval "$exports"; exec {shell_words(*command)}'
            command = start.remote_shell(["exec", "sh", "-c", script])
            first_lines.insert(0, _python_exports(start.spec.variables))
        # ssh, or srun in its place, must outlive a signal to the whole job until the rank has saved.
        with stop_signals_blocked():
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        self._copiers = [
            threading.Thread(target=self._copy, args=(self.process.stdout, "stdout"), daemon=True),
            threading.Thread(target=self._copy, args=(self.process.stderr, "stderr"), daemon=True),
        ]
        for copier in self._copiers:
            copier.start()
        self.tell("\n".join(first_lines))

    def tell(self, line: str) -> None:
        """Sends the keeper a line. A keeper that has ended misses nothing."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line.encode(errors="surrogateescape") + b"\n")
            self.process.stdin.flush()

    def _copy(self, source: IO[bytes], stream_name: str) -> None:
        stream = getattr(sys, stream_name)
        for line in source:
            text = line.decode(errors="replace").removesuffix("\n")
            stream.write(f"[{self.number}]<{stream_name}>:{text}\n")
            stream.flush()

    def close(self) -> None:
        """Kills the rank if it still runs, and shows the rest of its output."""
        self.tell(keeper.KILL)
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:  # Its host does not answer.
            self.process.kill()
        for copier in self._copiers:
            copier.join(2)


def _python_exports(variables: dict[str, str]) -> str:
    """One line of shell, which sets what another host needs before the keeper can read the rest."""
    assignments = []
    for name, value in variables.items():
        if _NEEDED_TO_START_PYTHON.fullmatch(name) and "\n" not in value:
            assignments.append(f"{name}={value}")
    return shell_words("export", *assignments)


def _supervise(ranks: list[_Rank], stop: StopSignals, stop_within_s: float) -> _Rank | None:
    """Waits until the ranks have ended or must be killed. Returns the first one that failed."""
    failed = None
    deadline_s = math.inf
    has_asked = False
    while time.monotonic() < deadline_s and not stop.is_insistent:
        statuses = [rank.process.poll() for rank in ranks]
        failures = [rank for rank in ranks if rank.process.returncode]
        if failed is None and failures:
            failed = failures[0]
            deadline_s = min(deadline_s, time.monotonic() + _GRACE_S)
        if None not in statuses:
            break
        if (failed or stop.received) and not has_asked:
            has_asked = True
            deadline_s = min(deadline_s, time.monotonic() + stop_within_s)
            for rank in ranks:
                rank.tell(keeper.STOP)
        time.sleep(_POLL_S)
    return failed
