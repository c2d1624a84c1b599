"""Whether computing is what limits a run in which no other cause matters. It needs evidence like any other cause."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes import samples_only
from hvbench.analysis.causes.finding import SIGNIFICANT_SHARE, Suspicion
from hvbench.analysis.causes.host import MOST_IDLE_GPU_SHARE, sampled_idle_s
from hvbench.analysis.causes.samples_only import Samples
from hvbench.analysis.evidence import gpu_state
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import WORK_PHASES, dearest_line
from hvbench.analysis.evidence.only_times import has_only_times
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.resize import MAX_RANKS, Resize
from hvbench.analysis.model.work_changes import FasterDevices, LessWork, MixedPrecision
from hvbench.rundir.manifest import Location

_LEAST_COMPUTING_SHARE = 0.5


@dataclass(frozen=True)
class Computing:
    computing_s: float
    """A mean rank's compute and update in a mean step."""
    gpu_busy_share: float | None
    cores_per_rank: float | None
    exchange_share: float | None
    """The exchange's share of the step, if it is large enough to mention."""


@dataclass(frozen=True)
class TimedAsComputing:
    """The phases leave no room for another cause, and nothing was read of the devices."""

    computing_s: float
    input_is_timed: bool


@dataclass(frozen=True)
class GpusLookBusy:
    """The phases were not timed, but every GPU of the job works hard."""

    samples: Samples


class Gap(enum.Enum):
    """What keeps a run from showing that computing is its limit."""

    NO_TIMED_STEP = enum.auto()
    INPUT_NOT_TIMED = enum.auto()
    CPU_TIME_NOT_READ = enum.auto()
    CORES_IDLE_IN_COMPUTE = enum.auto()
    CORES_IDLE_IN_UPDATE = enum.auto()
    BETWEEN_OPERATORS = enum.auto()
    GPU_NOT_READ = enum.auto()
    GPU_DOES_LITTLE = enum.auto()
    GPU_IDLE = enum.auto()
    BUSY_AFTER_LOG = enum.auto()
    LITTLE_COMPUTING = enum.auto()
    REST_NOT_TIMED = enum.auto()


_GAPS_WITHIN_WORK = (Gap.CORES_IDLE_IN_COMPUTE, Gap.CORES_IDLE_IN_UPDATE, Gap.GPU_IDLE, Gap.GPU_DOES_LITTLE)


@dataclass(frozen=True)
class Doubt:
    gap: Gap
    computing_s: float = math.nan
    """The time of a step that is timed as compute and update."""
    doubtful_s: float = math.nan
    """The time of a step that is in doubt: the devices stood idle in it, or it came after the step was logged."""
    computing_share: float = math.nan
    input_is_timed: bool = False


@dataclass(frozen=True)
class SamplesSayNothing:
    """The phases were not timed, and the samples show no cause."""

    samples: Samples
    ranks_look_waiting: bool


def computing_or_unknown(evidence: Evidence) -> Suspicion:
    """The cause `compute` if the records show it, and otherwise `unknown` with what is missing."""
    if samples_only.ended_before_its_steps(evidence):
        return _unknown(Doubt(Gap.NO_TIMED_STEP))
    if not evidence.has_phases:
        return _from_samples(evidence)
    if has_only_times(evidence) and evidence.compute_s.is_known:
        return _from_times_alone(evidence)
    doubt = _doubt_about_gpus(evidence) if evidence.on_gpus else _doubt_about_cores(evidence)
    if doubt is None:
        doubt = _doubt_about_the_rest(evidence)
    location = dearest_line(evidence, *WORK_PHASES)
    if doubt is not None:
        return _unknown(doubt, location if doubt.gap in _GAPS_WITHIN_WORK else None)

    computing_s = _computing_s(evidence)
    exchange_share = evidence.exchange_s.mean / evidence.step_s.mean
    facts = Computing(
        computing_s=computing_s,
        gpu_busy_share=_gpu_busy_share(evidence) if evidence.on_gpus else None,
        cores_per_rank=None if evidence.on_gpus else known(sum(_cpu_times_s(evidence)) / computing_s),
        exchange_share=exchange_share if exchange_share >= SIGNIFICANT_SHARE else None,
    )
    return Suspicion(
        cause="compute", facts=facts, location=location, removal=LessWork(computing_s), remedies=_remedies(evidence)
    )


def _gpu_busy_share(evidence: Evidence) -> float | None:
    return known(evidence.kernel_s.mean / evidence.step_s.mean) or evidence.gpu_busy_share


def _unknown(facts: Doubt | SamplesSayNothing, location: Location | None = None) -> Suspicion:
    return Suspicion(cause="unknown", facts=facts, location=location, removal=None, remedies=())


def _from_samples(evidence: Evidence) -> Suspicion:
    samples = samples_only.samples_of(evidence)
    look_waiting = samples_only.ranks_look_waiting(evidence, samples)
    if look_waiting or not gpu_state.all_work(evidence.gpus_in_use):
        return _unknown(SamplesSayNothing(samples, look_waiting))
    remedies = (MixedPrecision(), FasterDevices(2))
    return Suspicion(cause="compute", facts=GpusLookBusy(samples), removal=None, remedies=remedies)


