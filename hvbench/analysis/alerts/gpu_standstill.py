"""A hang in a job that was only sampled from outside: its GPUs worked, and from some moment on they only wait."""

import math
from dataclasses import dataclass

import pandas as pd

from hvbench import units
from hvbench.analysis.gpu_state import WORKING_PCT, WORKING_POWER_SHARE
from hvbench.analysis.measures.hardware_use import waiting
from hvbench.analysis.measures.job_gpus import IDLE_PCT, spare_gpus
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts
from hvbench.rundir.reader import Run

# A job that a slow link limits may work hard while it starts, and then look as if it only waited.
_LEAST_WORK_S = 300.0
_LEAST_STILL_S = 300.0
_LEAST_SAMPLES = 5
_PATIENCE_IN_LONGEST_PAUSES = 5


@dataclass(frozen=True)
class GpuStandstill:
    since_s: float
    summary: str


@dataclass(frozen=True)
class _Ending:
    """How one GPU's samples end."""

    worked_until_s: float
    still_s: float
    spins: bool
    """It shows a kernel that waits for other ranks. A GPU that is merely idle may have finished."""


def gpu_standstill_in(run: Run) -> GpuStandstill | None:
    launch = run.last
    is_open_ended = launch.source == "import" or (launch.source == "monitor" and launch.status != "complete")
    if not is_open_ended or not launch.config.get("import.gpu_times_known", True):
        return None
    endings = []
    for host in launch.hosts:
        spare = spare_gpus(run, host)
        for gpu in host.gpus:
            if gpu.index in spare:
                continue
            ending = _ending_of(run.samples(tables.GPUS, host.name, gpu.index), gpu)
            if ending is None:
                return None
            endings.append(ending)
    if not any(ending.spins for ending in endings):
        return None
    since_s = max(ending.worked_until_s for ending in endings)
    still_s = min(ending.still_s for ending in endings)
    steps = run[tables.STEPS]
    if (steps["time_s"] > since_s + still_s / 2).any():
        return None
    summary = (
        f"The run may have hung: its GPUs worked at first, and then only waited for the last {units.duration(still_s)} "
        "of their samples, at full utilisation and low power. Check whether the steps went on; "
        "`py-spy dump --pid PID` shows where a rank stands."
    )
    return GpuStandstill(since_s, summary)


def _ending_of(samples: pd.DataFrame, gpu: GpuFacts) -> _Ending | None:
    """None unless the GPU worked, and then did not for far longer than in any pause before."""
    times_s = samples["time_s"]
    draws_power = samples["power_w"] >= WORKING_POWER_SHARE * (gpu.power_limit_w or math.inf)
    worked_s = times_s[draws_power & (samples["utilization_pct"] >= WORKING_PCT)]
    if len(worked_s) < _LEAST_SAMPLES or worked_s.max() - worked_s.min() < _LEAST_WORK_S:
        return None
    spinning = waiting(samples, gpu)
    worked_until_s = float(times_s[(spinning == 0) & (samples["utilization_pct"] > IDLE_PCT)].max())
    after = spinning[times_s > worked_until_s].dropna()
    still_s = float(times_s.max()) - worked_until_s
    patience_s = max(_LEAST_STILL_S, _PATIENCE_IN_LONGEST_PAUSES * worked_s.diff().max())
    if len(after) < _LEAST_SAMPLES or still_s < patience_s:
        return None
    return _Ending(worked_until_s, still_s, spins=bool(after.mean() > 0.5))
