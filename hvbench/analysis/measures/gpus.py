"""How much each GPU was used, what it drew, and whether it was slowed down."""

import dataclasses
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures import throttling
from hvbench.analysis.measures.energy import gpu_energy_j
from hvbench.analysis.measures.job_gpus import ranks_in_order, spare_gpus
from hvbench.analysis.measures.missing import known_max, known_mean
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.analysis.measures.throttling import LowClocks, ThrottleReason
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, HostFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

_HARDLY_EVER_SHARE = 0.1
_BUSY_PCT = 90
_IDLE_POWER_SHARE = 0.35
_IDLE_SM_PCT = 25


@dataclass(frozen=True)
class GpuUse:
    """One sampled GPU. Means and shares are over the timed steps, and peaks and energy over the whole run."""

    host: str
    index: int
    name: str | None
    uuid: str | None
    memory_total_bytes: int | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    max_sm_clock_mhz: float | None
    has_nvlink: bool | None
    has_mig: bool | None
    """A split card's power and energy are all its tenants', and are not given."""
    mig_slices: list[str]
    ranks: list[int]
    utilization_mean_pct: float | None
    sm_activity_mean_pct: float | None
    power_mean_w: float | None
    memory_peak_bytes: float | None
    temperature_peak_c: float | None
    energy_j: float | None
    sm_clock_mean_mhz: float | None
    """The mean clock under load."""
    power_capped_share: float | None
    """The share of the samples at the power limit, which is where a healthy GPU at full load is."""
    low_clocks: LowClocks
    throttled_share: float | None
    throttled_by: list[ThrottleReason]
    throttled_clock_mhz: float | None
    """The mean clock while the GPU was throttled."""
    healthy_clock_mhz: float | None
    """The clock at which the job's GPUs of this model work, if any of them is hardly ever throttled."""
    waiting_share: float | None
    """The share of the samples in which a kernel ran all the time and did next to nothing."""
    samples: int
    spare: bool
    """Whether the GPU holds no part of the job."""


@dataclass(frozen=True)
class _Sampled:
    host: str
    facts: GpuFacts
    ranks: list[int]
    is_spare: bool
    samples: SampleArrays
    in_steps: np.ndarray
    is_loaded: np.ndarray
    """For each sample, whether it was taken under load and within a timed step."""


def gpus(run: Run, timed: TimedSteps) -> list[GpuUse]:
    """Every sampled GPU of the job's hosts, the spare ones included."""
    sampled = [gpu for host in timed.launch.hosts for gpu in _sampled_on(run, timed, host)]
    places_of_peers = defaultdict(list)
    for place, gpu in enumerate(sampled):
        # Another job's GPU has no peers. Of unnamed ones, only those of one host are likely to be alike.
        model = (gpu.facts.name or gpu.host, gpu.facts.max_sm_clock_mhz)
        places_of_peers[place if gpu.is_spare else model].append(place)
    by_place: dict[int, GpuUse] = {}
    for places in places_of_peers.values():
        by_place.update(zip(places, _uses_of_peers(run, [sampled[place] for place in places]), strict=True))
    return [by_place[place] for place in sorted(by_place)]


def throttled(samples: SampleArrays, gpu: GpuUse) -> np.ndarray:
    """For each sample, the bits of the reasons that really slowed the GPU. NaN where that is not known."""
    return throttling.harmful_bits(samples, gpu.low_clocks)


def waiting(samples: SampleArrays, gpu: GpuFacts) -> np.ndarray:
    """For each sample, 1 if a kernel ran all the time and did next to nothing, as NCCL's does. NaN if not known."""
    utilization_pct = samples["utilization_pct"]
    activity_pct = samples["sm_activity_pct"]
    own_limit_w = None if gpu.has_mig else gpu.power_limit_w
    power_share = samples["power_w"] / (own_limit_w or math.nan)
    has_activity = ~np.isnan(activity_pct)
    does_little = np.where(has_activity, activity_pct < _IDLE_SM_PCT, power_share < _IDLE_POWER_SHARE)
    is_known = ~np.isnan(utilization_pct) & (has_activity | ~np.isnan(power_share))
    return np.where(is_known, does_little & (utilization_pct >= _BUSY_PCT), np.nan)


