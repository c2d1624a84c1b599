"""How much each GPU was used, what it drew, and whether it was slowed down."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.energy import gpu_energy_j
from hvbench.analysis.measures.job_gpus import spare_gpus
from hvbench.analysis.measures.missing import known_max, known_mean
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

# A GPU at full load touches its power cap all the time, and loses little by it.
_HARMFUL_CLOCK_SHARE = 0.7
_BUSY_PCT = 90
_IDLE_POWER_SHARE = 0.35
_IDLE_SM_PCT = 25


class ThrottleReason(enum.Enum):
    """What slows a GPU down. The values are NVML's bits."""

    HEAT = 0x20 | 0x40
    POWER_SUPPLY = 0x80
    HARDWARE_SLOWDOWN = 0x8
    POWER_LIMIT = 0x4


_ALL_THROTTLE_BITS = sum(reason.value for reason in ThrottleReason)


@dataclass(frozen=True)
class GpuUse:
    """One sampled GPU. Means and shares are over the timed steps, and peaks and energy over the whole run."""

    host: str
    index: int
    name: str | None
    uuid: str | None
    memory_total_bytes: int | None
    power_limit_w: float | None
    max_sm_clock_mhz: float | None
    ranks: list[int]
    utilization_mean_pct: float | None
    sm_activity_mean_pct: float | None
    power_mean_w: float | None
    memory_peak_bytes: float | None
    temperature_peak_c: float | None
    energy_j: float | None
    throttled_share: float | None
    throttled_by: list[ThrottleReason]
    throttled_clock_mhz: float | None
    """The mean clock while the GPU was throttled."""
    waiting_share: float | None
    """The share of the samples in which a kernel ran all the time and did next to nothing."""
    samples: int
    spare: bool
    """Whether the GPU holds no part of the job."""


def gpus(run: Run, timed: TimedSteps) -> list[GpuUse]:
    """Every GPU of the job's hosts, the spare ones included."""
    found = []
    for host in timed.launch.hosts:
        spare = spare_gpus(run, host)
        for gpu in host.gpus:
            found.append(_gpu_use(run, timed, host.name, gpu, is_spare=gpu.index in spare))
    return found


def throttled(samples: SampleArrays, gpu: GpuFacts) -> np.ndarray:
    """For each sample, the bits of the reasons that really slowed the GPU. NaN where they were not read."""
    recorded = samples["throttle_reasons"]
    was_read = np.isfinite(recorded)
    bits = np.where(was_read, recorded, 0).astype(np.int64) & _ALL_THROTTLE_BITS
    is_slowed = samples["sm_clock_mhz"] < _HARMFUL_CLOCK_SHARE * (gpu.max_sm_clock_mhz or 0)
    harmful_bits = np.where(is_slowed, bits, bits & ~ThrottleReason.POWER_LIMIT.value)
    return np.where(was_read, harmful_bits, np.nan)


def waiting(samples: SampleArrays, gpu: GpuFacts) -> np.ndarray:
    """For each sample, 1 if a kernel ran all the time and did next to nothing, as NCCL's does. NaN if not known."""
    utilization_pct = samples["utilization_pct"]
    activity_pct = samples["sm_activity_pct"]
    power_share = samples["power_w"] / (gpu.power_limit_w or math.nan)
    has_activity = ~np.isnan(activity_pct)
    does_little = np.where(has_activity, activity_pct < _IDLE_SM_PCT, power_share < _IDLE_POWER_SHARE)
    is_known = ~np.isnan(utilization_pct) & (has_activity | ~np.isnan(power_share))
    return np.where(is_known, does_little & (utilization_pct >= _BUSY_PCT), np.nan)


def _gpu_use(run: Run, timed: TimedSteps, host: str, gpu: GpuFacts, is_spare: bool) -> GpuUse:
    samples = run.arrays(tables.GPUS, host, gpu.index)
    in_steps = timed.covers(samples["time_s"])
    throttle_bits = throttled(samples, gpu)
    is_throttled = in_steps & (throttle_bits > 0)
    bits_seen = int(np.bitwise_or.reduce(throttle_bits[is_throttled].astype(np.int64)))
    return GpuUse(
        host=host,
        index=gpu.index,
        name=gpu.name,
        uuid=gpu.uuid,
        memory_total_bytes=gpu.memory_total_bytes,
        power_limit_w=gpu.power_limit_w,
        max_sm_clock_mhz=gpu.max_sm_clock_mhz,
        ranks=gpu.ranks,
        utilization_mean_pct=known_mean(samples["utilization_pct"][in_steps]),
        sm_activity_mean_pct=known_mean(samples["sm_activity_pct"][in_steps]),
        power_mean_w=known_mean(samples["power_w"][in_steps]),
        memory_peak_bytes=known_max(samples["memory_used_bytes"]),
        temperature_peak_c=known_max(samples["temperature_c"]),
        energy_j=gpu_energy_j(run, samples),
        throttled_share=known_mean(np.minimum(throttle_bits[in_steps], 1)),
        throttled_by=[reason for reason in ThrottleReason if reason.value & bits_seen],
        throttled_clock_mhz=known_mean(samples["sm_clock_mhz"][is_throttled]),
        waiting_share=known_mean(waiting(samples, gpu)[in_steps]),
        samples=int(in_steps.sum()),
        spare=is_spare,
    )
