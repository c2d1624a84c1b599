"""The questions that people ask about a run, each with a short answer and the figures behind it."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from hvbench import units
from hvbench.analysis.bottleneck import SIGNIFICANT_SHARE
from hvbench.analysis.findings import Findings
from hvbench.analysis.network import MIN_SAMPLES_PER_STEP
from hvbench.reports.labels import PHASE_LABELS, WALL_CLOCK_LABELS

Answer = tuple[str, str]

_CANNOT_TELL = "Cannot tell."
_NO_STEPS: Answer = (_CANNOT_TELL, "No step after warm-up was recorded by every rank.")
_NO_SAMPLES = "The sidecar took no samples during the timed steps."
_FULL_USE = 0.85
_BYTES_TOLERANCE = 0.1


def _shares(parts: dict[str, float], labels: dict[str, str], show: Callable[[float], str]) -> str:
    total = sum(parts.values())
    return ", ".join(f"{labels[key]} {show(part)}" for key, part in parts.items() if total and part / total >= 0.005)


def _duration(findings: Findings) -> Answer:
    run, launches = findings["run"], len(findings["launches"])
    so_far = " so far" if run["status"] == "running" else ""
    detail = _shares(findings["wall_clock"], WALL_CLOCK_LABELS, units.duration).capitalize() + "."
    if launches > 1:
        detail += f" That is over {launches} launches, without the time between them."
    remaining = run["planned_steps"] - run["steps"]
    if run["status"] in ("running", "stopped") and (mean_s := findings["step_time"]["mean_s"]):
        detail += f" The {units.counted(remaining, 'step')} left would take about {units.duration(remaining * mean_s)}."
    return f"{units.duration(run['wall_s'])} for {units.counted(run['steps'], 'step')}{so_far}.", detail


def _scores(split: str, scores: dict[str, Any]) -> str:
    if scores["loss"] is None:
        return ""
    bleu = "" if scores["bleu"] is None else f", BLEU {scores['bleu']:.1f}"
    accuracy = units.percent(scores["accuracy"], 2)
    return f" {split} at step {scores['step']:,}: loss {scores['loss']:.4f}, accuracy {accuracy}{bleu}."


def _fully_trained(findings: Findings) -> Answer:
    learning, run = findings["learning"], findings["run"]
    answers = {
        "improving": "No, it is still improving.",
        "converged": "Yes, at this learning rate it has levelled off.",
        "overfitting": "Yes, and past its best.",
        "diverged": "No, it diverged.",
        "unknown": _CANNOT_TELL,
    }
    answer, detail = answers[learning["verdict"]], learning["reason"]
    if run["synthetic_data"]:
        return answer, detail
    if learning["verdict"] == "unknown" and run["steps"] < findings["learning_rate"]["warmup_steps"]:
        answer = "No, it has not finished warming up."
    if learning["skipped_steps"]:
        detail += f" {units.counted(learning['skipped_steps'], 'update')} skipped for gradients that were not finite."
    return answer, detail + _scores("Validation", learning["validation"]) + _scores("Test", learning["test"])


def _overfitting(findings: Findings) -> Answer:
    learning = findings["learning"]
    if learning["verdict"] == "overfitting":
        return "Yes.", f"{learning['reason']} Use the best checkpoint: --checkpoint best."
    if learning["overfitting"] is None:
        return _CANNOT_TELL, learning["reason"]
    at_the_end = learning["best_step"] == learning["validation"]["step"]
    return "No sign of it.", (
        f"The lowest validation loss, {learning['best_validation_loss']:.4f}, came at step {learning['best_step']:,}"
        + (", the last one validated." if at_the_end else "; it has not stayed clearly above that since.")
    )


def _hardware(findings: Findings) -> Answer:
    step = findings["step_time"]
    if step["phases"]["wait_s"] is None:
        return _NO_STEPS
    working = (step["phases"]["compute_s"] + step["phases"]["update_s"]) / sum(step["phases"].values())
    return (_gpus if findings["run"]["device"] == "gpu" else _cpus)(findings, working)


def _mean(items: list[dict[str, Any]], key: str) -> float | None:
    values = [item[key] for item in items if item[key] is not None]
    return sum(values) / len(values) if values else None


def _gpus(findings: Findings, working: float) -> Answer:
    gpus = findings["gpus"]
    detail = f"The ranks spent {working:.0%} of a step computing, and the rest waiting."
    busy_pct, power_w, limit_w = (_mean(gpus, key) for key in ("utilization_mean_pct", "power_mean_w", "power_limit_w"))
    if busy_pct is None:
        return _CANNOT_TELL if working >= _FULL_USE else "No.", f"{detail} NVML gave no utilisation."
    detail += f" NVML shows {busy_pct:.0f}% utilisation, which also counts waiting inside NCCL"
    if power_w is not None:
        detail += f", at {power_w:.0f} W" + (f" of {limit_w:.0f} W" if limit_w else "")
    if (activity_pct := _mean(gpus, "sm_activity_mean_pct")) is not None:
        detail += f"; the multiprocessors were active {activity_pct:.0f}% of the time"
    share = min(working, busy_pct / 100)
    return f"{'Yes' if share >= _FULL_USE else 'No'}, the GPUs worked {share:.0%} of the time.", f"{detail}."


def _cpus(findings: Findings, working: float) -> Answer:
    machines = findings["machines"]
    idle_gpus = len(findings["gpus"])
    unused = f" {units.counted(idle_gpus, 'GPU')} went unused; `hvbench doctor` says why." if idle_gpus else ""
    if any(machine["cores_used_by_ranks"] is None for machine in machines):
        return _CANNOT_TELL, _NO_SAMPLES + unused
    used, cores = (sum(machine[key] for machine in machines) for key in ("cores_used_by_ranks", "usable_cores"))
    detail = f"The run was on CPUs, and spent {working:.0%} of a step computing."
    if findings["run"]["collectives"] == "mpi":
        detail += " MPI keeps a core busy while it waits."
    if shared := next((machine["hosts"] for machine in machines if len(machine["hosts"]) > 1), None):
        detail += f" {' and '.join(shared)} are one machine, whose cores count once."
    verdict = (
        "No" if used / cores < _FULL_USE else "Yes" if working >= 1 - SIGNIFICANT_SHARE else "Busy, partly with waiting"
    )
    return f"{verdict}: {min(used, cores):.1f} of {cores:g} cores.", detail + unused


def _network(findings: Findings) -> Answer:
    network, run = findings["network"], findings["run"]
    if run["ranks"] == 1:
        return "No, a single rank uses no network.", ""
    if network["exchange_s"] is None:
        return _NO_STEPS
    share = network["exchange_s"] / findings["step_time"]["mean_s"]
    cost = f"Exchanging {units.size(network['gradient_bytes'])} of gradients took {share:.0%} of a step."
    if len(run["hosts"]) == 1:
        return "No, all ranks are on one host.", cost
    if findings["bottleneck"]["cause"] in ("link", "communication"):
        answer = "Yes, the link is full." if findings["bottleneck"]["cause"] == "link" else "Yes, the exchange is."
    else:
        answer = "Not the main one, but it costs." if share >= SIGNIFICANT_SHARE else "No."
    expected, measured = network["expected_bytes_per_step"], network["measured_bytes_per_step"]
    detail = f"{cost} A ring allreduce sends {units.size(expected)} a step from the busiest host"
    if measured is None:
        return answer, f"{detail}. {_NO_SAMPLES}"
    detail += f"; {network['host']} sent {units.size(measured)} on {network['interface']}"
    detail += f", {units.bit_rate(network['exchange_bytes_per_s'])} while exchanging"
    if advertised := network["advertised_bits_per_s"]:
        detail += f", of an advertised {units.bit_rate(advertised / 8)}"
    if abs(measured / expected - 1) > _BYTES_TOLERANCE:
        other = "Other traffic shares the interface" if measured > expected else "Some gradients took another path"
        detail += (
            ". MPI chooses its own algorithm, so the two can differ" if run["collectives"] == "mpi" else f". {other}"
        )
    return answer, f"{detail}."


def _learning_rate(findings: Findings) -> Answer:
    rate = findings["learning_rate"]
    first, peak, last = rate["first"], rate["peak"], rate["last"]
    if first is None:
        answer = "No step was recorded."
    elif first == peak == last:
        answer = f"It stayed at {last:.3g}."
    elif peak == last:
        warming = ", still in warm-up" if findings["run"]["steps"] < rate["warmup_steps"] else ""
        answer = f"It rose from {first:.3g} to {last:.3g}{warming}."
    elif peak == first:
        answer = f"It fell from {first:.3g} to {last:.3g}."
    else:
        answer = f"It rose to {peak:.3g} at step {rate['peak_step']:,}, then fell to {last:.3g}."
    return answer, rate["explanation"]


def _data(findings: Findings) -> Answer:
    data = findings["data"]
    if findings["run"]["synthetic_data"]:
        return "It was synthetic.", "Timing is valid, quality is not."
    train, noun = data["splits"]["train"], "sentence pair" if data["kind"] == "text" else "image"
    files = " and ".join(f"{PurePath(file['path']).name} ({units.size(file['bytes'])})" for file in train["files"])
    others = (
        f" {name.capitalize()}: {split['examples']:,}{', held out of those files' * split['held_out']}."
        for name in ("validation", "test")
        if (split := data["splits"].get(name))
    )
    detail = f"From {files}.{''.join(others)} The run went through it {units.figure(data['epochs'])} times."
    return f"{units.counted(train['examples'], noun)} to train on, {units.size(train['bytes'])}.", detail


def _checkpoint(findings: Findings) -> Answer:
    checkpoint = findings["checkpoint"]
    if checkpoint["total_bytes"] is None:
        return "There is none to measure.", checkpoint["explanation"]
    files = ", ".join(f"{PurePath(file['path']).name} ({units.size(file['bytes'])})" for file in checkpoint["files"])
    answer = f"{units.size(checkpoint['total_bytes'])} in {units.counted(len(checkpoint['files']), 'file')}."
    return answer, " ".join([f"{files}.", checkpoint["explanation"], *checkpoint["faults"]])


def _step(findings: Findings) -> Answer:
    step, run = findings["step_time"], findings["run"]
    if step["phases"]["wait_s"] is None:
        return _NO_STEPS
    return f"{units.duration(step['mean_s'])} on average.", (
        f"Median {units.duration(step['median_s'])}, 95th percentile {units.duration(step['p95_s'])}, over "
        f"{units.counted(step['timed_steps'], 'step')} of {run['global_batch']:,} {run['global_batch_unit']}; warm-up, "
        f"evaluation and saving are left out. By phase: {_shares(step['phases'], PHASE_LABELS, units.duration)}."
    )


def _correlation(findings: Findings) -> Answer:
    correlation, step_s = findings["network"]["correlation"], findings["step_time"]["median_s"]
    if len(findings["run"]["hosts"]) == 1:
        return "It does not: no gradients leave the host.", ""
    if correlation is None:
        return _NO_STEPS if step_s is None else (_CANNOT_TELL, _NO_SAMPLES)
    if not correlation["resolved"]:
        period_s = max(0.01, float(f"{step_s / (2 * MIN_SAMPLES_PER_STEP):.1g}"))
        return (
            _CANNOT_TELL,
            f"A step is shorter than {MIN_SAMPLES_PER_STEP} samples. Try --set monitor.period_s={period_s}.",
        )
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


_QUESTIONS: dict[str, tuple[str, Callable[[Findings], Answer]]] = {
    "duration": ("How long did it take?", _duration),
    "fully_trained": ("Is the model fully trained?", _fully_trained),
    "overfitting": ("Is it overfitting?", _overfitting),
    "hardware": ("Were the GPUs (or CPUs) fully used?", _hardware),
    "network": ("Was the network the bottleneck?", _network),
    "learning_rate": ("What did the learning rate do, and why?", _learning_rate),
    "data": ("How big was the data?", _data),
    "checkpoint": ("How big is the checkpoint, and which files is that?", _checkpoint),
    "step": ("How long was a step?", _step),
    "correlation": ("How does step time correlate with network traffic?", _correlation),
}


def answers(findings: Findings) -> list[dict[str, str]]:
    return [
        dict(zip(("id", "question", "answer", "detail"), (key, question, *answer(findings)), strict=True))
        for key, (question, answer) in _QUESTIONS.items()
    ]
