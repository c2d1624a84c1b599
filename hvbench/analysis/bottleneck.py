"""What limits the run: the dearest suspect if it costs enough, and otherwise the computing itself."""

import dataclasses
import math
from typing import Any

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.slowdowns import Part, when
from hvbench.analysis.steps import mean_of
from hvbench.analysis.suspects.finding import SIGNIFICANT_SHARE, Finding, per_step
from hvbench.analysis.suspects.storage import saving
from hvbench.analysis.without_phases import from_samples_alone
from hvbench.rundir.manifest import Launch

_WORTH_MENTIONING_SHARE = 0.05
_DEVICE_BUSY_SHARE = 0.7


def bottleneck(
    launch: Launch, evidence: Evidence | None, measured: dict[str, Any], step_s: float, parts: list[Part]
) -> dict[str, Any]:
    if evidence is None:
        return _verdict(from_samples_alone(launch, measured, step_s), step_s, None) | {"others": []}
    findings, steps = _added_up(evidence, parts), len(evidence.step)
    cycle_s = evidence.mean_step_s + evidence.saving_s.mean()
    if significant := [finding for finding in findings if finding.cost_s >= SIGNIFICANT_SHARE * cycle_s]:
        findings.remove(worst := min(significant, key=lambda finding: finding.is_inherent))
        main = _verdict(worst, cycle_s, steps)
    elif np.isnan(evidence.exchange_s).all():
        main = _verdict(from_samples_alone(launch, measured, step_s), cycle_s, steps)
    else:
        main = _verdict(_computing(evidence), cycle_s, steps)
    others = [finding for finding in findings if finding.cost_s >= _WORTH_MENTIONING_SHARE * cycle_s]
    return main | {"others": [_verdict(finding, cycle_s, steps) for finding in others]}


def _added_up(whole: Evidence, parts: list[Part]) -> list[Finding]:
    """Each cause's cost over all parts, in the words of the part where it cost most. The dearest first."""
    by_cause: dict[str, list[tuple[float, Finding, Part]]] = {}
    for part in parts:
        for finding in (finding for finding in part.findings if finding.cause != "checkpoint"):
            weight = len(part.evidence.step) / len(whole.step)
            by_cause.setdefault(finding.cause, []).append((weight * finding.cost_s, finding, part))
    findings = list(filter(None, [saving(whole)]))  # Saves lie between steps, and so in no part.
    for found in by_cause.values():
        worst_s, finding, part = max(found, key=lambda entry: entry[0])
        ranks = sorted({rank for cost_s, other, _ in found if cost_s >= worst_s / 2 for rank in other.ranks})
        stretch = "" if part is parts[0] else f"{when(part.evidence, parts[0].evidence)}. In that part of the run: "
        changes = {
            "cost_s": sum(cost_s for cost_s, *_ in found),
            "ranks": ranks,
            "evidence": stretch + finding.evidence,
        }
        findings.append(dataclasses.replace(finding, **changes))  # type: ignore[arg-type]
    return sorted(findings, key=lambda finding: -finding.cost_s)


def _verdict(finding: Finding, cycle_s: float, steps: int | None) -> dict[str, Any]:
    share = min(1.0, finding.cost_s / cycle_s) if math.isfinite(finding.cost_s / cycle_s) else None
    cost_s = finding.cost_s * steps if steps and share is not None else None
    priced = cost_s and finding.cause != "compute"
    price = f"That costs {units.duration(cost_s)}, {share:.0%} of the training time." if priced else ""
    return {
        "cause": finding.cause,
        "ranks": finding.ranks,
        "share": share,
        "cost_s": cost_s,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "summary": " ".join(filter(None, (finding.evidence, price, finding.advice))),
    }


def _computing(evidence: Evidence) -> Finding:
    launch, work_s = evidence.launch, mean_of(evidence.work_s)
    if np.isnan(evidence.input_s).all() and not _device_was_busy(evidence):
        text = "The wait for input is inside the step, where it was not timed, and the device was not seen to be busy."
        return Finding("unknown", math.nan, text, "Try `dataset.prefetch(tf.data.AUTOTUNE)`, and `hvbench compare`.")
    text = (
        f"Computing and applying gradients takes {per_step(evidence, work_s)}, and nothing else wastes "
        f"{SIGNIFICANT_SHARE:.0%} of the time."
    )
    if evidence.on_gpus and launch.precision == "float32" and launch.source == "train":
        advice = "Use the tensor cores: --set precision=auto."
    elif launch.touched_rows:
        advice = "Measure what more ranks would give with `hvbench sweep`."
    else:
        advice = f"See what more hardware would give: `hvbench predict RUN --ranks {2 * len(launch.ranks)}`."
    return Finding("compute", work_s, text, advice)


def _device_was_busy(evidence: Evidence) -> bool:
    if evidence.on_gpus:
        used = [gpu["utilization_mean_pct"] or 0 for gpu in evidence.measured["gpus"]]
        return min(used, default=0) >= 100 * _DEVICE_BUSY_SHARE
    # A small model keeps only one thread busy, however many it has.
    return mean_of(evidence.compute_cpu_s) >= _DEVICE_BUSY_SHARE * mean_of(evidence.compute_s)
