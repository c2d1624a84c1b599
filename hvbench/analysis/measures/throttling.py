"""When a GPU is really slowed down.

NVML gives a reason whenever a clock is under its top, which is nearly always: a healthy T4's stock power limit holds it
at two thirds of its top clock. So only faults count by themselves. All else needs a clock that is too low.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hvbench.rundir.manifest import GpuFacts
from hvbench.rundir.samples import SampleArrays

LOW_CLOCK_SHARE = 0.85
_CRAWLING_CLOCK_SHARE = 0.5
_LOWERED_LIMIT_SHARE = 0.98
# A card that reports its power cap far below its limit has a faulty sensor or supply.
_FAR_BELOW_LIMIT_SHARE = 0.6
# Cards that live on a slot's power alone, such as the T4 and the L4, are built to run far under their top clock.
_SLOT_POWER_W = 75
_MORE_POWER_FACTOR = 1.1
_LOADED_PCT = 50
_HARDEST_WORK_SHARE = 0.1
_IDLE_BIT = 0x1
_NAMED_HARDWARE_SLOWDOWN_BITS = 0x40 | 0x80


class ThrottleReason(enum.Enum):
    """What slows a GPU down. The values are NVML's bits, except the last."""

    HEAT = 0x20 | 0x40
    POWER_SUPPLY = 0x80
    HARDWARE_SLOWDOWN = 0x8
    POWER_LIMIT = 0x4
    SET_CLOCKS = 0x2 | 0x10 | 0x100
    BOARD_POLICY = 0x200 | 0x400
    NOT_GIVEN = 1 << 30


FAULTS = (ThrottleReason.HEAT, ThrottleReason.POWER_SUPPLY, ThrottleReason.HARDWARE_SLOWDOWN)
_FAULT_BITS = sum(reason.value for reason in FAULTS)
_CAP_BIT = ThrottleReason.POWER_LIMIT.value
_ORDINARY_BITS = _CAP_BIT | ThrottleReason.SET_CLOCKS.value | ThrottleReason.BOARD_POLICY.value


@dataclass(frozen=True)
class HardestWork:
    """A GPU in the tenth of its samples under load that have the lowest clock, or the highest power."""

    clock_mhz: float | None
    power_w: float | None
    limit_w: float | None


@dataclass(frozen=True)
class LowClocks:
    """The clocks under which a GPU counts as throttled. At 0, no clock does."""

    for_any_reason_mhz: float
    at_power_cap_mhz: float
    when_set_mhz: float
    limit_is_lowered: bool
    """The cap then counts also where the clock was not read."""


def is_under_load(samples: SampleArrays) -> np.ndarray:
    """For each sample, whether the GPU had work. An idle one lowers its clock by itself."""
    utilization_pct = samples["utilization_pct"]
    is_not_idle = np.isfinite(samples["throttle_reasons"]) & (_bits(samples) & _IDLE_BIT == 0)
    return np.where(np.isnan(utilization_pct), is_not_idle, utilization_pct >= _LOADED_PCT)


def at_power_cap(samples: SampleArrays) -> np.ndarray:
    """For each sample, 1 if the power limit set the clock, harmful or not. NaN where that was not read."""
    return np.where(np.isfinite(samples["throttle_reasons"]), _bits(samples) & _CAP_BIT > 0, np.nan)


def hardest_work(samples: SampleArrays, gpu: GpuFacts, is_loaded: np.ndarray) -> HardestWork:
    """Means would mislead: a GPU that waits for a slower one spins at its top clock, and at low power."""
    return HardestWork(
        clock_mhz=_quantile(samples["sm_clock_mhz"][is_loaded], _HARDEST_WORK_SHARE),
        power_w=_quantile(samples["power_w"][is_loaded], 1 - _HARDEST_WORK_SHARE),
        limit_w=gpu.power_limit_w,
    )


