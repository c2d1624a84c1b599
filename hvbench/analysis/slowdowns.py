"""Stretches of a run that were slower than the rest, and what was different in each."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.suspects import findings_on
from hvbench.analysis.suspects.finding import Finding

_SLOWER_BY = 0.25
_MIN_WINDOW_STEPS, _MIN_WINDOW_S = 5, 2.0
_MIN_LOST_S, _MIN_LOST_SHARE = 2.0, 0.001
_MAX_STRETCHES = 8
_EXPLAINED_SHARE = 0.4


def _window_steps(step_s: np.ndarray) -> int:
    return max(_MIN_WINDOW_STEPS, math.ceil(_MIN_WINDOW_S / max(np.quantile(step_s, 0.5), 1e-6)))


def long_enough(step_s: np.ndarray) -> bool:
    return len(step_s) > 0 and len(step_s) >= 3 * _window_steps(step_s)


def slow_stretches(step_s: np.ndarray) -> list[slice]:
    if not long_enough(step_s):
        return []
    window = _window_steps(step_s)
    smooth_s = pd.Series(step_s).rolling(window, center=True, min_periods=1).mean().to_numpy()
    normal_s = np.median(smooth_s[smooth_s <= (1 + _SLOWER_BY) * np.quantile(smooth_s, 0.1)])
    # Clipped, so that two deep dips far apart do not pay for the normal steps between them.
    score = (smooth_s / normal_s - 1 - _SLOWER_BY).clip(-_SLOWER_BY, _SLOWER_BY)
    stretches = [_trimmed(step_s, rough, normal_s, window) for rough in _best_stretches(score, 4 * _MAX_STRETCHES)]
    least_s = max(_MIN_LOST_S, _MIN_LOST_SHARE * step_s.sum())
    lost_s = {(part.start, part.stop): (step_s[part] - normal_s).sum() for part in stretches}
    kept = [ends for ends in sorted(lost_s, key=lost_s.__getitem__)[-_MAX_STRETCHES:] if lost_s[ends] >= least_s]
    slow = [slice(*ends) for ends in sorted(kept) if step_s[slice(*ends)].mean() >= (1 + _SLOWER_BY) * normal_s]
    return slow if len(step_s) - sum(part.stop - part.start for part in slow) >= window else []


def _highest_sum(score: np.ndarray) -> tuple[float, int, int]:
    total = np.concatenate([[0.0], score.cumsum()])
    stop = int((total - np.minimum.accumulate(total)).argmax())
    start = int(total[: stop + 1].argmin())
    return total[stop] - total[start], start, stop


def _best_stretches(score: np.ndarray, count: int) -> list[slice]:
    """The stretch with the highest sum, then the best of what is left on either side of it, and so on."""

    def best_within(low: int, high: int) -> tuple[float, int, int, int, int]:
        gain, start, stop = _highest_sum(score[low:high])
        return -gain, low, low + start, low + stop, high

    candidates, found = [best_within(0, len(score))], list[slice]()
    while candidates[0][0] < 0 and len(found) < count:
        _, low, start, stop, high = heapq.heappop(candidates)
        found.append(slice(start, stop))
        for side in (best_within(low, start), best_within(stop, high)):
            heapq.heappush(candidates, side)
    return found


def _trimmed(step_s: np.ndarray, rough: slice, normal_s: float, window: int) -> slice:
    """Smoothing blurred its edges, and the steps themselves sharpen them."""
    low = max(0, rough.start - window // 2)
    halfway_s = (normal_s + step_s[rough].mean()) / 2
    _, start, stop = _highest_sum(step_s[low : rough.stop + window // 2] - halfway_s)
    return slice(low + start, low + stop)


@dataclass(frozen=True)
class Part:
    """Some of a run's steps, judged by themselves."""

    evidence: Evidence
    findings: list[Finding]


def parts_of(evidence: Evidence) -> list[Part]:
    """The normal steps, then each slow stretch."""
    stretches, normal = slow_stretches(evidence.step_s), np.ones(len(evidence.step_s), bool)
    for stretch in stretches:
        normal[stretch] = False
    parts = (
        [evidence.only(normal), *(evidence.only(np.r_[stretch]) for stretch in stretches)] if stretches else [evidence]
    )
    return [Part(part, findings_on(part)) for part in parts]


def when(part: Evidence, normal: Evidence) -> str:
    first, last = int(part.step[0]), int(part.step[-1])
    steps = f"Step {first:,}" if first == last else f"Steps {first:,} to {last:,}"
    span = f"{units.duration(part.step_s.sum())} from {units.clock_time(part.started_s[0])}"
    return f"{steps} ({span}) took {units.duration(part.mean_step_s)} instead of {units.duration(normal.mean_step_s)}"


def _ended_s(part: Evidence) -> float:
    return part.started_s[-1] + part.step_s[-1]


def _unexplained(part: Evidence, normal: Evidence) -> str:
    more_s, more_cpu_s = (
        mean_of(getattr(part, n)) - mean_of(getattr(normal, n)) for n in ("compute_s", "compute_cpu_s")
    )
    if mean_of(part.work_done) > (1 + _SLOWER_BY / 2) * mean_of(normal.work_done):
        return "Those steps had more work in them."
    if not part.on_gpus and more_cpu_s >= more_s / 2 >= (part.mean_step_s - normal.mean_step_s) / 4:
        return "Every rank needed more CPU time, as when clocks drop or a neighbour shares the caches."
    return "Nothing that was sampled explains it."


def slowdown(slow: Part, normal: Part) -> dict[str, Any]:
    part, usual_s = slow.evidence, {finding.cause: finding.cost_s for finding in normal.findings}
    extra_s = part.mean_step_s - normal.evidence.mean_step_s
    rises = [(f.cost_s - usual_s.get(f.cause, 0.0), f) for f in slow.findings if f.cause != "checkpoint"]
    rise_s, finding = max(rises, key=lambda rise: rise[0], default=(0.0, None))
    found, cost_s = finding if rise_s >= _EXPLAINED_SHARE * extra_s else None, extra_s * len(part.step)
    why = found.evidence if found else _unexplained(part, normal.evidence)
    return {
        "first_step": int(part.step[0]),
        "last_step": int(part.step[-1]),
        "started_s": part.started_s[0],
        "ended_s": _ended_s(part),
        "step_s": part.mean_step_s,
        "normal_step_s": normal.evidence.mean_step_s,
        "cost_s": cost_s,
        "cause": found.cause if found else "unknown",
        "ranks": found.ranks if found else [],
        "summary": f"{when(part, normal.evidence)}, which lost {units.duration(cost_s)}. {why}",
    }
