"""The gradient exchange: behind a link that is full, lossy or long, or slow for another reason."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.exchange_remedies import (
    joining_small_collectives,
    remedies_for_a_bad_path,
    remedies_for_a_full_link,
    remedies_for_a_slow_exchange,
    repeated_exchanges,
)
from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.other_waits import other_wait
from hvbench.analysis.evidence import link_state
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.evidence.link_fault import LinkFault
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.measures.missing import known
from hvbench.analysis.model.exchange_changes import USUAL_LATENCY_S, JoinCollectives, NoExchange, SetLink
from hvbench.analysis.model.link_changes import SoundPaths
from hvbench.analysis.model.step_model import StepModel

# A link is to blame only if a perfect one would save this share of the exchange.
_LEAST_LINK_SHARE = 1 / 3
_NOTICEABLE_TRAFFIC_SHARE = 0.1
_UNLIMITED_LINK = SetLink(math.inf)
_SOUND_PATHS = SoundPaths()


@dataclass(frozen=True)
class ExchangeTime:
    """The exchange of a mean step."""

    exposed_s: float
    hidden_s: float
    """The part that ran during the backward pass."""
    bytes_per_s: float | None
    """The rate at which the busiest host sent while it exchanged."""
    queued_share: float | None
    """The share of the exchange in which bytes stood in line for the link."""
    repeats: int
    """How often a step exchanges the same gradients."""


@dataclass(frozen=True)
class FullLink:
    time: ExchangeTime
    fault: LinkFault
    queueing_hosts: list[str]
    foreign_bytes_per_s: float | None
    """What other programs send on the link, if it is enough to matter."""


@dataclass(frozen=True)
class BadPath:
    """A link with room, on which packets are lost or take long."""

    time: ExchangeTime
    fault: LinkFault


@dataclass(frozen=True)
class SlowExchange:
    time: ExchangeTime
    link_is_full: bool
    """Whether the link is full too, although a faster one would save little."""
    link_may_be_full: bool
    """Whether the hidden part of the exchange was timed too roughly to rule that out."""
    copying_s: float | None
    """The part of the exposed exchange that is the CPUs' copying and adding."""
    displaced_s: float
    """How much longer the backward pass takes because its cores also copy and add."""
    latency_s: float | None
    """The time to exchange one number, if that is much of the exchange."""
    small_collectives: JoinCollectives | None
    """The number and time of the loop's own small collectives, if they are much of the exchange."""


def suspect(evidence: Evidence) -> Suspicion | None:
    exposed_s = evidence.exchange_s.mean
    if len(evidence.launch.ranks) < 2 or not exposed_s > 0:
        return None
    other = other_wait(evidence)
    if other:
        return other
    time = ExchangeTime(
        exposed_s=exposed_s,
        hidden_s=evidence.transfer_s.mean - exposed_s,
        bytes_per_s=known(link_state.send_rates(evidence).job_bytes_per_s),
        queued_share=link_state.queued_share(evidence),
        repeats=repeated_exchanges(evidence),
    )
    fault = evidence.link_fault
    if fault:
        model = StepModel.fit([evidence])
        removal = _UNLIMITED_LINK if fault.is_full else _SOUND_PATHS
        if model.changed(removal).seconds_saved_over(model) >= _LEAST_LINK_SHARE * exposed_s:
            return _link(evidence, fault, time, model.normal_terms().exchange.link_bits_per_s)
    return _slow_exchange(evidence, time)


def _link(evidence: Evidence, fault: LinkFault, time: ExchangeTime, link_bits_per_s: float) -> Suspicion:
    facts: FullLink | BadPath
    if fault.is_full:
        facts = _full_link(evidence, fault, time)
        remedies = remedies_for_a_full_link(evidence, link_bits_per_s, is_shared=facts.foreign_bytes_per_s is not None)
    else:
        facts = BadPath(time, fault)
        remedies = remedies_for_a_bad_path(evidence, _SOUND_PATHS)
    launch = evidence.launch
    return Suspicion(
        cause="link",
        facts=facts,
        reason=fault.reason,
        hosts=fault.hosts,
        ranks=[rank.rank for rank in launch.ranks if launch.hosts[rank.host].name in fault.hosts],
        location=dearest_line(evidence, "wait"),
        removal=_UNLIMITED_LINK if fault.is_full else _SOUND_PATHS,
        remedies=remedies,
    )


def _full_link(evidence: Evidence, fault: LinkFault, time: ExchangeTime) -> FullLink:
    job_rate, foreign_rate = link_state.send_rates(evidence)
    return FullLink(
        time=time,
        fault=fault,
        queueing_hosts=[evidence.launch.hosts[host].name for host in among_the_largest(evidence.link_queued_s.means)],
        foreign_bytes_per_s=foreign_rate if foreign_rate > _NOTICEABLE_TRAFFIC_SHARE * job_rate else None,
    )


def _slow_exchange(evidence: Evidence, time: ExchangeTime) -> Suspicion:
    latency_s = evidence.launch.allreduce_latency_s or 0.0
    facts = SlowExchange(
        time=time,
        link_is_full=evidence.link_is_full,
        link_may_be_full=link_state.may_be_full(evidence),
        copying_s=known(link_state.exposed_copying_s(evidence)),
        displaced_s=link_state.displaced_compute_s(evidence),
        latency_s=latency_s if latency_s > time.exposed_s / 4 else None,
        small_collectives=joining_small_collectives(evidence),
    )
    return Suspicion(
        cause="communication",
        facts=facts,
        location=dearest_line(evidence, "small_wait" if facts.small_collectives else "wait"),
        removal=NoExchange(),
        remedies=remedies_for_a_slow_exchange(evidence),
        ordinary_s=time.exposed_s + facts.displaced_s - _abnormal_s(evidence, facts),
    )


def _abnormal_s(evidence: Evidence, facts: SlowExchange) -> float:
    """The part of the exchange's cost that neither another cause accounts for, nor every job of this size has."""
    whole_s = facts.time.exposed_s + facts.displaced_s
    if evidence.on_gpus:
        return whole_s
    if facts.small_collectives:
        return facts.small_collectives.seconds
    unstretched_share = _unstretched_share(evidence)
    # CPUs must copy and add the gradients themselves. That is a fault only once it outweighs the rest of the step.
    if whole_s > evidence.step_s.mean / 2:
        return whole_s * unstretched_share
    exposed_s = facts.time.exposed_s * unstretched_share
    latency_s = evidence.launch.allreduce_latency_s or 0.0
    copying_s = facts.copying_s
    if copying_s is None:
        copying_s = max(0.0, exposed_s - latency_s)
    return max(0.0, exposed_s - copying_s / facts.time.repeats - min(latency_s, USUAL_LATENCY_S))


def _unstretched_share(evidence: Evidence) -> float:
    """The share of an exchange on CPUs that is not owed to a straggler or to a lack of cores."""
    share = 1 - float(np.mean(evidence.lost_shares[evidence.typical_ranks]))
    if evidence.slow_ranks:
        share *= 1 - evidence.slow_ranks.held_share
    return share
