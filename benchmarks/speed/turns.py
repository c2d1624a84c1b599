"""Timing programs in turns.

A shared machine's speed can halve from one second to the next. So the programs are all alive, all but one are frozen,
and they change places about twice a second. Each is timed from outside, on a clock that runs only during its turns.
"""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from scipy import stats

_POLL_S, _BLOCKS = 0.005, 10
_SPARE_BYTES = 1 << 30


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    environment: dict[str, str]
    log: Path | None
    """It gains a line with each step. None stands for what the program prints."""
    work_in_step: Callable[[int], float]
    step_line: bytes = rb""
    """The pattern with which a step's line begins."""


class Running:
    def __init__(self, program: Program, process: subprocess.Popen, output: Path) -> None:
        self.program, self._process, self._output = program, process, output
        self._family: list[psutil.Process] = []
        self._log = program.log or output
        self._steps = 0
        self._read_bytes = 0

    def steps_done(self) -> int:
        if self._process.poll() is not None:
            raise SystemExit(f"{self.program.name} ended by itself. See {self._output}.")
        if psutil.virtual_memory().available < _SPARE_BYTES:  # Before the kernel ends somebody else's process.
            raise SystemExit(f"Stopped, because the machine's memory was nearly full while {self.program.name} ran.")
        with contextlib.suppress(FileNotFoundError):
            if self._log.stat().st_size > self._read_bytes:
                self._read_new_lines()
        return self._steps

    def _read_new_lines(self) -> None:
        with self._log.open("rb") as log:
            log.seek(self._read_bytes)
            for line in log:
                if not line.endswith(b"\n"):  # It is still being written.
                    return
                self._read_bytes += len(line)
                if re.match(self.program.step_line, line):
                    self._steps += 1

    def warm_up(self, steps: int) -> None:
        while self.steps_done() < steps:
            time.sleep(_POLL_S)
        self._family = self._descendants()
        self.freeze()

    def _descendants(self) -> list[psutil.Process]:
        return psutil.Process(self._process.pid).children(recursive=True)

    def freeze(self) -> None:
        self._signal(self._family, psutil.Process.suspend)

    def thaw(self) -> None:
        self._signal(self._family, psutil.Process.resume)

    def kill(self) -> None:
        if self._process.poll() is None:
            self._family = self._descendants()
        self._signal(self._family, psutil.Process.kill)
        self._process.kill()
        self._process.wait()

    @staticmethod
    def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                send(process)

    def peak_rank_bytes(self) -> int:
        """The kernel's high-water mark of the largest process."""
        statuses = (Path(f"/proc/{own.pid}/status").read_text() for own in self._family if own.is_running())
        return 1024 * max(int(text.split("VmHWM:")[1].split()[0]) for text in statuses if "VmHWM:" in text)


@contextlib.contextmanager
def warmed_up(program: Program, output: Path, steps: int) -> Iterator[Running]:
    """Frozen, just after a step."""
    with output.open("wb") as file:
        process = subprocess.Popen(
            program.command, env=program.environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    running = Running(program, process, output)
    try:
        running.warm_up(steps)
        yield running
    finally:
        running.kill()


class _Track:
    """One program's part in a race. It starts and ends at the end of a step."""

    def __init__(self, running: Running) -> None:
        self._running, self.steps = running, running.steps_done()
        self.turn_edges_s, self.step_ends_s, self.work = [0.0], [0.0], [0.0]

    def take_turn(self, least_s: float, to_end_of_step: bool) -> None:
        self._running.thaw()
        started_s = time.perf_counter()
        while True:
            time.sleep(_POLL_S)
            done, elapsed_s = self._running.steps_done(), time.perf_counter() - started_s
            if ended := done > self.steps:
                self.step_ends_s.append(self.turn_edges_s[-1] + elapsed_s)
                self.work.append(self.work[-1] + sum(map(self._running.program.work_in_step, range(self.steps, done))))
                self.steps = done
            if elapsed_s >= least_s and (ended or not to_end_of_step):
                break
        self._running.freeze()
        self.turn_edges_s.append(self.turn_edges_s[-1] + elapsed_s)

    def step_ends_in_turns(self) -> np.ndarray:
        return np.interp(self.step_ends_s, self.turn_edges_s, np.arange(len(self.turn_edges_s)))

    def speeds(self, edges_in_turns: np.ndarray) -> np.ndarray:
        edges_s = np.interp(edges_in_turns, np.arange(len(self.turn_edges_s)), self.turn_edges_s)
        return np.diff(np.interp(edges_s, self.step_ends_s, self.work)) / np.diff(edges_s)


@dataclass(frozen=True)
class Race:
    speeds: tuple[float, float]
    """Work a second."""
    ratio: float
    """Of the first's speed to the second's."""
    low: float
    high: float
    blocks: int


def race(first: Running, second: Running, steps: int, seconds: float, whole_steps: bool, turn_s: float = 0.5) -> Race:
    """Until both have had `steps`, and the second `seconds`.

    `whole_steps` freezes only between steps, which a capped link needs: it would go on sending what is queued.
    """
    ours, theirs = tracks = _Track(first), _Track(second)
    while min(len(track.step_ends_s) for track in tracks) <= steps or theirs.step_ends_s[-1] < seconds:
        # A program that is far ahead in steps needs less time.
        is_ahead = not whole_steps and len(ours.step_ends_s) > len(theirs.step_ends_s)
        ours.take_turn(turn_s / 2 if is_ahead else turn_s, whole_steps)
        theirs.take_turn(turn_s, whole_steps)
    coarser, finer = sorted(tracks, key=lambda track: len(track.step_ends_s))
    ends = coarser.step_ends_in_turns()
    if not whole_steps:  # Its last step must reach beyond the last block.
        finer.take_turn(0, to_end_of_step=True)
    edges = ends[np.unique(np.linspace(0, len(ends) - 1, _BLOCKS + 1).round().astype(int))]
    logs = np.log(ours.speeds(edges) / theirs.speeds(edges))
    speeds = tuple(float(track.speeds(edges[[0, -1]])[0]) for track in (ours, theirs))
    ratio, doubt = speeds[0] / speeds[1], float(np.exp(stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)))
    return Race(speeds, ratio, ratio / doubt, ratio * doubt, len(logs))
