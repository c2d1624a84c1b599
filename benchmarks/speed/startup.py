"""How much later Deep MNIST's first step ends than a bare start of TensorFlow and Horovod, and in how much memory.

python -m benchmarks.speed.startup FOLDER [--mnist FOLDER] [--rounds 5]
"""

import argparse
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from scipy import stats

from benchmarks.speed.turns import Program, warmed_up
from hvbench.launch.commands import launch_environment, python_module

_LAUNCHER = python_module("hvbench.launch", "--gloo", "-np", 2)
# It stays, so that its memory can be read. Its time ends with the line, and so does not include its exit.
_BARE = (
    "import tensorflow, horovod.tensorflow as hvd; hvd.init(); print('up', flush=True); import time; time.sleep(600)"
)
_STEPS_FOR_PEAK = 20


@dataclass(frozen=True, kw_only=True)
class StartUp:
    """Times are means over the rounds, from the launcher's start. A peak is the largest of any rank in any round."""

    rounds: int
    first_step_s: float
    bare_s: float
    later_s: float
    """`first_step_s` less `bare_s`. `low_s` and `high_s` bound it with 95% confidence."""
    low_s: float
    high_s: float
    peak_bytes: int
    bare_peak_bytes: int


@dataclass(frozen=True)
class _Start:
    seconds: float
    peak_bytes: int


def measure_start_up(folder: Path, mnist: Path | None = None, rounds: int = 5) -> StartUp:
    """Starts the two programs in turns, on two ranks each. Without `mnist` the data is synthetic."""
    folder.mkdir(parents=True, exist_ok=True)
    _start_bare(folder)  # Not counted: it reads the libraries from the disk for both.
    ours = []
    bare = []
    for number in range(rounds):
        # The order changes, so that a drift in the machine's speed favours neither.
        if number % 2:
            bare.append(_start_bare(folder))
        ours.append(_start_training(folder, mnist))
        if not number % 2:
            bare.append(_start_bare(folder))
    differences_s = [one.seconds - other.seconds for one, other in zip(ours, bare, strict=True)]
    later_s = statistics.mean(differences_s)
    doubt_s = float(stats.t.ppf(0.975, rounds - 1) * stats.sem(differences_s))
    return StartUp(
        rounds=rounds,
        first_step_s=statistics.mean(start.seconds for start in ours),
        bare_s=statistics.mean(start.seconds for start in bare),
        later_s=later_s,
        low_s=later_s - doubt_s,
        high_s=later_s + doubt_s,
        peak_bytes=max(start.peak_bytes for start in ours),
        bare_peak_bytes=max(start.peak_bytes for start in bare),
    )


def _start_bare(folder: Path) -> _Start:
    command = [*_LAUNCHER, sys.executable, "-c", _BARE]
    program = Program("bare", command, _environment(), None, _no_work, rb"\[0\]<stdout>:up")
    return _start(program, folder / "startup-bare.log", steps_for_peak=1)


def _start_training(folder: Path, mnist: Path | None) -> _Start:
    run = folder / "startup-run"
    shutil.rmtree(run, ignore_errors=True)
    command = [*_LAUNCHER, *python_module("hvbench", "train", "deep-mnist", "--run-dir", run)]
    if mnist:
        command += ["--data", str(mnist)]
    steps_table = run / "launch-0/host-0/steps-rank-0.csv"
    program = Program("hvbench", command, _environment(), steps_table, _no_work, rb"\d")
    return _start(program, folder / "startup-hvbench.log", _STEPS_FOR_PEAK)


def _start(program: Program, output: Path, steps_for_peak: int) -> _Start:
    started_s = time.perf_counter()
    with warmed_up(program, output, steps=1) as running:
        seconds = time.perf_counter() - started_s
        running.thaw()
        running.warm_up(steps_for_peak)
        return _Start(seconds, running.peak_rank_bytes())


def _environment() -> dict[str, str]:
    return launch_environment() | {"CUDA_VISIBLE_DEVICES": ""}


def _no_work(step: int) -> float:
    return 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the logs and the last run")
    parser.add_argument("--mnist", type=Path, help="without it, the data is synthetic")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("an interval needs two rounds or more")
    result = measure_start_up(options.folder, options.mnist, options.rounds)
    print(f"Bare start: {result.bare_s:.1f} s, {result.bare_peak_bytes / 1e6:,.0f} MB a rank")
    print(f"First step: {result.first_step_s:.1f} s, {result.peak_bytes / 1e6:,.0f} MB a rank")
    print(f"Difference: {result.later_s:+.1f} s ({result.low_s:+.1f} to {result.high_s:+.1f}), {result.rounds} rounds")


if __name__ == "__main__":
    main()
