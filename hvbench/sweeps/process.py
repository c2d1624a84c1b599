"""The launcher of one run as a process: its output goes into the run's log, without the secrets."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import Self

from hvbench.launch.processes import die_with_parent
from hvbench.rundir.credentials import Secrets
from hvbench.terminal import shell_words

_READ_BYTES = 1 << 16
_LONGEST_LINE_BYTES = 1 << 24
_LAST_OUTPUT_S = 1.0
_KEPT_LINES = 2000
_STEP = re.compile(r"<stdout>:(step [\d,]+/[\d,]+)")
_PREFIX = re.compile(r"^\[[\d,]+\]<std\w+>:")
_ERROR = re.compile(r"(\w+\.)*\w*(Error|Exception): .+")
_EXIT = re.compile(r"Process name: (\d+)\s+Exit code: (-?\d+)")
_CRASHES = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)


class RunProcess:
    """It starts when it is made, and is killed when its `with` ends."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path, secrets: Secrets) -> None:
        self.step: str | None = None
        """The last that was printed, such as `step 20/100`."""
        self.printed_lines = 0
        """By the ranks on standard output. Horovod's warnings of a stall go to standard error."""
        self._secrets = secrets
        self._unfinished_line = b""
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._log = log.open("ab", buffering=0)
        self._write(secrets.hidden_in(f"$ {shell_words(*command)}\n"))
        self._output, writing_end = os.pipe()
        try:
            self._process = _started(command, environment, writing_end)
        finally:
            os.close(writing_end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        # Ranks that outlive the launcher may keep the pipe open.
        end_s = time.monotonic() + _LAST_OUTPUT_S
        while time.monotonic() < end_s and self._read(wait_s=0):
            pass
        self._take(self._unfinished_line)
        os.close(self._output)
        self._log.close()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask_to_stop(self) -> None:
        """The launcher passes this on to the ranks of every host, which save and end."""
        self._process.terminate()

    def follow(self, seconds: float) -> None:
        """Copies its output into the log for so long."""
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0:
            if not self._read(left_s):
                time.sleep(max(0.0, end_s - time.monotonic()))

    def last_words(self) -> str:
        """The best account of a failure, once it has ended."""
        first_exit = _EXIT.search("\n".join(self._last_lines))
        if first_exit and int(first_exit[2]) - 128 in _CRASHES:
            crash = signal.Signals(int(first_exit[2]) - 128)
            hint = ", as the kernel does when memory is full" if crash == signal.SIGKILL else ""
            return f"Rank {first_exit[1]} was ended by {crash.name}{hint}."
        for line in self._last_lines:
            said = _PREFIX.sub("", line).strip()
            if _ERROR.fullmatch(said):
                return said.removeprefix("Error: ")[:500]
        return f"The launcher exited with status {self._process.returncode}."

    def _read(self, wait_s: float) -> bool:
        """Returns whether there was any output. Only whole lines are taken, so that no secret is cut in two."""
        if not select.select([self._output], [], [], wait_s)[0]:
            return False
        received = os.read(self._output, _READ_BYTES)
        lines, line_end, self._unfinished_line = (self._unfinished_line + received).rpartition(b"\n")
        self._take(lines + line_end)
        if len(self._unfinished_line) > _LONGEST_LINE_BYTES:
            self._take(self._unfinished_line)
            self._unfinished_line = b""
        return bool(received)

    def _take(self, output: bytes) -> None:
        text = output.decode(errors="surrogateescape")
        self.printed_lines += text.count("<stdout>")
        if steps := _STEP.findall(text):
            self.step = steps[-1]
        text = self._secrets.hidden_in(text)
        self._last_lines.extend(text.splitlines())
        self._write(text)

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A full disk is the run's to report, at its next save.
            self._log.write(text.encode(errors="backslashreplace"))


def _started(command: list[str], environment: dict[str, str], output: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        env=environment,
        cwd="/",  # Other hosts may lack the sweep's working directory.
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=die_with_parent,
    )
