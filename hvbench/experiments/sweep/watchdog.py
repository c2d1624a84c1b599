"""One launch under watch: it ends by itself, is asked to stop, or hangs."""

import ctypes
import re
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hvbench import units
from hvbench.experiments.remote import START_TIMEOUT_S
from hvbench.launcher import shell_words

_POLL_S, _PR_SET_PDEATHSIG = 0.2, 1
_STEP = re.compile(rb"<stdout>:(step [\d,]+/[\d,]+)")
_PREFIX = re.compile(r"^\[[\d,]+\]<std\w+>:")
_ERROR = re.compile(r"(\w+\.)*\w*(Error|Exception): .+")
_EXIT = re.compile(r"Process name: (\d+)\s+Exit code: (-?\d+)")
_TAIL_BYTES = 200_000


@dataclass(frozen=True)
class Ending:
    hung: str | None
    last_words: str
    """The launcher's best account of a failure."""


def watch(
    command: list[str],
    environment: dict[str, str],
    log: Path,
    stall_s: float,
    on_tick: Callable[[str | None], bool],
) -> Ending:
    """`on_tick` gets the last step that was printed, and says whether the launch may go on."""
    with log.open("ab", buffering=0) as output, log.open("rb") as written:
        output.write(f"$ {shell_words(*command)}\n".encode(errors="backslashreplace"))
        start = written.seek(0, 2)
        process = _started(command, environment, output.fileno())
        try:
            heard_s, step, hung = time.monotonic(), None, None
            while process.poll() is None and not hung and on_tick(step):
                time.sleep(_POLL_S)
                # Horovod's warnings about a stall go to standard error, and are no sign of life.
                if b"<stdout>" in (new := written.read()):
                    heard_s, step = time.monotonic(), [step, *(found.decode() for found in _STEP.findall(new))][-1]
                if time.monotonic() - heard_s > (limit_s := stall_s if step else max(stall_s, START_TIMEOUT_S)):
                    hung = f"No progress for {units.duration(limit_s)} {f'after {step}' if step else 'in start-up'}."
        finally:
            process.kill()
            process.wait()
        written.seek(max(start, written.seek(0, 2) - _TAIL_BYTES))
        return Ending(hung, _last_words(written.read().decode(errors="replace"), process.returncode))


def _started(command: list[str], environment: dict[str, str], output: int) -> subprocess.Popen[bytes]:
    libc = ctypes.CDLL(None)

    def prepare() -> None:
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # Slurm signals every process of a job, and horovodrun would kill the ranks before they have saved.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})

    # horovodrun pastes its working directory into a shell command without quotes.
    return subprocess.Popen(
        command,
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=prepare,
    )


def _last_words(text: str, status: int) -> str:
    first_exit = _EXIT.search(text)
    if first_exit and (code := int(first_exit[2])) in {
        128 + number for number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)
    }:
        hint = ", as the kernel does when memory is full" * (code == 128 + signal.SIGKILL)
        return f"Rank {first_exit[1]} was ended by {signal.Signals(code - 128).name}{hint}."
    lines = [_PREFIX.sub("", line).strip() for line in text.splitlines()]
    errors = [line.removeprefix("Error: ") for line in lines if _ERROR.fullmatch(line)]
    return errors[0][:500] if errors else f"The launcher exited with status {status}."
