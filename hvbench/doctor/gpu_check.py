"""Holds the probe against PyTorch's profiler, and the NVML sampler against nvidia-smi, on this host's first GPU.

    python -m hvbench.doctor.gpu_check [PYTHON]

PYTHON has PyTorch, and need not have hvbench. The exit status is 1 after a miss, and 2 if the check cannot run.
"""

import argparse
import bisect
import itertools
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hvbench.errors import UserError, explain
from hvbench.launch.commands import python_module
from hvbench.probe.messages import WARM_UP_STEPS
from hvbench.rundir import tables
from hvbench.rundir.reader import Run, read_run
from hvbench.terminal import print_table, say

_JOB = Path(__file__).with_name("gpu_check_job.py")
_PARTS = ("input", "compute", "update", "hidden_code", "read", "exposed_code")
_FIRST_COMPARED_STEP = 5
_SAMPLE_EVERY_S = 0.1
_SMI_FIELDS = {"index": "index", "utilization.gpu": "utilization_pct", "power.draw": "power_w", "memory.used": "mib"}
# Besides the calls with "Synchronize" in their names, these may hold the host until the GPU is idle.
_WAITING_CALLS = ("cudaMemcpy", "cudaHostAlloc", "cudaFreeHost", "cudaMalloc", "cudaFree")


class Comparison(NamedTuple):
    """A figure that was not read is NaN, and is a miss."""

    name: str
    ours: float
    reference: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return abs(self.ours - self.reference) <= self.tolerance


@dataclass(frozen=True)
class Profile:
    """What the profiler saw, from the first compared step on."""

    parts_ms: dict[str, float]
    """For each part of a step, the median time by which it put off the end of the GPU's work and the host's."""
    busy_pct: float
    waits_per_step: float


def read_profile(trace: Path) -> Profile:
    """It rests on the kernels and the calls that launched them, and not on events as the probe does."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event.get("ph") == "X"]
    events.sort(key=lambda event: event["ts"])
    parts = [event for event in events if event.get("cat") == "user_annotation" and event["name"] in _PARTS]
    calls = [event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")]
    on_gpu = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    ends_us = {event["args"]["correlation"]: event["ts"] + event["dur"] for event in on_gpu}
    launched_us = [call["ts"] for call in calls]
    done_us = [0.0, *itertools.accumulate((ends_us.get(call["args"]["correlation"], 0.0) for call in calls), max)]

    def over_us(part: dict) -> float:
        left_us = part["ts"] + part["dur"]
        return max(left_us, done_us[bisect.bisect(launched_us, left_us)])

    parts = parts[_FIRST_COMPARED_STEP * len(_PARTS) - 1 :]
    times_ms = defaultdict(list)
    for earlier, part in itertools.pairwise(parts):
        times_ms[part["name"]].append((over_us(part) - over_us(earlier)) / 1000)
    start_us = over_us(parts[0])
    end_us = over_us(parts[-1])
    names = [call["name"] for call in calls if start_us <= call["ts"] < end_us]
    busy_us = sum(event["dur"] for event in on_gpu if start_us <= event["ts"] < end_us)
    return Profile(
        parts_ms={name: statistics.median(values) for name, values in times_ms.items()},
        busy_pct=100 * busy_us / (end_us - start_us),
        waits_per_step=sum("Synchronize" in name or name in _WAITING_CALLS for name in names) / len(times_ms["input"]),
    )


def read_nvidia_smi() -> list[list[float]]:
    """A row for each GPU, with the time before its fields."""
    command = ["nvidia-smi", f"--query-gpu={','.join(_SMI_FIELDS)}", "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    rows = [line.split(",") for line in lines]
    return [[time.time(), *pd.to_numeric(row, errors="coerce")] for row in rows if len(row) == len(_SMI_FIELDS)]


def compare_phases(run: Run, profile: Profile, steps: int) -> list[Comparison]:
    rows = run[tables.STEPS]
    ours_ms = 1000 * rows[rows["step"] >= _FIRST_COMPARED_STEP].median(numeric_only=True)
    parts_ms = profile.parts_ms
    expected_ms = {name: parts_ms[name] for name in ("input", "compute", "update")}
    expected_ms["user_code"] = parts_ms["hidden_code"] + parts_ms["read"] + parts_ms["exposed_code"]
    expected_ms["step"] = sum(parts_ms.values())
    found = [Comparison("steps", len(rows), steps, 0)]
    for name, reference_ms in expected_ms.items():
        tolerance_ms = max(2.0, 0.05 * reference_ms)
        found.append(Comparison(f"{name}_s, ms", ours_ms[f"{name}_s"], reference_ms, tolerance_ms))
    for name in ("hidden_code", "exposed_code"):
        sampled_s = sum(line.seconds for line in run.lines.get(0, []) if line.location.function == name)
        line_ms = 1000 * sampled_s / (steps - WARM_UP_STEPS)
        # Lines are sampled, so they are less exact than phases.
        found.append(Comparison(f"line in {name}, ms", line_ms, parts_ms[name], max(5.0, 0.3 * parts_ms[name])))
    return found


def compare_samples(run: Run, smi: pd.DataFrame, profile: Profile) -> list[Comparison]:
    """The means while the steps ran, on the GPU that hvbench takes for the job's."""
    gpus = run.last.hosts[0].gpus
    index = gpus[0].index if gpus else None
    times_s = run[tables.STEPS]["time_s"].iloc[_FIRST_COMPARED_STEP:]

    def means(samples: pd.DataFrame) -> pd.Series:
        is_compared = (samples["index"] == index) & samples["time_s"].between(times_s.min(), times_s.max())
        return samples[is_compared].mean(numeric_only=True)

    ours = means(run[tables.GPUS])
    theirs = means(smi)
    found = [
        Comparison("utilisation, %", ours["utilization_pct"], theirs["utilization_pct"], 10),
        Comparison("utilisation against the kernels' time, %", ours["utilization_pct"], profile.busy_pct, 15),
        Comparison("memory, MiB", ours["memory_used_bytes"] / 2**20, theirs["mib"], max(16.0, 0.02 * theirs["mib"])),
    ]
    if not (math.isnan(ours["power_w"]) and math.isnan(theirs["power_w"])):  # Some cards have no such sensor.
        found.append(Comparison("power, W", ours["power_w"], theirs["power_w"], 0.1 * theirs["power_w"]))
    return found


