"""Kills a rank, an agent or the launcher at random, again and again, and checks the run after each kill.

Usage: python -m benchmarks.soak SCRATCH_FOLDER [KILLS [SEED]]    (100 kills take about 40 minutes)
"""

import contextlib
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common import hvbench_json
from hvbench.launch.commands import local_launch
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run

VICTIMS = ("rank 0", "rank 1", "agent", "launcher")
# With a save at every second step, most kills fall into one.
SETTINGS = ["--set=batch.size=4", "--set=checkpoint.every_steps=2", "--set=checkpoint.keep=2"]
GONE_WITHIN_S = 60
STARTED_WITHIN_S = 300
SHARE_IN_START_UP = 0.2


@dataclass
class Kill:
    """What one kill left behind."""

    when: str
    survivors: list[psutil.Process]
    status: str | None
    """The run's status afterwards, or None if it had not begun."""
    blamed: str | None
    """The rank that the run names as killed, such as "rank 1"."""


def start(run: Path, steps: int) -> psutil.Popen:
    train = ["hvbench", "train", "deep-mnist", "--run-dir", str(run), "--steps", str(steps), *SETTINGS]
    if (run / "run.json").exists():
        train.append("--resume")
    command, environment = local_launch(2, train)
    with run.with_suffix(".log").open("ab") as log:
        return psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def wait_for(condition: Callable[[], object], limit_s: float, what: str) -> None:
    deadline_s = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline_s, f"waited {limit_s} s for {what}"
        time.sleep(0.05)


def find(job: psutil.Popen, victim: str) -> psutil.Process | None:
    if victim == "launcher":
        return job
    for process in job.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            module = process.cmdline()[3:4]
            is_rank = module == ["hvbench"] and f"rank {process.environ().get('HOROVOD_RANK')}" == victim
            is_agent = module == ["hvbench.monitors.agent"] and victim == "agent"
            if is_rank or is_agent:
                return process
    return None


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_once(run: Path, victim: str, dice: random.Random) -> Kill:
    steps_file = run / f"launch-{len(list(run.glob('launch-*')))}/host-0/steps-rank-1.csv"
    in_start_up = victim != "agent" and dice.random() < SHARE_IN_START_UP
    job = start(run, 10**6)
    everyone = []
    try:
        wait_for(lambda: find(job, victim) and (in_start_up or steps_file.exists()), STARTED_WITHIN_S, victim)
        time.sleep(dice.uniform(0, 10 if in_start_up else 1.5))
        everyone = [job, *job.children(recursive=True)]
        when = "in training" if steps_file.exists() else "in start-up"
        find(job, victim).kill()
        if when == "in training" and any(run.glob("checkpoints/.*partial*")):
            when = "in a save"
        if victim == "agent":
            size_bytes = steps_file.stat().st_size
            wait_for(lambda: steps_file.stat().st_size > size_bytes + 1000, GONE_WITHIN_S, "training to go on")
            (run / "stop").touch()
        deadline_s = time.monotonic() + GONE_WITHIN_S
        while any(map(is_alive, everyone)) and time.monotonic() < deadline_s:
            time.sleep(0.05)
        survivors = list(filter(is_alive, everyone))
    finally:
        for process in filter(is_alive, everyone or [job, *job.children(recursive=True)]):
            process.kill()
        job.wait()
    if not (run / "run.json").exists():
        return Kill(when, survivors, status=None, blamed=None)
    last = read_run(run).last
    blamed = f"rank {last.fault.rank}" if last.fault and last.fault.kind == "killed" else None
    return Kill(when, survivors, last.status, blamed)


def soak(scratch: Path, kills: int = 100, seed: int = 1) -> Counter[tuple[str, str]]:
    dice = random.Random(seed)
    run = scratch / "killed"
    whole = scratch / "whole"
    struck = Counter()
    scratch.mkdir(parents=True, exist_ok=True)
    for number in range(kills):
        victim = VICTIMS[number] if number < len(VICTIMS) else dice.choice(VICTIMS)
        kill = kill_once(run, victim, dice)
        assert not kill.survivors, kill
        assert kill.status != "running", kill
        if victim.startswith("rank") and kill.when != "in start-up":
            assert kill.blamed == victim, kill
        struck[victim, kill.when] += 1
        print(f"{number + 1}/{kills}: {victim}, {kill.when}", flush=True)
    steps = hvbench_json("report", run)["run"]["steps"] + 5
    for path in (run, whole):
        assert start(path, steps).wait() == 0, f"see {path}.log"
    assert hvbench_json("checkpoint", "diff", run, whole, "--all")["identical"]
    for _, counted in read_run(run)[tables.STEPS].groupby("rank")["step"]:
        assert counted.tolist() == list(range(steps))
    print(f"After {kills} kills, step {steps:,} has the bits of an uninterrupted run, and each step counts once.")
    return struck


if __name__ == "__main__":
    kills_by_kind = soak(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
    for (victim, when), count in sorted(kills_by_kind.items()):
        print(f"{count:4} {victim}, {when}")
