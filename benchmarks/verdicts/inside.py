"""Runs one case on the lab's host a: it starts the job, applies the fault from outside, and stops the job.

Usage: python -m benchmarks.verdicts.inside NUMBER FOLDER
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.large_corpus import HVBENCH
from benchmarks.verdicts.cases import CASES, WORKLOADS, Case, Workload
from benchmarks.verdicts.faults.job import Job
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training

_FAULT_S = 12.0
_LATE_FAULT_S = 9.0
_MIN_STEPS = 12


def run_folder(folder: Path, number: int) -> Path:
    """The run directory of the case with this number."""
    return folder / f"run-{number:02}"


def lab_command(workload: Workload, link_mbit: int | None = None) -> list[str]:
    """The start of a command that runs the rest in a lab that suits the workload."""
    options = []
    if link_mbit:
        options += ["--link", f"{link_mbit}mbit"]
    if workload.share_cores:
        options.append("--share-cores")
    return [*HVBENCH, "lab", *options, "--"]


def train_command(workload: Workload, folder: Path, run: Path, changes: dict[str, object]) -> list[str]:
    """The command that trains a workload on hosts a and b, with `changes` on top of the workload's settings."""
    each = workload.ranks_per_host
    launch = [workload.launcher, "--network-interfaces", "eth0", "-np", str(2 * each), "-H", f"a:{each},b:{each}"]
    data = []
    if workload.preset.startswith("transformer"):
        data = ["--data", str(folder / "corpus")]
    settings = [f"--set={key}={value}" for key, value in (workload.settings | changes).items()]
    train = ["hvbench", "train", workload.preset, "--run-dir", str(run), *data, *settings]
    return ["horovodrun", "--start-timeout", "120", *launch, *train]


def run_case(case: Case, folder: Path, run: RunDirectory) -> dict[str, float]:
    """Trains under the case's fault, and returns when the fault started, as Unix time under `fault_started_s`."""
    command = train_command(WORKLOADS[case.workload], folder, run.path, case.settings)
    training = subprocess.Popen(command, env=os.environ | case.environment)
    steps_file = run.launch(0) / "host-0/steps-rank-0.csv"

    def wait_for_steps(count: int) -> None:
        while not steps_file.exists() or steps_file.read_bytes().count(b"\n") <= count:
            assert training.poll() is None, "the job ended by itself"
            time.sleep(0.1)

    wait_for_steps(1)
    job = Job(_rank_pids(run), folder, threading.Event())
    fault_s = _FAULT_S
    if case.from_s:
        fault_s = _LATE_FAULT_S
    time.sleep(case.from_s)
    with ThreadPoolExecutor(1) as background:
        started_s = time.time()
        applied = background.submit(_apply_fault, case, job)
        try:
            time.sleep(fault_s)
            wait_for_steps(_MIN_STEPS)
            run.stop_request.touch()
            status = training.wait()
            assert status == 0, f"the job ended with status {status}"
        finally:
            job.ended.set()
        applied.result()
    return {"fault_started_s": started_s}


def _rank_pids(run: RunDirectory) -> list[int]:
    pids = []
    for rank in last_training(run).ranks:
        assert rank.pid, "a rank did not record its process id"
        pids.append(rank.pid)
    return pids


def _apply_fault(case: Case, job: Job) -> None:
    if case.fault:
        case.fault(job)


if __name__ == "__main__":
    number = int(sys.argv[1])
    folder = Path(sys.argv[2])
    truth = run_case(CASES[number], folder, RunDirectory(run_folder(folder, number)))
    (folder / f"truth-{number:02}.json").write_text(json.dumps(truth))