def typical_work(of_each: Sequence[HardestWork]) -> HardestWork:
    """The highest limit among GPUs of one model and, of several, the work of the one with the middle clock."""
    by_clock = sorted((work for work in of_each if work.clock_mhz), key=lambda work: work.clock_mhz or 0)
    limit_w = max((work.limit_w for work in of_each if work.limit_w), default=None)
    if len(by_clock) < 2:
        return HardestWork(clock_mhz=None, power_w=None, limit_w=limit_w)
    middle = by_clock[len(by_clock) // 2]
    return HardestWork(middle.clock_mhz, middle.power_w, limit_w)


def low_clocks(gpu: GpuFacts, own: HardestWork, peers: HardestWork) -> LowClocks:
    top_mhz = gpu.max_sm_clock_mhz or 0.0
    for_any_reason_mhz = 0.0
    if peers.clock_mhz:
        # A GPU that draws more than its peers has more work. Its lower clock is then an effect, and not the cause.
        has_more_work = (own.power_w or 0) > _MORE_POWER_FACTOR * (peers.power_w or math.inf)
        for_any_reason_mhz = 0.0 if has_more_work else LOW_CLOCK_SHARE * peers.clock_mhz

    at_power_cap_mhz = 0.0
    stock_limit_w = gpu.default_power_limit_w or peers.limit_w or 0.0
    limit_is_lowered = (gpu.power_limit_w or math.inf) < _LOWERED_LIMIT_SHARE * stock_limit_w
    if limit_is_lowered:
        at_power_cap_mhz = LOW_CLOCK_SHARE * top_mhz or math.inf
    elif not _is_at_a_stock_limit(gpu, own):
        at_power_cap_mhz = _CRAWLING_CLOCK_SHARE * top_mhz
    return LowClocks(for_any_reason_mhz, at_power_cap_mhz, LOW_CLOCK_SHARE * top_mhz, limit_is_lowered)


def harmful_bits(samples: SampleArrays, low: LowClocks) -> np.ndarray:
    """For each sample, the bits of the reasons that really slowed the GPU. NaN where that is not known."""
    bits = _bits(samples)
    clock_mhz = samples["sm_clock_mhz"]
    is_loaded = is_under_load(samples)
    is_under_peers = is_loaded & (clock_mhz < low.for_any_reason_mhz)
    is_under_cap = np.where(np.isnan(clock_mhz), low.limit_is_lowered, clock_mhz < low.at_power_cap_mhz)

    # Of a cap and a set clock, the cap is the one that holds. Each line overrules those above it.
    harmful = np.where(is_loaded & (clock_mhz < low.when_set_mhz), bits & ThrottleReason.SET_CLOCKS.value, 0)
    harmful = np.where(bits & _CAP_BIT, is_under_cap * _CAP_BIT, harmful)
    harmful = np.where(is_under_peers, ThrottleReason.NOT_GIVEN.value, harmful)
    harmful = np.where(is_under_peers & (bits & _ORDINARY_BITS > 0), bits & _ORDINARY_BITS, harmful)
    harmful = np.where(bits & _FAULT_BITS, bits & _FAULT_BITS, harmful)
    harmful = np.where(bits & _NAMED_HARDWARE_SLOWDOWN_BITS, harmful & ~ThrottleReason.HARDWARE_SLOWDOWN.value, harmful)

    # Without the reasons, a clock like the peers' proves nothing, because all may be throttled.
    is_known = np.isfinite(samples["throttle_reasons"]) | (is_under_peers.any() & np.isfinite(clock_mhz))
    return np.where(is_known, harmful, np.nan)


def _is_at_a_stock_limit(gpu: GpuFacts, own: HardestWork) -> bool:
    """Whether a limit that is not known to be lowered can explain any clock, however low."""
    if gpu.power_limit_w and own.power_w and own.power_w < _FAR_BELOW_LIMIT_SHARE * gpu.power_limit_w:
        return False
    return gpu.default_power_limit_w is not None or (gpu.power_limit_w or 0) <= _SLOT_POWER_W


def _bits(samples: SampleArrays) -> np.ndarray:
    recorded = samples["throttle_reasons"]
    return np.where(np.abs(recorded) < 2**53, recorded, 0).astype(np.int64)


def _quantile(values: np.ndarray, share: float) -> float | None:
    taken = values[np.isfinite(values)]
    if not taken.size:
        return None
    place = round(share * (taken.size - 1))
    return float(np.partition(taken, place)[place])
