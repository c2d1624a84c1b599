"""Whether computing is what limits a run: the time must be measured as compute, and the devices busy in it."""

import math

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.gpu_state import is_waiting
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.suspects.cores import lost_shares
from hvbench.analysis.suspects.finding import SIGNIFICANT_SHARE, Finding, per_step

_LEAST_COMPUTING_SHARE = 0.5
# Even a GPU at full load stands idle between its kernels, and while Python starts the next step.
_MOST_IDLE_GPU_SHARE = 0.25
_FIND_THE_LINE = "`py-spy record --idle --pid PID`, on a rank's process, shows where the time goes."


def computing(evidence: Evidence) -> Finding:
    """The cause `compute` if the records show it. Otherwise `unknown`, with the signal that is missing."""
    doubt = _doubt_about_gpus(evidence) if evidence.on_gpus else _doubt_about_cores(evidence)
    doubt = doubt or _doubt_about_the_rest(evidence)
    if doubt:
        return doubt
    text = f"Computing and applying gradients takes {per_step(evidence, _computing_s(evidence))}"
    if evidence.on_gpus:
        text += f", and the GPUs are busy for {evidence.gpu_busy_share:.0%} of the step."
    else:
        text += f", and keeps {_cores_in_use(evidence):.1f} cores busy for each rank."
    if (exchange_s := mean_of(evidence.exchange_s)) >= SIGNIFICANT_SHARE * evidence.mean_step_s:
        text += f" The exchange takes another {exchange_s / evidence.mean_step_s:.0%} of the step."
    return Finding("compute", _computing_s(evidence), text, _advice(evidence))


def _unknown(text: str, advice: str) -> Finding:
    return Finding("unknown", math.nan, text, advice)


def _computing_s(evidence: Evidence) -> float:
    """A mean rank's compute and update in a mean step."""
    return mean_of(evidence.compute_s + np.nan_to_num(evidence.update_s))


def _how_to_sample(evidence: Evidence) -> str:
    if evidence.launch.config.get("monitor.enabled") is False:
        return "Run again with --set monitor.enabled=true."
    return "Train for a few seconds more; if that changes nothing, `sidecar.log` and `hvbench doctor` say why."


def _doubt_about_gpus(evidence: Evidence) -> Finding | None:
    timed = f"{per_step(evidence, _computing_s(evidence))} is timed as compute and update"
    if evidence.gpu_busy_share is None:
        return _unknown(f"{timed}, but a GPU's utilisation was not recorded.", _how_to_sample(evidence))
    if any(is_waiting(gpu) for gpu in evidence.gpus_in_use):
        text = f"{timed}, but a GPU does little while it is busy, as with very small kernels or one that waits."
        return _unknown(text, "A profiler tells them apart: `nsys profile` around the rank's command.")
    busy_s = evidence.gpu_busy_share * evidence.mean_step_s
    if evidence.launch.collectives == "nccl":  # Its kernels count as utilisation too.
        busy_s -= mean_of(evidence.exchange_s)
    idle_s = _computing_s(evidence) - max(0.0, busy_s)
    if idle_s < _MOST_IDLE_GPU_SHARE * evidence.mean_step_s:
        return None
    text = f"{timed}, but a GPU stands idle for {units.duration(idle_s)} of that. What it waits for was not recorded."
    return _unknown(text, _how_to_time_input(evidence) or _FIND_THE_LINE)


def _doubt_about_cores(evidence: Evidence) -> Finding | None:
    # Preparing input keeps cores as busy as computing does.
    if advice := _how_to_time_input(evidence):
        return _unknown("The wait for input is inside the step, where it was not timed.", advice)
    timed = f"{per_step(evidence, _computing_s(evidence))} is timed as compute and update"
    cpu_s = _cpu_s_by_phase(evidence)
    if any(math.isnan(seconds) for seconds in cpu_s.values()):
        return _unknown(f"{timed}, but the CPU time in it was not recorded.", _how_to_sample(evidence))
    # A small model keeps only one thread busy, however many it has. Waiting for a core has a cause of its own.
    ready_share = 1 - float(lost_shares(evidence).mean())
    idle_s = {phase: max(0.0, ready_share * _phase_s(evidence, phase) - cpu_s[phase]) for phase in cpu_s}
    if sum(idle_s.values()) < SIGNIFICANT_SHARE * evidence.mean_step_s:
        return None
    phase = max(idle_s, key=idle_s.__getitem__)
    text = (
        f"{timed}, but the ranks use no core for {units.duration(sum(idle_s.values()))} of that, most of it in the "
        f"{phase} phase. What they sleep on or wait for was not recorded."
    )
    return _unknown(text, _FIND_THE_LINE)


def _how_to_time_input(evidence: Evidence) -> str | None:
    """None if the wait for input was timed."""
    if np.isnan(evidence.input_s).all():
        return "Record the run again: `KerasCallback` times it if the model is compiled with steps_per_execution=1."
    return None


def _phase_s(evidence: Evidence, phase: str) -> float:
    return float(np.nan_to_num(mean_of(getattr(evidence, f"{phase}_s"))))


def _cpu_s_by_phase(evidence: Evidence) -> dict[str, float]:
    """A mean rank's CPU time in compute and in the update. What the rank did not time, its samples must tell."""
    sampled_s = mean_of(evidence.cpu_s) - float(np.nan_to_num(mean_of(evidence.wait_cpu_s)))
    update_s = _phase_s(evidence, "update")
    compute_cpu_s = mean_of(evidence.compute_cpu_s)
    if math.isnan(compute_cpu_s):
        compute_cpu_s = sampled_s * (1 - update_s / max(_computing_s(evidence), 1e-9))
    update_cpu_s = mean_of(evidence.update_cpu_s)
    if math.isnan(update_cpu_s):
        update_cpu_s = float(np.maximum(0.0, sampled_s - compute_cpu_s))
    if math.isnan(update_cpu_s) and update_s < SIGNIFICANT_SHARE * evidence.mean_step_s:
        update_cpu_s = 0.0  # Too short to decide anything alone.
    return {"compute": compute_cpu_s, "update": update_cpu_s}


def _cores_in_use(evidence: Evidence) -> float:
    return sum(_cpu_s_by_phase(evidence).values()) / _computing_s(evidence)


def _doubt_about_the_rest(evidence: Evidence) -> Finding | None:
    """The time that is neither compute nor any known cause's must be small, and compute most of the whole."""
    after_log_s = mean_of(evidence.busy_after_log_s)
    if after_log_s >= SIGNIFICANT_SHARE * evidence.mean_step_s:
        text = (
            f"{per_step(evidence, after_log_s)} comes after `run.log`, with the cores busy. "
            "Whether that is training or other work was not recorded."
        )
        advice = f"Call `run.log` after the update. If you do, this is your own code: {_FIND_THE_LINE}"
        return _unknown(text, advice)
    share = _computing_s(evidence) / evidence.mean_cycle_s
    if share >= _LEAST_COMPUTING_SHARE:
        return None
    text = f"Computing and applying gradients takes only {share:.0%} of the time, and no one cause explains the rest."
    return _unknown(text, "`hvbench trace RUN` shows every step's phases.")


def _advice(evidence: Evidence) -> str:
    launch = evidence.launch
    if evidence.on_gpus and launch.precision == "float32" and launch.source == "train":
        return "Use the tensor cores: --set precision=auto."
    if launch.touched_rows:
        return "Measure what more ranks would give with `hvbench sweep`."
    return f"See what more hardware would give: `hvbench predict RUN --ranks {2 * len(launch.ranks)}`."