def check(python: str, folder: Path, device: str = "cuda", steps: int = 60) -> list[Comparison]:
    """Runs the job plainly and then under `monitor`. On the device `cpu`, the rows that need a GPU are misses."""
    plain_folder = folder / "plain"
    plain_folder.mkdir()
    # Among installed packages, the job's lines would not count as a user's.
    job = [python, str(shutil.copy(_JOB, folder)), device, str(steps)]
    if subprocess.run([*job, "0", plain_folder], check=False).returncode:
        raise UserError(
            f"The check needs a GPU, and a Python whose PyTorch can use it. {python} could not run the job."
        )
    plain = json.loads((plain_folder / "result.json").read_text())

    monitor = python_module("hvbench", "monitor", "--run-dir", folder / "run", "--period", _SAMPLE_EVERY_S, "--")
    smi_rows = []
    with subprocess.Popen([*monitor, *job, str(plain["repeats"]), folder]) as process:
        while process.poll() is None:
            smi_rows += read_nvidia_smi()
            time.sleep(_SAMPLE_EVERY_S)
    ending = Comparison("exit status under monitor", process.returncode, 0, 0)
    if not ending.holds:
        return [ending]

    run = read_run(folder / "run")
    profile = read_profile(folder / "trace.json")
    plain_profile = read_profile(plain_folder / "trace.json")
    has_same_bits = json.loads((folder / "result.json").read_text())["weights"] == plain["weights"]
    smi = pd.DataFrame(smi_rows, columns=["time_s", *_SMI_FIELDS.values()], dtype=float)
    return [
        ending,
        Comparison("same bits in the weights", has_same_bits, True, 0),
        # These two show that the job tests what it is meant to.
        Comparison("the GPU's queue hides hidden_code, ms", profile.parts_ms["hidden_code"], 0, 1),
        Comparison("the profiler sees the job's own wait", plain_profile.waits_per_step >= 1, True, 0),
        Comparison("waits for the GPU in a step", profile.waits_per_step, plain_profile.waits_per_step, 0),
        *compare_phases(run, profile, steps),
        *compare_samples(run, smi, profile),
    ]


def show(comparisons: list[Comparison]) -> int:
    """Prints the table, and gives the exit status."""
    rows = []
    for comparison in comparisons:
        name, *figures = comparison
        cells = ["not read" if math.isnan(figure) else f"{figure:.2f}" for figure in figures]
        rows.append([name, *cells, "ok" if comparison.holds else "MISS"])
    print_table(["Figure", "hvbench", "Reference", "Tolerance", ""], rows)
    return 0 if all(comparison.holds for comparison in comparisons) else 1


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m hvbench.doctor.gpu_check", description=__doc__.splitlines()[0])
    parser.add_argument("python", nargs="?", default=sys.executable, help="a Python with PyTorch (default: this one)")
    python = parser.parse_args(arguments).python
    try:
        for program in (python, "nvidia-smi"):
            if shutil.which(program) is None:
                raise UserError(f"The check needs a GPU and a Python with PyTorch, but {program} was not found.")
        with tempfile.TemporaryDirectory(prefix="hvbench-gpu-check-") as folder:
            return show(check(python, Path(folder)))
    except UserError as error:
        say(explain(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
