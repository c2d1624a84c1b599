"""Answers about the GPUs, cores, memory and energy."""

import dataclasses
import statistics
from collections.abc import Iterable

from hvbench import units
from hvbench.analysis.evidence.gpu_state import is_idle, of_the_job
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.missing import sum_if_known, sum_of_known
from hvbench.analysis.measures.timing import Phases, Throughput
from hvbench.analysis.report import RunReport
from hvbench.reports.answers.reply import NO_SAMPLES, NO_STEPS, AnswerState, Reply, Subject, cannot_tell, joined
from hvbench.reports.wording.gpu_state import (
    idle_text,
    mig_text,
    named,
    often_throttled,
    single_reading_text,
    spare_text,
    throttling_text,
    waiting_text,
)
from hvbench.reports.wording.memory import holder_name

_FULL_USE = 0.85
_MOSTLY_WORKING = 0.8
_NO_ENERGY_UNDER_MIG = "A GPU that MIG splits counts only the energy of all its tenants together."


def use(subject: Subject) -> Reply | None:
    """Whether the GPUs were fully used, or the cores in a run without GPUs."""
    facts = subject.facts
    if facts.step_time.phases.wait_s is None and subject.is_hvbench_training:
        return NO_STEPS
    if facts.gpu_time:
        shares = facts.gpu_time.mean
        verdict = "Yes" if shares.compute >= _FULL_USE else "No"
        return Reply(
            f"{verdict}: kernels computed in {shares.compute:.0%} of a step.", f"The GPUs idled in {shares.idle:.0%}."
        )
    working_share = _working_share(facts.step_time.phases)
    is_on_gpus = facts.run.device == "gpu" or (facts.run.device is None and bool(facts.gpus))
    reply = _gpus(facts.gpus, working_share) if is_on_gpus else _cpus(subject, working_share)
    if reply is None:
        return None
    return dataclasses.replace(reply, detail=joined(reply.detail, _flop_utilization(facts.throughput)))


def _working_share(phases: Phases) -> float | None:
    """The share of a step that was timed as compute and update, or None if the phases were not timed."""
    step_s = sum_of_known(phases.parts().values())
    if phases.wait_s is None or phases.compute_s is None or not step_s:
        return None
    return (phases.compute_s + (phases.update_s or 0)) / step_s


def _flop_utilization(speed: Throughput) -> str:
    if speed.model_flop_utilization is None:
        return ""
    return (
        f"Model FLOP utilisation is {speed.model_flop_utilization:.0%}: the model's arithmetic ran at "
        f"{units.flop_rate(speed.flops_per_s)}, where these devices multiply large matrices at "
        f"{units.flop_rate(speed.matmul_flops_per_s)}."
    )


def _mean(readings: Iterable[float | None]) -> float | None:
    taken = [reading for reading in readings if reading is not None]
    return statistics.fmean(taken) if taken else None


def _gpus(all_gpus: list[GpuUse], working_share: float | None) -> Reply:
    gpus = of_the_job(all_gpus)
    timed = ""
    if working_share is not None:
        timed = f"{working_share:.0%} of a step was timed as compute and update."
    busy_pct = _mean(gpu.utilization_mean_pct for gpu in gpus)
    if busy_pct is None:
        detail = joined(timed, "No GPU utilisation was recorded.", mig_text(gpus), throttling_text(gpus))
        if working_share is not None and working_share < _FULL_USE:
            return Reply("No.", detail)
        return cannot_tell(detail)

    idle = idle_text(gpus)
    waiting = waiting_text(all_gpus)
    readings = "" if idle or waiting else _mean_readings(gpus, busy_pct)
    caveats = joined(mig_text(gpus), single_reading_text(gpus), spare_text(all_gpus))
    detail = joined(timed, idle, waiting, readings, throttling_text(gpus), caveats)

    share = busy_pct / 100 if working_share is None else min(working_share, busy_pct / 100)
    if idle:
        return Reply(f"No, {named([gpu for gpu in gpus if is_idle(gpu)])} stood idle.", detail)
    if share < _FULL_USE:
        bound = "at most " if working_share is None else ""
        return Reply(f"No, the GPUs worked {bound}{share:.0%} of the time.", detail)
    if waiting:
        return Reply("Probably not: they are busy, but do little.", detail)
    if often_throttled(gpus):
        return Reply(f"They were busy {share:.0%} of the time, but not all at full speed.", detail)
    if working_share is not None:
        return Reply(f"Yes, the GPUs worked {share:.0%} of the time.", detail)
    if all(gpu.waiting_share is None for gpu in gpus):
        # The utilisation is worth showing, although it does not settle the question.
        return cannot_tell(f"{detail} Power against its limit would tell working from waiting.", AnswerState.ANSWERED)
    return Reply(f"Yes, the GPUs were busy {share:.0%} of the time.", detail)


