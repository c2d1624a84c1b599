"""Answers about the network."""

from typing import Any

from hvbench import units
from hvbench.analysis.correlation import MIN_SAMPLES_PER_STEP
from hvbench.analysis.findings import Findings
from hvbench.analysis.without_phases import required_rate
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
        detail += f" Across steps, step time and mean traffic have r = {correlation['step_time_r']:.2f}."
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
        return NO_STEPS if run["source"] == "train" else _from_arithmetic(findings)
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
    text = {
        "foreign_traffic": f" {units.size(network['foreign_bytes_per_step'])} a step is other programs' traffic.",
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


def _from_arithmetic(findings: Findings) -> Answer | None:
    network = findings["network"]
    sent = ""
    host = next((host for host in network["hosts"] if host["host"] == network["host"]), None)
    if host and host["peak_bytes_per_s"] is not None:
        mean, peak = (units.bit_rate(host[key]) for key in ("mean_bytes_per_s", "peak_bytes_per_s"))
        sent = f"{host['host']} sent {mean} on {host['interface']} on average, and {peak} at most."
    detail = f"{required_rate(network, findings['step_time']['mean_s'])} {sent}{_reconciliation(network)}".strip()
    if not detail:
        return None
    answers = {"link": "Very probably.", "communication": "The exchange probably is.", "compute": "Probably not."}
    return answers.get(findings["bottleneck"]["cause"], CANNOT_TELL), detail
