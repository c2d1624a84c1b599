"""Answers about the network."""

import statistics

from hvbench import units
from hvbench.analysis.evidence.link_fault import LinkReason
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.measures.correlation import MIN_SAMPLES_PER_STEP, Correlation
from hvbench.analysis.measures.links import FABRIC
from hvbench.analysis.measures.network import Network, Reconciliation
from hvbench.reports.answers.reply import NO_SAMPLES, NO_STEPS, AnswerState, Reply, Subject, cannot_tell, joined
from hvbench.reports.wording.causes.exchange import idle_fabric_text
from hvbench.reports.wording.link_load import baseline_text, estimate_text, measured_text
from hvbench.reports.wording.sending import exchanged_text

_COSTLY_SHARE = 0.1
_CLOSE_CORRELATION = 0.5
# Traffic whose mean is this share of its peak within the step has no burst to speak of.
_STEADY_SHARE_OF_PEAK = 0.6
_SHORTEST_PERIOD_S = 0.01
_ON_ONE_HOST = "No, all ranks are on one host."
_YES_BY_REASON = {
    LinkReason.RATE: "Yes, the link is full.",
    LinkReason.LOSS: "Yes, it loses packets.",
    LinkReason.LATENCY: "Yes, its round trips take long.",
    None: "Yes, the link is full or loses packets.",
}


def correlation(subject: Subject) -> Reply | None:
    """When in the step the traffic flows."""
    facts = subject.facts
    if facts.network.exchange_s is None and not subject.is_hvbench_training:
        return None
    if not facts.run.hosts_known:
        return None
    if len(facts.run.hosts) == 1:
        return Reply("It does not: no gradients leave the host.", state=AnswerState.DOES_NOT_APPLY)
    found = facts.network.correlation
    step_s = facts.step_time.median_s or facts.step_time.mean_s
    if step_s is None:
        return NO_STEPS
    if found is None:
        return cannot_tell(NO_SAMPLES)
    if found.folded_bytes_per_s is None:
        period_s = max(_SHORTEST_PERIOD_S, float(f"{step_s / (2 * MIN_SAMPLES_PER_STEP):.1g}"))
        setting = "--set monitor.period_s" if subject.is_hvbench_training else "period_s"
        return cannot_tell(f"A step is shorter than {MIN_SAMPLES_PER_STEP} samples. Try {setting}={period_s}.")
    return _traffic_within_step(found, found.folded_bytes_per_s)


def _traffic_within_step(found: Correlation, folded_bytes_per_s: list[float]) -> Reply:
    peak_bytes_per_s = max(folded_bytes_per_s)
    mean_bytes_per_s = statistics.fmean(folded_bytes_per_s)
    peak_place = (folded_bytes_per_s.index(peak_bytes_per_s) + 0.5) / len(folded_bytes_per_s)
    detail = (
        f"Folded onto the step, traffic peaks at {units.bit_rate(peak_bytes_per_s)}, {peak_place:.0%} of "
        f"the way through, against a mean of {units.bit_rate(mean_bytes_per_s)}."
    )
    if found.step_time_r is not None:
        detail += f" Across steps, step time and the bytes exchanged have r = {found.step_time_r:.2f}."
    if found.exchange_r is None:
        return Reply("Too few samples to correlate.", detail, AnswerState.NOT_MEASURED)
    fit = f"Its correlation with the exchange is r = {found.exchange_r:.2f}, at a lag of {found.lag_s:.2f} s."
    if found.exchange_r >= _CLOSE_CORRELATION:
        answer = "Traffic comes once a step, with the exchange."
    elif mean_bytes_per_s > _STEADY_SHARE_OF_PEAK * peak_bytes_per_s:
        answer = "Traffic flows through most of the step."
    else:
        answer = "Traffic barely follows the steps."
    return Reply(answer, joined(fit, detail))


def bottleneck(subject: Subject) -> Reply | None:
    """What the exchange cost, and whether the link was full."""
    facts = subject.facts
    network = facts.network
    step_s = facts.step_time.mean_s
    if facts.run.ranks == 1:
        return Reply("No, a single rank uses no network.", state=AnswerState.DOES_NOT_APPLY)
    if network.exchange_s is None or not step_s:
        return NO_STEPS if subject.is_hvbench_training else _without_phases(subject)

    share = network.exchange_s / step_s
    if subject.measured.timed.lacks_a_round:
        return cannot_tell("The ranks take local steps, and too few were timed to reach from one exchange to the next.")
    cost = f"Exchanging {exchanged_text(subject.measured)} took {share:.0%} of a step."
    if network.hidden_exchange_s:
        cost += f" For another {units.duration(network.hidden_exchange_s)} it ran beside the backward pass."
    if not facts.run.hosts_known:
        return cannot_tell(f"The exchange took {share:.0%} of a step, but the job's hosts are not known.")
    if len(facts.run.hosts) == 1:
        return Reply(_ON_ONE_HOST, cost)

    cause = subject.verdict.main.cause
    is_link_costly = facts.verdict.link_full or any(other.cause == "link" for other in facts.verdict.others)
    if cause == "link":
        answer = _YES_BY_REASON[facts.verdict.main.reason]
    elif cause == "communication":
        answer = "The exchange is, but the link is not shown to be full."
    elif is_link_costly and share >= _COSTLY_SHARE:
        answer = "Not the main one, but it costs."
    else:
        answer = "No."
    return Reply(answer, joined(cost, _bytes_on_the_wire(network)))


