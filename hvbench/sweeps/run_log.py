"""The log of one run of a sweep: its command and its output, without the secrets."""

import contextlib
import re
import signal
from collections import deque
from pathlib import Path
from typing import Self

from hvbench.config.credentials import Secrets
from hvbench.terminal import shell_words

_KEPT_LINES = 2000
_LONGEST_QUOTE = 500
_RANK_PREFIX = re.compile(r"^\[[\d,]+\]<std\w+>:")
_ERROR = re.compile(r"(\w+\.)*\w*(Error|Exception): .+")
_FIRST_RANK_TO_END = re.compile(r"Process name: (?P<rank>\d+)\s+Exit code: (?P<status>-?\d+)")
_CRASHES = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)


class RunLog:
    """Appends to the log until its `with` ends. Give a `Job` its two `add_` methods."""

    def __init__(self, path: Path, command: list[str], secrets: Secrets) -> None:
        self.output_lines = 0
        """The lines on standard output so far. Horovod's warnings of a stall go to standard error."""
        self._secrets = secrets
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._file = path.open("ab", buffering=0)
        self._write(secrets.hidden_in(f"$ {shell_words(*command)}\n"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add_output(self, line: str) -> None:
        self.output_lines += 1
        self._add(line)

    def add_error(self, line: str) -> None:
        self._add(line)

    def _add(self, line: str) -> None:
        line = self._secrets.hidden_in(line)
        self._last_lines.append(line)
        self._write(line)

    def _write(self, text: str) -> None:
        # A full disk is the run's to report, at its next save. A leftover process may print after the file is closed.
        with contextlib.suppress(OSError, ValueError):
            self._file.write(text.encode(errors="backslashreplace"))

    def quoted_failure(self) -> str | None:
        """The crash or the first error in the output, for a run that could not record why it failed."""
        output = "".join(list(self._last_lines))
        first_to_end = _FIRST_RANK_TO_END.search(output)
        if first_to_end:
            signal_number = int(first_to_end["status"]) - 128
            if signal_number in _CRASHES:
                return _crash_in_words(first_to_end["rank"], signal.Signals(signal_number))
        for line in output.splitlines():
            text = _RANK_PREFIX.sub("", line).strip()
            if _ERROR.fullmatch(text):
                return text.removeprefix("Error: ")[:_LONGEST_QUOTE]
        return _last_words(first_to_end["rank"], first_to_end["status"], output) if first_to_end else None


def _last_words(rank: str, status: str, output: str) -> str:
    """How a rank ended that raised no exception, as when its shell found no program or its options were wrong."""
    ending = f"Rank {rank} exited with status {status}"
    errors = re.findall(rf"^\[{rank}\]<stderr>: *(\S.*)$", output, re.MULTILINE)
    return f"{ending}: {errors[-1][:_LONGEST_QUOTE]}" if errors else f"{ending}."


def _crash_in_words(rank: str, crash: signal.Signals) -> str:
    if crash == signal.SIGKILL:
        return f"Rank {rank} was ended by SIGKILL, as the kernel does when memory is full."
    return f"Rank {rank} was ended by {crash.name}."
