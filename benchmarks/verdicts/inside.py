"""One case, on the lab's host a: start the job, apply the fault from outside, and stop the job.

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
from benchmarks.verdicts.faults import Job
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training

_FAULT_S, _MIN_STEPS = 12.0, 12
_LATE_FAULT_S = 9.0


def run_folder(folder: Path, number: int) -> Path:
    return folder / f"run-{number:02}"


def lab_command(workload: Workload, link_mbit: int | None = None) -> list[str]:
    link = ["--link", f"{link_mbit}mbit"] if link_mbit else []
    return [*HVBENCH, "lab", *link, *["--share-cores"] * workload.share_cores, "--"]


def train_command(workload: Workload, folder: Path, run: Path, changes: dict[str, object]) -> list[str]:
    """It knows nothing of the fault."""
    each = workload.ranks_per_host
    launch = [workload.launcher, "--network-interfaces", "eth0", "-np", str(2 * each), "-H", f"a:{each},b:{each}"]
    data = ["--data", str(folder / "corpus")] if workload.preset.startswith("transformer") else []
    settings = [f"--set={key}={value}" for key, value in (workload.settings | changes).items()]
    train = ["hvbench", "train", workload.preset, "--run-dir", str(run), *data, *settings]
    return ["horovodrun", "--start-timeout", "120", *launch, *train]


def run_case(case: Case, folder: Path, run: RunDirectory) -> dict[str, float]:
    training = subprocess.Popen(
        train_command(WORKLOADS[case.workload], folder, run.path, {}), env=os.environ | case.environment
    )
    steps_file = run.launch(0) / "host-0/steps-rank-0.csv"

    def wait_for_steps(count: int) -> None:
        while not steps_file.exists() or steps_file.read_bytes().count(b"\n") <= count:
            assert training.poll() is None, "the job ended by itself"
            time.sleep(0.1)

    wait_for_steps(1)
    job = Job([rank.pid or 0 for rank in last_training(run).ranks], folder, threading.Event())
    time.sleep(case.from_s)
    with ThreadPoolExecutor(1) as background:
        started_s, applied = time.time(), background.submit(case.fault or (lambda _: None), job)
        try:
            time.sleep(_LATE_FAULT_S if case.from_s else _FAULT_S)
            wait_for_steps(_MIN_STEPS)
            run.stop_request.touch()
            assert training.wait() == 0
        finally:
            job.ended.set()
        applied.result()
    return {"fault_started_s": started_s}


if __name__ == "__main__":
    number, folder = int(sys.argv[1]), Path(sys.argv[2])
    truth = run_case(CASES[number], folder, RunDirectory(run_folder(folder, number)))
    (folder / f"truth-{number:02}.json").write_text(json.dumps(truth))
