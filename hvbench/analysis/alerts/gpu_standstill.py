"""A hang in a job that was only sampled from outside: its GPUs worked, and from some moment on they only wait."""

import math
from dataclasses import dataclass

import pandas as pd

from hvbench.analysis.evidence.gpu_state import WORKING_PCT, WORKING_POWER_SHARE
from hvbench.analysis.measures.gpus import waiting
from hvbench.analysis.measures.job_gpus import IDLE_PCT, spare_gpus
from hvbench.analysis.measures.steps import shares_clock
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

# A job that a slow link limits may work hard while it starts, and then look as if it only waited.
_LEAST_WORK_S = 300.0
_LEAST_STILL_S = 300.0
_LEAST_SAMPLES = 5
_PATIENCE_IN_LONGEST_PAUSES = 5


@dataclass(frozen=True)
class GpuStandstill:
    """When the job's last GPU stopped working, and for how long the samples went on after that."""

    since_s: float
    still_s: float


@dataclass(frozen=True)
class _Ending:
    """How one GPU's samples end."""

    worked_until_s: float
    still_s: float
    spins: bool
    """Whether it shows a kernel that waits for other ranks. A GPU that is merely idle may have finished."""


def gpu_standstill_in(run: Run) -> GpuStandstill | None:
    """A standstill of the job's GPUs. It is not sought where ranks record their steps, or the job was seen to end."""
    launch = run.last
    # Other tools' files do not say whether the job finished.
    is_known_to_have_finished = launch.status == "complete" and not launch.imported
    if shares_clock(launch) or is_known_to_have_finished or not launch.gpu_times_known:
        return None
    endings = []
    for host in launch.hosts:
        spare = spare_gpus(run, host)
        for gpu in host.gpus:
            if gpu.index in spare:
                continue
            ending = _ending_of(run.arrays(tables.GPUS, host.name, gpu.index), gpu)
            if ending is None:
                return None
            endings.append(ending)
    if not any(ending.spins for ending in endings):
        return None
    since_s = max(ending.worked_until_s for ending in endings)
    still_s = min(ending.still_s for ending in endings)
    steps_went_on = (run[tables.STEPS]["time_s"] > since_s + still_s / 2).any()
    return None if steps_went_on else GpuStandstill(since_s, still_s)


def _ending_of(arrays: SampleArrays, gpu: GpuFacts) -> _Ending | None:
    """The ending of a GPU that worked, and then did not for far longer than in any pause before. None of others."""
    samples = arrays.to_frame()
    times_s = samples["time_s"]
    draws_power = samples["power_w"] >= WORKING_POWER_SHARE * (gpu.power_limit_w or math.inf)
    working_times_s = times_s[draws_power & (samples["utilization_pct"] >= WORKING_PCT)]
    if len(working_times_s) < _LEAST_SAMPLES or working_times_s.max() - working_times_s.min() < _LEAST_WORK_S:
        return None
    spinning = pd.Series(waiting(arrays, gpu), index=samples.index)
    worked_until_s = float(times_s[(spinning == 0) & (samples["utilization_pct"] > IDLE_PCT)].max())
    spinning_after = spinning[times_s > worked_until_s].dropna()
    still_s = float(times_s.max()) - worked_until_s
    patience_s = max(_LEAST_STILL_S, _PATIENCE_IN_LONGEST_PAUSES * working_times_s.diff().max())
    if len(spinning_after) < _LEAST_SAMPLES or still_s < patience_s:
        return None
    return _Ending(worked_until_s, still_s, spins=bool(spinning_after.mean() > 0.5))
