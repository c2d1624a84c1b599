"""What limits the run: the dearest suspect if it costs enough, and otherwise compute if the records show that."""

import dataclasses
import math
from typing import Any

import numpy as np

from hvbench import units
from hvbench.analysis.alerts.raising import Alert
from hvbench.analysis.computing import computing
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.slowdowns import Part, when
from hvbench.analysis.suspects.finding import SIGNIFICANT_SHARE, Finding
from hvbench.analysis.suspects.storage import saving
from hvbench.analysis.without_phases import from_samples_alone
from hvbench.rundir.manifest import Launch

_WORTH_MENTIONING_SHARE = 0.05


def bottleneck(
    launch: Launch, evidence: Evidence | None, measured: dict[str, Any], step_s: float, parts: list[Part]
) -> dict[str, Any]:
    if evidence is None:
        return _verdict(from_samples_alone(launch, measured, step_s), step_s, None) | {"others": []}
    findings = _added_up(evidence, parts)
    cycle_s = evidence.mean_cycle_s
    significant = [finding for finding in findings if finding.avoidable_s >= SIGNIFICANT_SHARE * cycle_s]
    if significant:
        main = min(significant, key=lambda finding: (finding.is_inherent, -finding.avoidable_s))
    elif np.isnan(evidence.exchange_s).all():
        main = from_samples_alone(launch, measured, step_s)
    else:
        main = computing(evidence)
    others = [
        finding for finding in findings if finding is not main and finding.cost_s >= _WORTH_MENTIONING_SHARE * cycle_s
    ]
    steps = len(evidence.step)
    return _verdict(main, cycle_s, steps) | {"others": [_verdict(finding, cycle_s, steps) for finding in others]}


def with_alerts_first(verdict: dict[str, Any], alerts: list[Alert]) -> dict[str, Any]:
    """What went wrong opens the summary. The speed of its steps is not what limits a run that hung or diverged."""
    faults = [alert for alert in alerts if not alert.is_about_progress]
    if not faults:
        return verdict
    opening = " ".join(alert.summary for alert in faults)
    fatal = next((alert for alert in faults if alert.voids_the_work), None)
    if fatal is None:
        return verdict | {"summary": f"{opening} Until then: {verdict['summary']}"}
    others = verdict["others"]
    if verdict["cause"] not in ("compute", "unknown"):
        others = [{key: value for key, value in verdict.items() if key != "others"}, *others]
    advice = "Mend that and run again, to learn what limits a healthy run."
    return _verdict(Finding("unknown", math.nan, opening, advice, fatal.ranks), math.nan, None) | {"others": others}


def _added_up(whole: Evidence, parts: list[Part]) -> list[Finding]:
    """Each cause's cost over all parts, in the words of the part where it cost most. The dearest first."""
    by_cause: dict[str, list[tuple[Finding, Part]]] = {}
    for part in parts:
        weight = len(part.evidence.step) / len(whole.step) if len(whole.step) else 0.0
        for finding in part.findings:
            weighted = dataclasses.replace(
                finding, cost_s=weight * finding.cost_s, ordinary_s=weight * finding.ordinary_s
            )
            by_cause.setdefault(finding.cause, []).append((weighted, part))
    # Saves lie between steps, and so in no part.
    findings = [_merged(found, parts[0]) for cause, found in by_cause.items() if cause != "checkpoint"]
    if saves := saving(whole):
        findings.append(saves)
    return sorted(findings, key=lambda finding: -finding.cost_s)


def _merged(found: list[tuple[Finding, Part]], normal: Part) -> Finding:
    """One finding from those on the same cause in several parts of the run."""
    worst, part = max(found, key=lambda entry: entry[0].cost_s)
    findings = [finding for finding, _ in found]
    ranks = {rank for finding in findings if finding.cost_s >= worst.cost_s / 2 for rank in finding.ranks}
    stretch = "" if part is normal else f"{when(part.evidence, normal.evidence)}. In that part of the run: "
    return dataclasses.replace(
        worst,
        cost_s=sum(finding.cost_s for finding in findings),
        ordinary_s=sum(finding.ordinary_s for finding in findings),
        ranks=sorted(ranks),
        evidence=stretch + worst.evidence,
    )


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
