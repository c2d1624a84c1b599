"""Answers about the GPUs, cores, memory and energy."""

from typing import Any

from hvbench import units
from hvbench.analysis import gpu_state
from hvbench.analysis.findings import Findings
from hvbench.reports.answers.wording import CANNOT_TELL, NO_SAMPLES, NO_STEPS, Answer

_FULL_USE, _MOSTLY_WORKING = 0.85, 0.8


def use(findings: Findings) -> Answer | None:
    run, phases = findings["run"], findings["step_time"]["phases"]
    if phases["wait_s"] is None and run["source"] == "train":
        return NO_STEPS
    working = None
    if phases["wait_s"] is not None:
        working = (phases["compute_s"] + (phases["update_s"] or 0)) / sum(filter(None, phases.values()))
    on_gpus = run["device"] == "gpu" or (run["device"] is None and findings["gpus"])
    answer = (_gpus if on_gpus else _cpus)(findings, working)
    speed = findings["throughput"]
    if answer is None or speed["model_flop_utilization"] is None:
        return answer
    return answer[0], (
        f"{answer[1]} Model FLOP utilisation is {speed['model_flop_utilization']:.0%}: the model's arithmetic ran at "
        f"{units.flop_rate(speed['flops_per_s'])}, where these devices multiply large matrices at "
        f"{units.flop_rate(speed['matmul_flops_per_s'])}."
    )


def _mean(items: list[dict[str, Any]], key: str) -> float | None:
    values = [item[key] for item in items if item[key] is not None]
    return sum(values) / len(values) if values else None


def _gpus(findings: Findings, working: float | None) -> Answer:
    """`working` is the share of a step that was timed as compute and update, if the phases were timed."""
    gpus = gpu_state.of_the_job(findings["gpus"])
    timed = "" if working is None else f"{working:.0%} of a step was timed as compute and update."
    busy_pct = _mean(gpus, "utilization_mean_pct")
    if busy_pct is None:
        answer = CANNOT_TELL if (working or 1) >= _FULL_USE else "No."
        return answer, f"{timed} No GPU utilisation was recorded.".strip()

    idle = gpu_state.idle_text(gpus)
    waiting = gpu_state.waiting_text(findings["gpus"])
    sentences = [timed, idle, waiting]
    if not idle and not waiting:
        sentences.append(_mean_readings(gpus, busy_pct))
    sentences += [gpu_state.single_reading_text(gpus), gpu_state.spare_text(findings["gpus"])]
    detail = " ".join(filter(None, sentences))

    share = min(working or 1.0, busy_pct / 100)
    if idle:
        return f"No, {gpu_state.named(list(filter(gpu_state.is_idle, gpus)))} stood idle.", detail
    if share < _FULL_USE:
        bound = "at most " if working is None else ""
        return f"No, the GPUs worked {bound}{share:.0%} of the time.", detail
    if waiting:
        return "Probably not: they are busy, but do little.", detail
    if working is None and _mean(gpus, "waiting_share") is None:
        return CANNOT_TELL, f"{detail} Power against its limit would tell working from waiting."
    return f"Yes, the GPUs {'worked' if working else 'were busy'} {share:.0%} of the time.", detail


def _mean_readings(gpus: list[dict[str, Any]], busy_pct: float) -> str:
    text = f"NVML shows {busy_pct:.0f}% utilisation, which also counts waiting inside NCCL"
    # A mean over GPUs of different power limits would describe none of them.
    powers = []
    for limit_w in dict.fromkeys(gpu["power_limit_w"] for gpu in gpus):
        power_w = _mean([gpu for gpu in gpus if gpu["power_limit_w"] == limit_w], "power_mean_w")
        if power_w is not None:
            powers.append(f"{power_w:.0f} W of {limit_w:.0f} W" if limit_w else f"{power_w:.0f} W")
    if powers:
        text += f", at {' and '.join(powers)}"
    activity_pct = _mean(gpus, "sm_activity_mean_pct")
    if activity_pct is not None:
        text += f"; the multiprocessors were active {activity_pct:.0f}% of the time"
    return f"{text}."


def _cpus(findings: Findings, working: float | None) -> Answer | None:
    machines, run = findings["machines"], findings["run"]
    idle_gpus = len(findings["gpus"])
    unused = f" {units.counted(idle_gpus, 'GPU')} went unused; `hvbench doctor` says why." if idle_gpus else ""
    whole_hosts = run["source"] in ("monitor", "import") and machines[0]["cores_used_by_ranks"] is None
    keys = ("cores_busy" if whole_hosts else "cores_used_by_ranks", "usable_cores")
    if any(machine[key] is None for machine in machines for key in keys):
        return None if run["source"] == "import" else (CANNOT_TELL, NO_SAMPLES + unused)
    used, cores = (sum(machine[key] for machine in machines) for key in keys)
    if working is None:
        detail = (
            "That is all that ran on the host." if whole_hosts else "A process that spins as it waits counts as busy."
        )
    else:
        detail = f"The run was on CPUs, and {working:.0%} of a step was timed as compute and update."
    if run["collectives"] == "mpi":
        detail += " MPI keeps a core busy while it waits."
    if shared := next((machine["hosts"] for machine in machines if len(machine["hosts"]) > 1), None):
        detail += f" {' and '.join(shared)} are one machine, whose cores count once."
    busy = "Busy" if working is None else "Yes" if working >= _MOSTLY_WORKING else "Busy, partly with waiting"
    return f"{'No' if used / cores < _FULL_USE else busy}: {min(used, cores):.1f} of {cores:g} cores.", detail + unused


def memory(findings: Findings) -> Answer | None:
    growth = findings["memory_growth"]
    if growth["growing"] is None:
        return None
    if not growth["growing"]:
        return "No.", ""
    detail = "It rose through every part of the run after the first fifth."
    if growth["full_in_s"] is not None:
        detail += f" At that pace memory is full {units.duration(max(0.0, growth['full_in_s']))} after the last sample."
    return f"Yes, by {units.size(growth['bytes_per_hour'])} an hour for {growth['where']}.", detail


def energy(findings: Findings) -> Answer | None:
    used, steps = findings["energy"], findings["run"]["steps"]
    if used["measured_j"] is None:
        lack = "That needs a GPU's power readings, or the right to read the CPUs' counters in /sys/class/powercap."
        return None if findings["run"]["source"] == "import" else ("It was not measured.", lack)
    parts = {"GPUs": used["gpu_j"], "CPU packages": used["cpu_j"]}
    detail = ", ".join(f"{name} {units.energy(joules)}" for name, joules in parts.items() if joules is not None)
    each = (
        f", or {units.figure(used['measured_j'] / steps)} J a step"
        if steps and findings["run"]["source"] != "import"
        else ""
    )
    return f"{units.energy(used['measured_j'])}{each}.", f"{detail}. The rest of the hosts is not measured."