def _mean_readings(gpus: list[GpuUse], busy_pct: float) -> str:
    text = f"The GPUs show {busy_pct:.0f}% utilisation, which also counts waiting inside NCCL"
    # A mean over GPUs of different power limits would describe none of them.
    powers = []
    for limit_w in dict.fromkeys(gpu.power_limit_w for gpu in gpus):
        power_w = _mean(gpu.power_mean_w for gpu in gpus if gpu.power_limit_w == limit_w)
        if power_w is not None:
            powers.append(f"{power_w:.0f} W of {limit_w:.0f} W" if limit_w else f"{power_w:.0f} W")
    if powers:
        text += f", at {' and '.join(powers)}"
    activity_pct = _mean(gpu.sm_activity_mean_pct for gpu in gpus)
    if activity_pct is not None:
        text += f"; the multiprocessors were active {activity_pct:.0f}% of the time"
    return f"{text}."


def _cpus(subject: Subject, working_share: float | None) -> Reply | None:
    facts = subject.facts
    machines = facts.machines
    unused_gpus = ""
    if facts.gpus:
        unused_gpus = f"{units.counted(len(facts.gpus), 'GPU')} went unused; `hvbench doctor` says why."
    counts_whole_hosts = not subject.shares_clock and machines[0].cores_used_by_ranks is None
    if counts_whole_hosts:
        used_cores = sum_if_known([machine.cores_busy for machine in machines])
    else:
        used_cores = sum_if_known([machine.cores_used_by_ranks for machine in machines])
    cores = sum_if_known([machine.usable_cores for machine in machines])
    if used_cores is None or cores is None:
        return None if subject.is_imported else cannot_tell(joined(NO_SAMPLES, unused_gpus))

    if used_cores / cores < _FULL_USE:
        verdict = "No"
    elif working_share is None:
        verdict = "Busy"
    elif working_share >= _MOSTLY_WORKING:
        verdict = "Yes"
    else:
        verdict = "Busy, partly with waiting"
    detail = _what_counts_as_busy(facts, working_share, counts_whole_hosts)
    return Reply(f"{verdict}: {min(used_cores, cores):.1f} of {cores:g} cores.", joined(detail, unused_gpus))


def _what_counts_as_busy(facts: RunReport, working_share: float | None, counts_whole_hosts: bool) -> str:
    if working_share is not None:
        text = f"The run was on CPUs, and {working_share:.0%} of a step was timed as compute and update."
    elif counts_whole_hosts:
        text = "That is all that ran on the host."
    else:
        text = "A process that spins as it waits counts as busy."
    if facts.run.collectives == "mpi":
        text += " MPI keeps a core busy while it waits."
    shared_machines = [machine for machine in facts.machines if len(machine.hosts) > 1]
    if shared_machines:
        text += f" {' and '.join(shared_machines[0].hosts)} are one machine, whose cores count once."
    return text


def memory(subject: Subject) -> Reply | None:
    """Whether any process's or GPU's memory keeps growing. A short run has no answer."""
    growth = subject.facts.memory_growth
    if growth.where is None:
        return None
    if not growth.growing:
        return Reply("No.")
    detail = "It rose through every part of the run after the first fifth."
    if growth.full_in_s is not None:
        detail += f" At that pace memory is full {units.duration(max(0.0, growth.full_in_s))} after the last sample."
    return Reply(f"Yes, by {units.size(growth.bytes_per_hour)} an hour for {holder_name(growth.where)}.", detail)


def energy(subject: Subject) -> Reply | None:
    """The energy of the GPUs and the CPU packages."""
    used = subject.facts.energy
    of_split_cards = _NO_ENERGY_UNDER_MIG if any(gpu.has_mig for gpu in of_the_job(subject.facts.gpus)) else ""
    if used.measured_j is None:
        if subject.is_imported:
            return None
        lack = "That needs a GPU's power readings, or the right to read the CPUs' counters in /sys/class/powercap."
        return Reply("It was not measured.", of_split_cards or lack, AnswerState.NOT_MEASURED)
    answer = units.energy(used.measured_j)
    steps = subject.facts.run.steps
    if steps and subject.shares_clock:  # Otherwise the samples may cover other steps than the log does.
        answer += f", or {units.figure(used.measured_j / steps)} J a step"
    parts_j = {"GPUs": used.gpu_j, "CPU packages": used.cpu_j}
    parts = ", ".join(f"{name} {units.energy(joules)}" for name, joules in parts_j.items() if joules is not None)
    return Reply(f"{answer}.", joined(f"{parts}. The rest of the hosts is not measured.", of_split_cards))
