"""The verdict on a job whose steps were not timed from inside: arithmetic on what is known, and the samples."""

import math
from typing import Any

from hvbench import units
from hvbench.analysis.link_state import NEAR_LINK_RATE
from hvbench.analysis.suspects.finding import Finding
from hvbench.analysis.suspects.slow_ranks import throttle_words
from hvbench.rundir.manifest import Launch

_MOSTLY = 0.5
_WORKING_PCT, _WORKING_POWER_SHARE = 85, 0.6
_LESS_TRAFFIC = (
    "Halve the bytes with `compression=hvd.Compression.fp16`, exchange less often with `backward_passes_per_step=4`, "
    "or use a faster link."
)


def glimpse(gpus: list[dict[str, Any]]) -> str:
    return " That rests on a single reading." * all(gpu["samples"] == 1 for gpu in gpus)


def waiting_gpus(gpus: list[dict[str, Any]]) -> str:
    """Empty if none seems to be waiting."""
    waiting = [gpu for gpu in gpus if (gpu["waiting_share"] or 0) >= _MOSTLY]
    if not waiting:
        return ""
    gpu = min(waiting, key=lambda gpu: gpu["power_mean_w"] or 0)
    who = "The GPUs show" if len(waiting) == len(gpus) > 1 else f"GPU {gpu['index']} on {gpu['host']} shows"
    if gpu["power_mean_w"] and gpu["power_limit_w"]:
        sign = f"{gpu['power_mean_w']:.0f} W of {gpu['power_limit_w']:.0f} W"
    else:
        sign = f"{units.figure(gpu['sm_activity_mean_pct'])}% SM activity"
    return (
        f"{who} {gpu['utilization_mean_pct']:.0f}% utilisation at only {sign}, which suggests waiting rather than "
        f"working: a kernel that waits for other ranks counts as utilisation.{glimpse([gpu])}"
    )


def link_bits_per_s(network: dict[str, Any]) -> float | None:
    return network["stated_bits_per_s"] or network["advertised_bits_per_s"]


def required_rate(network: dict[str, Any], step_s: float) -> str:
    """What the gradients ask of the link, and whether it can give that. Empty if the facts are missing."""
    if not (needed := network["needed_bytes_per_s"]):
        return ""
    expected, kind = network["expected_bytes_per_step"], "float32 " * network["gradient_bytes_assumed"]
    text = (
        f"A ring allreduce of {units.size(network['gradient_bytes'])} of {kind}gradients sends "
        f"{units.size(expected)} from a host, so a step of {units.duration(step_s)} needs "
        f"about {units.size(needed)}/s ({units.bit_rate(needed)})."
    )
    if not (link := link_bits_per_s(network)):
        return text
    name = f"The {'stated' if network['stated_bits_per_s'] else 'advertised'} link of {units.bit_rate(link / 8)}"
    if 8 * needed <= link:
        return f"{text} {name} is busy for at least {8 * needed / link:.0%} of each step."
    return (
        f"{text} {name} cannot carry this: the exchange alone would take {units.duration(8 * expected / link)}. "
        "Either the link is faster than that or the gradients are compressed; check that a monitor's MB/s were not "
        "read as Mbit/s."
    )


def from_samples_alone(launch: Launch, measured: dict[str, Any], step_s: float) -> Finding:
    if launch.source == "train" or (launch.source == "api" and math.isnan(step_s)):
        return Finding(
            "unknown", math.nan, "No step after warm-up was recorded by every rank.", "Train for more steps."
        )
    network, gpus = measured["network"], measured["gpus"]
    link, waiting = link_bits_per_s(network), waiting_gpus(gpus)
    needed, sent = network["needed_bytes_per_s"], max((h["mean_bytes_per_s"] or 0 for h in network["hosts"]), default=0)
    facts = [required_rate(network, step_s), waiting]
    if sent and (network["needed_bytes_per_s"] or (link and 8 * sent >= _MOSTLY * link)):
        facts.append(f"{network['host']} sent {units.bit_rate(sent)} on {network['interface']} on average.")
    allreduce_share = (network["allreduce_s"] or 0) / step_s
    if allreduce_share > 0:
        facts.append(f"An allreduce was running during {allreduce_share:.0%} of a step, perhaps beside compute.")

    def verdict(cause: str, advice: str, *more: str, cost_s: float = math.nan) -> Finding:
        return Finding(cause, cost_s, " ".join(filter(None, [*facts, *more])), advice)

    if link and 8 * max(needed or 0, sent) >= NEAR_LINK_RATE * link:
        return verdict("link", _LESS_TRAFFIC)
    if throttled := [gpu for gpu in gpus if (gpu["throttled_share"] or 0) >= _MOSTLY]:
        text, advice = throttle_words(throttled[0], throttled[0]["throttled_share"])
        return verdict("gpu_throttle", advice, text)
    if allreduce_share >= _MOSTLY or (waiting and len(launch.ranks) > 1):
        doubt = "A slow rank would look the same; `hvbench.record` in the training loop tells them apart."
        return verdict("communication", f"{_LESS_TRAFFIC} {doubt}")
    if gpus and all(map(_is_working, gpus)):
        text = (
            f"Every GPU shows over {_WORKING_PCT}% utilisation at over {_WORKING_POWER_SHARE:.0%} of its power limit."
        )
        return verdict("compute", "Try mixed precision, or more GPUs.", text + glimpse(gpus))
    return verdict("unknown", _what_would_tell(launch, network, step_s), "The phases of a step were not timed.")


def _is_working(gpu: dict[str, Any]) -> bool:
    power_share = (gpu["power_mean_w"] or 0) / (gpu["power_limit_w"] or math.inf)
    return (gpu["utilization_mean_pct"] or 0) >= _WORKING_PCT and power_share >= _WORKING_POWER_SHARE


def _what_would_tell(launch: Launch, network: dict[str, Any], step_s: float) -> str:
    if launch.engine:
        return "This engine exchanges gradients inside its step. The same point on hvbench's loop shows the phases."
    if launch.source == "api":
        return "Exchange the gradients through the recording's `allreduce`, which times compute and waiting."
    known = {
        "--parameters": network["gradient_bytes"],
        "--ranks": launch.ranks,
        "--hosts": launch.config.get("import.hosts_known", True),
        "--step-time": not math.isnan(step_s),
        "--link": link_bits_per_s(network),
    }
    missing = [flag for flag, value in known.items() if not value]
    again = f"Import again with {', '.join(missing)} to judge the network. " * (
        launch.source == "import" and any(missing)
    )
    return f"{again}`hvbench.record` times the phases from inside a training loop."
