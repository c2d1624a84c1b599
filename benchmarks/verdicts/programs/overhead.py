"""How much slower a job is under `hvbench monitor`.

A machine's speed drifts by more than the 1% that is in question. So a watched and a plain job take turns of a second,
and the one that waits is frozen with all of its processes, the monitor's too. Timers that fall due meanwhile fire in
the next turn and are counted, so the result errs against the monitor. A process also keeps a speed of its own from its
memory's layout, so the interval is taken over pairs of launches and not over turns. Most of that came from glibc's
malloc, which in some launches returns each step's tensors to the kernel, so both jobs have it keep its memory.
"""

import contextlib
import json
import math
import os
import statistics
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from scipy import stats

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job, launch_command
from benchmarks.verdicts.programs.launches import announcements, copy_program, monitor, started, with_agents
from benchmarks.verdicts.targets import Target
from hvbench import units

PAIRS = 6
SETUPS = {1: "a core to spare", 2: "no core to spare"}
"""By the job's ranks, on two cores."""
_TURNS = 8
_UNTIMED_TURNS = 2  # The first warms up, and the job's end follows the last.
_OPTIONS = f"--turns {_TURNS + _UNTIMED_TURNS} --batch-size 40"
_STEADY_MALLOC = ["env", f"MALLOC_MMAP_THRESHOLD_={2**25}", f"MALLOC_TRIM_THRESHOLD_={2**30}"]


@dataclass(frozen=True)
class Pair:
    """The mean step of each turn."""

    plain_s: list[float]
    watched_s: list[float]

    @property
    def ratio(self) -> float:
        return sum(self.watched_s) / sum(self.plain_s)


class _Player:
    def __init__(self, process: subprocess.Popen, folder: Path) -> None:
        self._process = process
        self._pipe = folder / "turn"
        self._turns = announcements(process, "TURN")
        self._frozen: list[psutil.Process] = []

    def take_turn(self) -> float:
        step_s = self._train()
        self._frozen = with_agents(self._process, self._pipe.parent)
        for process in self._frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        return step_s

    def finish(self) -> None:
        self._train()
        self._process.communicate()
        assert self._process.returncode == 0, f"the job in {self._pipe.parent} failed"

    def _train(self) -> float:
        for process in self._frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        self._pipe.write_bytes(b".")
        return next(self._turns)["step_s"]


def measure_pair(ranks: int, number: int, folder: Path) -> Pair:
    own = folder / "overhead" / f"ranks-{ranks}-pair-{number}"
    job = Job(SCRIPTS / "in_turns.py", "torchrun", _OPTIONS, ranks=ranks)
    result = own / "pair.json"
    if result.exists():
        return Pair(**json.loads(result.read_text()))
    pair = Pair([], [])
    with contextlib.ExitStack() as running:
        plain = _start(running, job, own / "plain", [])
        watched = _start(running, job, own / "watched", monitor(own / "watched"))
        order = [(plain, pair.plain_s), (watched, pair.watched_s)]
        if number % 2:
            order.reverse()
        for player, _ in order:
            player.take_turn()
        for player, steps_s in order * _TURNS:
            steps_s.append(player.take_turn())
        plain.finish()
        watched.finish()
    result.write_text(json.dumps(asdict(pair)))
    return pair


def _start(running: contextlib.ExitStack, job: Job, folder: Path, watcher: list[str]) -> _Player:
    copy_program(job, folder)
    os.mkfifo(folder / "turn")
    errors = running.enter_context((folder / "output.txt").open("wb"))
    command = launch_command(job, [*watcher, *_STEADY_MALLOC])
    return _Player(running.enter_context(started(command, folder, stdout=subprocess.PIPE, stderr=errors)), folder)


def target(ranks: int, pairs: list[Pair]) -> Target:
    logs = [math.log(pair.ratio) for pair in pairs]
    slowdown = math.expm1(statistics.mean(logs))
    low, high = map(math.expm1, stats.ttest_1samp(logs, 0).confidence_interval())
    interval = f"{low:+.2%} to {high:+.2%}"
    name = f"Slower under `monitor`, with {SETUPS[ranks]}"
    return Target(name, f"{slowdown:+.2%}", "under 1%", slowdown < 0.01, interval, high < 0.01)


def section(pairs_by_ranks: dict[int, list[Pair]]) -> list[str]:
    rows = [
        [ranks, number, units.duration(statistics.mean(pair.plain_s)), f"{pair.ratio - 1:+.2%}"]
        for ranks, pairs in pairs_by_ranks.items()
        for number, pair in enumerate(pairs)
    ]
    return [
        "## Overhead",
        f"In each pair, a plain DDP job and a watched one take {_TURNS} turns of 20 steps, while the other is frozen. "
        "One rank leaves a core to the monitor. Two fill both cores, so all that it computes is taken from them.",
        markdown_table(["Ranks", "Pair", "Plain step", "Slower under `monitor`"], rows),
    ]
