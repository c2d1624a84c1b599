"""A command that hvbench starts and supervises: a run of a sweep, the demo, a proof, or a user's own program."""

import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Self, overload

import psutil

from hvbench.launch.processes import (
    JOB_TOKEN_VARIABLE,
    die_with_parent,
    kill_processes_of_job,
    kill_with_descendants,
    processes_of_job,
    shell_status,
)
from hvbench.launch.signals import StopSignals, passed_on_to

LineReader = Callable[[str], None]
"""Takes one line of a job's output, with its line end. It is called on another thread."""

# Lines are handed on whole up to this length, so that a reader that hides secrets sees none cut in two.
_LONGEST_LINE_BYTES = 1 << 24
# A process that outlives the job may keep its pipes open, so their end is not awaited for longer.
_LAST_OUTPUT_S = 2.0
# After a job has failed, its hosts' agents have this long to deliver their last records.
_LAST_RECORDS_S = 3.0


class Job:
    """A command with its environment, which can be started, asked to stop and waited for.

    Without `output`, the job runs in the foreground, as if the user had started it: it shares this process's
    terminal, input, output and open files.

    With `output`, the job runs in the background. It has no input and a session of its own, `output` gets each line
    that it prints, and it is killed if this process dies. Its standard error goes to `errors`, if that is given.

    `with Job(...) as job:` starts the job, and at the end kills it and all that it started on this host.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        *,
        output: LineReader | None = None,
        errors: LineReader | None = None,
        folder: str | None = None,
        token: str | None = None,
    ) -> None:
        self._command = command
        self._environment = os.environ if environment is None else environment
        self._output = output
        self._errors = errors
        self._folder = folder
        self._readers: list[threading.Thread] = []
        self.token = token or secrets.token_hex()
        """A text in the environment of all processes of a background job, by which they are found on any host."""
        self.was_asked_to_stop = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Starts the command. The calling thread must outlive a background job, which the kernel kills at its end."""
        if self._output is None:
            self._process = subprocess.Popen(self._command, env=self._environment, cwd=self._folder, close_fds=False)
            return
        self._process = subprocess.Popen(
            self._command,
            env={**self._environment, JOB_TOKEN_VARIABLE: self.token},
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if self._errors else subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        self._start_reader(self._process.stdout, self._output)
        if self._errors:
            self._start_reader(self._process.stderr, self._errors)

    def _start_reader(self, pipe: IO[bytes] | None, take_line: LineReader) -> None:
        reader = threading.Thread(target=_read_lines, args=(pipe, take_line), daemon=True)
        reader.start()
        self._readers.append(reader)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """The exit status as a shell reports it, or None while the job runs."""
        return_code = self._process.poll()
        return None if return_code is None else shell_status(return_code)

    @overload
    def wait(self) -> int: ...

    @overload
    def wait(self, timeout_s: float) -> int | None: ...

    def wait(self, timeout_s: float | None = None) -> int | None:
        """Waits for the job's end and returns its `status`, which is None if the time ran out first."""
        try:
            return shell_status(self._process.wait(timeout_s))
        except subprocess.TimeoutExpired:
            return None

    def stop(self) -> None:
        """Asks the job to stop, with SIGTERM. A later call does nothing, so that a save is not cut short."""
        if not self.was_asked_to_stop:
            self.was_asked_to_stop = True
            self._process.send_signal(signal.SIGTERM)

    def signals_passed_on(self) -> StopSignals:
        """A context in which the stop signals go to the job and do not end this process."""
        if self._output is None:
            return passed_on_to(self._process.send_signal)
        # The terminal's Ctrl-C does not reach a job in another session, so that is passed on too.
        return StopSignals(self._process.send_signal)

    def close(self) -> None:
        """Kills the job and all that it started on this host, and hands on the rest of its output.

        What a job has left running when it ends with status 0 is spared, such as a shared ssh connection.
        """
        if self.status is None:
            kill_with_descendants(self.pid)
        elif self.status != 0:
            psutil.wait_procs(processes_of_job(self.token), timeout=_LAST_RECORDS_S)
        if self.wait() != 0:
            kill_processes_of_job(self.token)
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_S)


def _read_lines(pipe: IO[bytes], take_line: LineReader) -> None:
    with pipe:
        while line := pipe.readline(_LONGEST_LINE_BYTES):
            take_line(line.decode(errors="surrogateescape"))
