"""The verdict on a job whose steps were not timed from inside: the samples first, and then arithmetic."""

import math
from typing import Any

from hvbench.analysis import gpu_state
from hvbench.analysis.gpu_state import Gpus
from hvbench.analysis.link_load import LinkLoad
from hvbench.analysis.suspects.finding import Finding
from hvbench.analysis.suspects.slow_ranks import throttle_words
from hvbench.rundir.manifest import Launch

_MOSTLY = 0.5
_FEWER_BYTES = (
    "Halve the bytes with `compression=hvd.Compression.fp16`, or exchange less often with `backward_passes_per_step=4`."
)
_LESS_TRAFFIC = f"{_FEWER_BYTES} A faster link would do the same."
_SLOW_RANK = "A slow rank would look the same; `hvbench.record` in the training loop tells them apart."
_HANG = (
    "A hang looks like this too: check that the steps go on, and if not, `py-spy dump --pid PID` shows where a rank is."
)
_PIN_RANKS = "Check that each rank takes the GPU of its `hvd.local_rank()`, and that each is alive and gets input."
_SAMPLE_GPUS = (
    "nvidia-smi --query-gpu=timestamp,index,utilization.gpu,memory.used,power.draw,power.limit --format=csv -l 1"
)
_SAMPLE_TRAFFIC = "sar -n DEV 1"


def from_samples_alone(launch: Launch, measured: dict[str, Any], step_s: float) -> Finding:
    if launch.source == "train" or (launch.source == "api" and math.isnan(step_s)):
        return Finding(
            "unknown", math.nan, "No step after warm-up was recorded by every rank.", "Train for more steps."
        )
    load = LinkLoad.of(measured["network"])
    allreduce_share = (measured["network"]["allreduce_s"] or math.nan) / step_s
    gpus = gpu_state.of_the_job(measured["gpus"])
    cause, reason, advice = _judged(launch, load, gpus, allreduce_share, step_s)

    facts = []
    if load.bytes_per_s or load.network["stated_bits_per_s"] or load.network["needed_bytes_per_s"]:
        facts += [load.measured_text(), load.estimate_text(step_s)]
    if allreduce_share > 0:
        facts.append(f"An allreduce was running during {allreduce_share:.0%} of a step, perhaps beside compute.")
    of_gpus = [gpu_state.idle_text(measured["gpus"]), gpu_state.waiting_text(measured["gpus"])]
    if any(of_gpus):
        facts += [*of_gpus, gpu_state.single_reading_text(gpus)]
    facts += [reason, gpu_state.spare_text(measured["gpus"])]
    return Finding(cause, math.nan, " ".join(filter(None, facts)), advice)


def _judged(launch: Launch, load: LinkLoad, gpus: Gpus, allreduce_share: float, step_s: float) -> tuple[str, str, str]:
    """The cause, what speaks for it besides the figures, and the advice."""
    on_one_host = _is_on_one_host(launch)
    if load.is_measured_full and not on_one_host:
        return "link", "", _LESS_TRAFFIC
    all_working = bool(gpus) and all(map(gpu_state.is_working, gpus))
    if load.is_estimated_full and not all_working and not allreduce_share < _MOSTLY and not gpu_state.idle_text(gpus):
        return "link", "", f"Measure the traffic with `{_SAMPLE_TRAFFIC}` to be sure. {_LESS_TRAFFIC}"
    for gpu in gpus:
        if (gpu["throttled_share"] or 0) >= _MOSTLY:
            return "gpu_throttle", *throttle_words(gpu, gpu["throttled_share"])
    if gpu_state.idle_text(gpus):
        return "unknown", "", f"{_PIN_RANKS} {_what_would_tell(launch, load, gpus, step_s)}"

    waiting = any(map(gpu_state.is_waiting, gpus)) and len(launch.ranks) > 1
    if waiting or allreduce_share >= _MOSTLY:
        reason = "All ranks are on one host, so no network link is involved." if on_one_host else ""
        advice = _FEWER_BYTES if on_one_host or load.has_room else _LESS_TRAFFIC
        if not math.isnan(step_s):
            return "communication", reason, f"{advice} {_SLOW_RANK}"
        if on_one_host:
            return "unknown", reason, f"{_HANG} If they do, `hvbench.record` tells a slow exchange from a slow rank."
        return "communication", reason, f"{advice} {_SLOW_RANK} {_HANG}"
    if all_working:
        reason = (
            f"Every sampled GPU of the job shows over {gpu_state.WORKING_PCT}% utilisation at over "
            f"{gpu_state.WORKING_POWER_SHARE:.0%} of its power limit. {gpu_state.single_reading_text(gpus)}"
        )
        return "compute", reason.strip(), "Try mixed precision, or more GPUs."
    reason = "The phases of a step were not timed."
    if gpus and all(map(gpu_state.is_idle, gpus)):
        reason = f"Every sampled GPU of the job is idle. {reason}"
    return "unknown", reason, _what_would_tell(launch, load, gpus, step_s)


def _is_on_one_host(launch: Launch) -> bool:
    """A monitored command has no ranks, and may have started others on other hosts."""
    return len(launch.hosts) == 1 and launch.config.get("import.hosts_known", bool(launch.ranks))


def _what_would_tell(launch: Launch, load: LinkLoad, gpus: Gpus, step_s: float) -> str:
    if launch.engine:
        return "This engine exchanges gradients inside its step. The same point on hvbench's loop shows the phases."
    if launch.source == "api":
        return "Exchange the gradients through the recording's `allreduce`, which times compute and waiting."
    advice = _logs_to_import(launch, load, gpus, step_s) if launch.source == "import" else []
    return " ".join([*advice, "`hvbench.record` times the phases from inside a training loop."])


def _logs_to_import(launch: Launch, load: LinkLoad, gpus: Gpus, step_s: float) -> list[str]:
    advice = []
    if not _is_on_one_host(launch):
        known = {
            "--parameters": load.network["gradient_bytes"],
            "--ranks": launch.ranks,
            "--hosts": launch.config.get("import.hosts_known", True),
            "--step-time": not math.isnan(step_s),
            "--link": load.bytes_per_s,
        }
        missing = [flag for flag, value in known.items() if not value]
        if missing and not load.has_room:
            advice.append(f"Import again with {', '.join(missing)} to judge the network.")
        if load.sent_bytes_per_s is None:
            advice.append(f"The traffic was not measured: record it with `{_SAMPLE_TRAFFIC}`.")
    if not any(gpu["waiting_share"] is not None and gpu["samples"] > 1 for gpu in gpus):
        advice.append(f"The GPUs' load and power over time are missing: record them with `{_SAMPLE_GPUS}`.")
    return advice
