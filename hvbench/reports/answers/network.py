"""Answers about the network."""

from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.analysis.link_load import LinkLoad
from hvbench.analysis.measures.correlation import MIN_SAMPLES_PER_STEP
from hvbench.analysis.measures.links import FABRIC
from hvbench.reports.answers.wording import CANNOT_TELL, NO_SAMPLES, NO_STEPS, Answer

_COSTLY_SHARE = 0.1


def correlation(findings: Findings) -> Answer | None:
    if findings["run"]["source"] != "train" and findings["network"]["exchange_s"] is None:
        return None
    correlation, step_s = findings["network"]["correlation"], findings["step_time"]["median_s"]
    if len(findings["run"]["hosts"]) == 1:
        return "It does not: no gradients leave the host.", ""
    if correlation is None:
        return NO_STEPS if step_s is None else (CANNOT_TELL, NO_SAMPLES)
    if not correlation["resolved"]:
        period_s = max(0.01, float(f"{step_s / (2 * MIN_SAMPLES_PER_STEP):.1g}"))
        setting = "--set monitor." if findings["run"]["source"] == "train" else ""
        return CANNOT_TELL, f"A step is shorter than {MIN_SAMPLES_PER_STEP} samples. Try {setting}period_s={period_s}."
    folded, r = correlation["folded_bytes_per_s"], correlation["exchange_r"]
    peak = max(range(len(folded)), key=folded.__getitem__)
    detail = (
        f"Folded onto the step, traffic peaks at {units.bit_rate(folded[peak])}, {(peak + 0.5) / len(folded):.0%} of "
        f"the way through, against a mean of {units.bit_rate(sum(folded) / len(folded))}."
    )
    if correlation["step_time_r"] is not None:
        detail += f" Across steps, step time and the bytes exchanged have r = {correlation['step_time_r']:.2f}."
    if r is None:
        return "Too few samples to correlate.", detail
    detail = f"Its correlation with the exchange is r = {r:.2f}, at a lag of {correlation['lag_s']:.2f} s. {detail}"
    if r >= 0.5:
        return "Traffic comes once a step, with the exchange.", detail
    steady = sum(folded) / len(folded) > 0.6 * folded[peak]
    return ("Traffic flows through most of the step." if steady else "Traffic barely follows the steps."), detail


def bottleneck(findings: Findings) -> Answer | None:
    network, run, cause = findings["network"], findings["run"], findings["bottleneck"]["cause"]
    if run["ranks"] == 1:
        return "No, a single rank uses no network.", ""
    if network["exchange_s"] is None:
        return NO_STEPS if run["source"] == "train" else _without_phases(findings)
    share = network["exchange_s"] / findings["step_time"]["mean_s"]
    cost = f"Exchanging {units.size(network['gradient_bytes'])} of gradients took {share:.0%} of a step."
    if hidden_s := network["hidden_exchange_s"]:
        cost += f" For another {units.duration(hidden_s)} it ran beside the backward pass."
    if len(run["hosts"]) == 1:
        return "No, all ranks are on one host.", cost
    if cause in ("link", "communication"):
        answer = (
            "Yes, the link is full." if cause == "link" else "The exchange is, but the link is not shown to be full."
        )
    else:
        answer = "Not the main one, but it costs." if network["link_full"] and share >= _COSTLY_SHARE else "No."
    expected, measured = network["expected_bytes_per_step"], network["measured_bytes_per_step"]
    detail = f"{cost} A ring allreduce sends {units.size(expected)} a step from the busiest host"
    if measured is None:
        return answer, f"{detail}. {NO_SAMPLES}"
    detail += f"; {network['host']} sent {units.size(measured)} on {network['interface']}."
    detail += f" The gradients flowed at {units.bit_rate(network['exchange_bytes_per_s'])}"
    if advertised := network["advertised_bits_per_s"]:
        detail += f", of an advertised {units.bit_rate(advertised / 8)}"
    return answer, f"{detail}.{_reconciliation(network)}"


def _reconciliation(network: dict[str, Any]) -> str:
    foreign = units.size(network["foreign_bytes_per_step"])
    if any(host["own_bytes_per_step"] for host in network["hosts"]):
        foreign_text = f" {foreign} a step is other programs' traffic."
    else:
        foreign_text = f" {foreign} a step is other programs' traffic, if the ranks send only a ring's bytes."
    text = {
        "foreign_traffic": foreign_text,
        "other_algorithm": " The ranks' allreduce is not a ring, or they send more than gradients.",
        "other_path": " That is too little: the gradients are compressed, or take an interface that was not sampled.",
    }.get(network["reconciliation"], "")
    if faster := network["faster_interface"]:
        text += (
            f" This may be the wrong interface: every host also has {faster['name']}, at "
            f"{units.bit_rate(faster['advertised_bits_per_s'] / 8)}. "
            f"Try `horovodrun --network-interfaces {faster['name']}`."
        )
    return text


def _without_phases(findings: Findings) -> Answer | None:
    network = findings["network"]
    run = findings["run"]
    load = LinkLoad.of(network)
    sentences = [load.measured_text(), load.estimate_text(findings["step_time"]["mean_s"])]
    detail = " ".join(filter(None, sentences)) + _reconciliation(network)
    if run["ranks"] and run["hosts_known"] and len(run["hosts"]) == 1:
        return "No, all ranks are on one host.", detail
    if not detail:
        return None
    cause = findings["bottleneck"]["cause"]
    if cause == "link" and load.is_measured_full:
        return "Yes, the link is full.", detail
    if cause == "link":
        gradients = "float32 gradients" if network["gradient_bytes_assumed"] else "the gradients"
        return f"Probably, if {gradients} go round a ring in every step.", detail
    if cause == "communication":
        return "The exchange probably is.", detail
    if cause == "compute":
        return "Probably not.", detail
    if load.has_room:
        limits = "An exchange can be slow on a link that is not full"
        if network["interface"] != FABRIC:
            limits += ", and traffic by RDMA does not show on this interface"
        return f"Not the link of {network['interface']}: it had room.", f"{detail} {limits}."
    return CANNOT_TELL, detail
