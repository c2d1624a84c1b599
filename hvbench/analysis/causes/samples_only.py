"""What the samples show of a job whose exchange was not timed. Only a step on one host measures a cause's cost."""

from dataclasses import dataclass

from hvbench.analysis.causes.exchange_remedies import remedies_for_a_full_link
from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.gpu_throttle import Throttled, worst_throttled
from hvbench.analysis.evidence import gpu_state
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.link_fault import LinkReason
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.measures.missing import known
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import NoExchange
from hvbench.analysis.model.sending_changes import Compress
from hvbench.analysis.model.work_changes import Accumulate, FullClocks

_MOSTLY = 0.5


@dataclass(frozen=True)
class Samples:
    """What is known of a job without phases, besides the measures of its network and its GPUs."""

    allreduce_share: float | None
    """The share of a step in which a timeline shows an allreduce running."""
    is_on_one_host: bool
    """Whether the job is known to have no other host."""


@dataclass(frozen=True)
class LinkLooksFull:
    samples: Samples
    is_estimate: bool
    """Whether no traffic was measured, so that this rests on the size of the gradients."""


@dataclass(frozen=True)
class GpuLooksThrottled:
    samples: Samples
    throttled: Throttled


@dataclass(frozen=True)
class RanksLookWaiting:
    """The ranks wait for each other: for the exchange, for a slow rank, or if no step ends, in a hang."""

    samples: Samples


@dataclass(frozen=True)
class HostsAddTime:
    samples: Samples


def samples_of(evidence: Evidence) -> Samples:
    launch = evidence.launch
    allreduce_s = evidence.measured.network.allreduce_s
    step_s = known(evidence.measured.timed.mean_s)
    # A monitored command has no ranks, and may have started others on other hosts.
    hosts_are_known = launch.hosts_known and bool(launch.ranks or launch.imported or launch.stated.step_s)
    return Samples(
        allreduce_share=allreduce_s / step_s if allreduce_s and step_s else None,
        is_on_one_host=len(launch.hosts) == 1 and hosts_are_known,
    )


def has_only_samples(evidence: Evidence) -> bool:
    return not evidence.has_phases and not ended_before_its_steps(evidence)


def ended_before_its_steps(evidence: Evidence) -> bool:
    """Whether the ranks were recording their steps, and no step after warm-up is there. Samples then show start-up."""
    has_processes = any(rank.pid is not None for rank in evidence.launch.ranks)
    return has_processes and not len(evidence.step) and evidence.launch.stated.step_s is None


def full_link(evidence: Evidence) -> Suspicion | None:
    if not has_only_samples(evidence):
        return None
    samples = samples_of(evidence)
    load = LinkLoad.of(evidence.measured.network)
    is_measured = load.is_measured_full and not samples.is_on_one_host
    if load.bytes_per_s is None or load.scales_well or not (is_measured or _estimate_holds(evidence, load, samples)):
        return None
    return Suspicion(
        cause="link",
        facts=LinkLooksFull(samples, is_estimate=not is_measured),
        reason=LinkReason.RATE,
        removal=NoExchange() if load.scales_badly else None,
        remedies=remedies_for_a_full_link(evidence, 8 * load.bytes_per_s),
    )


def _estimate_holds(evidence: Evidence, load: LinkLoad, samples: Samples) -> bool:
    """Whether the gradients would fill the link, and nothing that was measured speaks against that."""
    if load.scales_badly:
        return load.is_estimated_full
    if gpu_state.all_work(evidence.gpus_in_use) or gpu_state.some_stand_idle(evidence.gpus_in_use):
        return False
    if samples.allreduce_share is not None and samples.allreduce_share < _MOSTLY:
        return False
    return load.is_estimated_full


def hosts_add_time(evidence: Evidence) -> Suspicion | None:
    """A step that takes longer than on one host, although the link does not explain that."""
    if not has_only_samples(evidence) or not LinkLoad.of(evidence.measured.network).scales_badly:
        return None
    if full_link(evidence):
        return None
    facts = HostsAddTime(samples_of(evidence))
    return Suspicion(cause="communication", facts=facts, removal=NoExchange(), remedies=(Accumulate(4),))


def throttled_gpu(evidence: Evidence) -> Suspicion | None:
    if not has_only_samples(evidence):
        return None
    worst = worst_throttled(evidence.gpus_in_use)
    if worst is None:
        return None
    facts = GpuLooksThrottled(samples_of(evidence), worst)
    remedy = FullClocks(worst.share, gpu_state.lost_clock_share(worst.gpu))
    return Suspicion(cause="gpu_throttle", facts=facts, removal=None, remedies=(remedy,))


def waiting(evidence: Evidence) -> Suspicion | None:
    if not has_only_samples(evidence) or gpu_state.some_stand_idle(evidence.gpus_in_use):
        return None
    samples = samples_of(evidence)
    if not ranks_look_waiting(evidence, samples) or evidence.measured.network.added_by_hosts_s is not None:
        return None
    if samples.is_on_one_host and known(evidence.measured.timed.mean_s) is None:
        # No link can be slow, and nothing says that steps still end, so a hang is as likely.
        return None
    remedies: tuple[Change, ...] = (Compress(), Accumulate(4))
    return Suspicion(cause="communication", facts=RanksLookWaiting(samples), removal=None, remedies=remedies)


def ranks_look_waiting(evidence: Evidence, samples: Samples) -> bool:
    gpus_wait = len(evidence.launch.ranks) > 1 and any(map(gpu_state.is_waiting, evidence.gpus_in_use))
    return gpus_wait or (samples.allreduce_share or 0) >= _MOSTLY