def _from_times_alone(evidence: Evidence) -> Suspicion:
    rest_s = evidence.other_s.mean
    if rest_s >= SIGNIFICANT_SHARE * evidence.step_s.mean:
        return _unknown(_doubt(evidence, Gap.REST_NOT_TIMED, rest_s))
    doubt = _doubt_about_the_rest(evidence)
    if doubt is not None:
        return _unknown(doubt)
    computing_s = _computing_s(evidence)
    facts = TimedAsComputing(computing_s, evidence.input_s.is_known)
    return Suspicion(cause="compute", facts=facts, removal=LessWork(computing_s), remedies=(FasterDevices(2),))


def _remedies(evidence: Evidence) -> tuple[Change, ...]:
    launch = evidence.launch
    remedies: list[Change] = [FasterDevices(2)]
    if evidence.on_gpus and launch.precision == "float32":
        remedies.append(MixedPrecision())
    if 2 * len(launch.ranks) <= MAX_RANKS:
        remedies.append(Resize(2 * len(launch.ranks), 2 * len(launch.hosts), assumes_a_link=len(launch.hosts) == 1))
    return tuple(remedies)


def _computing_s(evidence: Evidence) -> float:
    """A mean rank's compute and update in a mean step."""
    return mean_of(evidence.compute_s.values + evidence.update_s.or_zero)


def _doubt(evidence: Evidence, gap: Gap, doubtful_s: float = math.nan) -> Doubt:
    computing_s = _computing_s(evidence)
    return Doubt(gap, computing_s, doubtful_s, computing_s / evidence.mean_cycle_s, evidence.input_s.is_known)


def _doubt_about_gpus(evidence: Evidence) -> Doubt | None:
    if evidence.kernel_s.is_known:
        return None
    if evidence.gpu_busy_share is None:
        return _doubt(evidence, Gap.GPU_NOT_READ)
    if any(map(gpu_state.is_waiting, evidence.gpus_in_use)):
        return _doubt(evidence, Gap.GPU_DOES_LITTLE)
    idle_s = sampled_idle_s(evidence)
    if idle_s >= MOST_IDLE_GPU_SHARE * evidence.step_s.mean:
        return _doubt(evidence, Gap.GPU_IDLE, idle_s)
    return None


def _doubt_about_cores(evidence: Evidence) -> Doubt | None:
    # Preparing input keeps cores as busy as computing does.
    if not evidence.input_s.is_known:
        return _doubt(evidence, Gap.INPUT_NOT_TIMED)
    if evidence.kernel_s.is_known:
        between_s = _computing_s(evidence) - evidence.kernel_s.mean
        is_much = between_s >= MOST_IDLE_GPU_SHARE * evidence.step_s.mean
        return _doubt(evidence, Gap.BETWEEN_OPERATORS, between_s) if is_much else None
    compute_cpu_s, update_cpu_s = _cpu_times_s(evidence)
    if math.isnan(compute_cpu_s + update_cpu_s):
        return _doubt(evidence, Gap.CPU_TIME_NOT_READ)
    # A small model keeps only one thread busy, however many it has. Waiting for a core has a cause of its own.
    ready_share = 1 - float(evidence.lost_shares.mean())
    idle_in_compute_s = max(0.0, ready_share * float(evidence.compute_s.or_zero.mean()) - compute_cpu_s)
    idle_in_update_s = max(0.0, ready_share * float(evidence.update_s.or_zero.mean()) - update_cpu_s)
    idle_s = idle_in_compute_s + idle_in_update_s
    if idle_s < SIGNIFICANT_SHARE * evidence.step_s.mean:
        return None
    if idle_in_compute_s >= idle_in_update_s:
        return _doubt(evidence, Gap.CORES_IDLE_IN_COMPUTE, idle_s)
    return _doubt(evidence, Gap.CORES_IDLE_IN_UPDATE, idle_s)


def _cpu_times_s(evidence: Evidence) -> tuple[float, float]:
    """A mean rank's CPU time in compute, and in the update. What the rank did not time, its samples must tell."""
    sampled_s = evidence.cpu_s.mean - float(np.nan_to_num(evidence.wait_cpu_s.mean))
    update_s = float(np.nan_to_num(evidence.update_s.mean))
    compute_cpu_s = evidence.compute_cpu_s.mean
    if math.isnan(compute_cpu_s):
        compute_cpu_s = sampled_s * (1 - update_s / max(_computing_s(evidence), 1e-9))
    update_cpu_s = evidence.update_cpu_s.mean
    if math.isnan(update_cpu_s):
        update_cpu_s = float(np.maximum(0.0, sampled_s - compute_cpu_s))
    if math.isnan(update_cpu_s) and update_s < SIGNIFICANT_SHARE * evidence.step_s.mean:
        # An update this short decides nothing alone.
        update_cpu_s = 0.0
    return compute_cpu_s, update_cpu_s


def _doubt_about_the_rest(evidence: Evidence) -> Doubt | None:
    """A doubt unless computing is most of the time, and little time is neither computing nor a known cause's."""
    after_log_s = evidence.busy_after_log_s.mean
    if after_log_s >= SIGNIFICANT_SHARE * evidence.step_s.mean:
        return _doubt(evidence, Gap.BUSY_AFTER_LOG, after_log_s)
    if _computing_s(evidence) >= _LEAST_COMPUTING_SHARE * evidence.mean_cycle_s:
        return None
    return _doubt(evidence, Gap.LITTLE_COMPUTING)