def _bytes_on_the_wire(network: Network) -> str:
    if network.expected_bytes_per_step is None and network.measured_bytes_per_step is None:
        return ""
    expected = f"A ring allreduce sends {units.size(network.expected_bytes_per_step)} a step from the busiest host"
    if network.least_bytes_per_step != network.most_bytes_per_step:
        least = units.size(network.least_bytes_per_step)
        most = units.size(network.most_bytes_per_step)
        expected = f"As a tree or a ring, NCCL sends {least} to {most} a step from the busiest host"
    if network.measured_bytes_per_step is None:
        return f"{expected}. {NO_SAMPLES}"
    sent = f"{network.host} sent {units.size(network.measured_bytes_per_step)} on {network.interface}"
    return joined(f"{expected}; {sent}.", _rate_text(network), _why_not_a_ring(network), _faster_interface(network))


def _rate_text(network: Network) -> str:
    """How fast the gradients flowed. Empty if the interface carried too little for them to have been on it."""
    if network.exchange_bytes_per_s is None:
        return ""
    text = f"The gradients flowed at {units.bit_rate(network.exchange_bytes_per_s)}"
    if network.rate_is_lower_bound:
        text += " or more"
    if network.advertised_bits_per_s:
        text += f", of an advertised {units.bit_rate(network.advertised_bits_per_s / 8)}"
    return f"{text}."


def _why_not_a_ring(network: Network) -> str:
    """Why the measured bytes differ from those of a ring. Empty if they do not."""
    match network.reconciliation:
        case Reconciliation.FOREIGN_TRAFFIC:
            foreign = f"{units.size(network.foreign_bytes_per_step)} a step is other programs' traffic"
            if any(host.own_bytes_per_step for host in network.hosts):
                return f"{foreign}."
            return f"{foreign}, if the ranks send only a ring's bytes."
        case Reconciliation.OTHER_ALGORITHM if not any(host.own_bytes_per_step for host in network.hosts):
            return "The allreduce is not a ring, or the interface carries more than gradients."
        case Reconciliation.OTHER_ALGORITHM:
            return "The ranks' allreduce is not a ring, or they send more than gradients."
        case Reconciliation.OTHER_PATH:
            return "That is too little: the gradients are compressed, or take an interface that was not sampled."
        case _:
            return ""


def _faster_interface(network: Network) -> str:
    faster = network.faster_interface
    if faster is None or network.idle_fabric_bits_per_s:
        return idle_fabric_text(network)
    rate = units.bit_rate(faster.advertised_bits_per_s / 8)
    return f"This may be the wrong interface: every host also has {faster.name}, at {rate}."


def _without_phases(subject: Subject) -> Reply | None:
    """The answer for a run whose exchange was not timed. It rests on the link's traffic, or on an estimate of it."""
    network = subject.facts.network
    run = subject.facts.run
    load = LinkLoad.of(network)
    estimate = estimate_text(load, subject.measured.timed.mean_s)
    detail = joined(
        baseline_text(load), measured_text(load), estimate, _why_not_a_ring(network), _faster_interface(network)
    )
    if run.ranks and run.hosts_known and len(run.hosts) == 1:
        return Reply(_ON_ONE_HOST, detail)
    if not detail:
        return None

    cause = subject.verdict.main.cause
    if cause == "link" and load.is_measured_full:
        return Reply("Yes, the link is full.", detail)
    if cause == "link":
        gradients = "float32 gradients" if network.gradient_bytes_assumed else "the gradients"
        return Reply(f"Probably, if {gradients} go round a ring in every step.", detail)
    if cause == "communication":
        return Reply("The exchange probably is.", detail)
    if load.scales_well:
        return Reply("No, a step takes nearly as long on one host.", detail)
    if cause == "compute":
        return Reply("Probably not.", detail)
    if load.has_room:
        limits = "An exchange can be slow on a link that is not full"
        if network.interface != FABRIC:
            limits += ", and traffic by RDMA does not show on this interface"
        return Reply(f"Not the link of {network.interface}: it had room.", f"{detail} {limits}.")
    # The traffic or its estimate is worth showing, although it does not settle the question.
    return cannot_tell(detail, AnswerState.ANSWERED)