def _sampled_on(run: Run, timed: TimedSteps, host: HostFacts) -> list[_Sampled]:
    spare = spare_gpus(run, host)
    likely_ranks = ranks_in_order(timed.launch, host, spare) if timed.has_phases else {}
    found = []
    for gpu in host.gpus:
        samples = run.arrays(tables.GPUS, host.name, gpu.index)
        in_steps = timed.covers(samples["time_s"])
        ranks = gpu.ranks or likely_ranks.get(gpu.index, [])
        is_loaded = in_steps & throttling.is_under_load(samples)
        found.append(_Sampled(host.name, gpu, ranks, gpu.index in spare, samples, in_steps, is_loaded))
    return found


def _uses_of_peers(run: Run, peers: list[_Sampled]) -> list[GpuUse]:
    """The job's GPUs of one model, each judged against the others."""
    of_each = [throttling.hardest_work(gpu.samples, gpu.facts, gpu.is_loaded) for gpu in peers]
    typical = throttling.typical_work(of_each)
    uses = [
        _gpu_use(run, gpu, throttling.low_clocks(gpu.facts, work, typical))
        for gpu, work in zip(peers, of_each, strict=True)
    ]
    healthy_mhz = [
        work.clock_mhz
        for use, work in zip(uses, of_each, strict=True)
        if work.clock_mhz and (use.throttled_share or 0) < _HARDLY_EVER_SHARE
    ]
    healthy_clock_mhz = statistics.median(healthy_mhz) if healthy_mhz else None
    return [dataclasses.replace(use, healthy_clock_mhz=healthy_clock_mhz) for use in uses]


def _gpu_use(run: Run, sampled: _Sampled, low_clocks: LowClocks) -> GpuUse:
    gpu = sampled.facts
    samples = sampled.samples
    in_steps = sampled.in_steps
    throttle_bits = throttling.harmful_bits(samples, low_clocks)
    is_throttled = in_steps & (throttle_bits > 0)
    bits_seen = int(np.bitwise_or.reduce(throttle_bits[is_throttled].astype(np.int64)))
    return GpuUse(
        host=sampled.host,
        index=gpu.index,
        name=gpu.name,
        uuid=gpu.uuid,
        memory_total_bytes=gpu.memory_total_bytes,
        power_limit_w=gpu.power_limit_w,
        default_power_limit_w=gpu.default_power_limit_w,
        max_sm_clock_mhz=gpu.max_sm_clock_mhz,
        has_nvlink=gpu.has_nvlink,
        has_mig=gpu.has_mig,
        mig_slices=gpu.mig_slices,
        ranks=sampled.ranks,
        utilization_mean_pct=known_mean(samples["utilization_pct"][in_steps]),
        sm_activity_mean_pct=known_mean(samples["sm_activity_pct"][in_steps]),
        power_mean_w=None if gpu.has_mig else known_mean(samples["power_w"][in_steps]),
        memory_peak_bytes=known_max(samples["memory_used_bytes"]),
        temperature_peak_c=known_max(samples["temperature_c"]),
        energy_j=None if gpu.has_mig else gpu_energy_j(run, samples),
        sm_clock_mean_mhz=known_mean(samples["sm_clock_mhz"][sampled.is_loaded]),
        power_capped_share=known_mean(throttling.at_power_cap(samples)[in_steps]),
        low_clocks=low_clocks,
        throttled_share=known_mean(np.minimum(throttle_bits[in_steps], 1)),
        throttled_by=[reason for reason in ThrottleReason if reason.value & bits_seen],
        throttled_clock_mhz=known_mean(samples["sm_clock_mhz"][is_throttled]),
        healthy_clock_mhz=None,
        waiting_share=known_mean(waiting(samples, gpu)[in_steps]),
        samples=int(in_steps.sum()),
        spare=sampled.is_spare,
    )
