"""Single steps in which all ranks stand still, in a run that has no readings which could say why."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.only_times import has_only_times
from hvbench.analysis.evidence.readings import Readings
from hvbench.analysis.model.work_changes import LessWork

_LEAST_STALLS = 3
# A step is held against the median of this many around it, so that a slow stretch is no stall.
_NEIGHBOURS = 11
_LONGER_BY = 0.5
_NOISE_FACTOR = 6.0
_REGULAR_SHARE = 0.75
_SAME_PERIOD_SHARE = 0.1


@dataclass(frozen=True)
class Stalls:
    count: int
    first_steps: list[int]
    extra_s: float
    """How much longer such a step takes."""
    every_steps: int | None
    """None if they come at no regular distance."""
    column: str | None
    """The timed phase that holds most of the extra time."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not has_only_times(evidence) or len(evidence.step) < _NEIGHBOURS or (evidence.span_steps > 1).any():
        return None
    # A wait for input or for other ranks has its own cause, and so has work that only some ranks have.
    own_s = evidence.step_s.values[:, None] - evidence.beside_work_s.max(axis=1, keepdims=True)
    if evidence.has_phases:
        own_s = evidence.work_s.values
    extra_s = np.nan_to_num(_above_neighbours(own_s)).min(axis=1)
    usual_step_s = evidence.step_s.values - _above_neighbours(evidence.step_s.values)[:, 0]
    noise_s = np.median(np.abs(extra_s))
    is_stall = extra_s > np.maximum(_LONGER_BY * usual_step_s, _NOISE_FACTOR * noise_s)
    more_work = _above_neighbours(evidence.work_done.or_zero).mean(axis=1)
    is_stall &= ~(more_work > _LONGER_BY / 2 * evidence.work_done.mean)
    if is_stall.sum() < _LEAST_STALLS:
        return None
    steps = evidence.step[is_stall].astype(int)
    mean_extra_s = float(extra_s[is_stall].mean())
    phases = {"compute_s": evidence.compute_s, "update_s": evidence.update_s}
    holding = [name for name, phase in phases.items() if _extra_s(phase, is_stall) > mean_extra_s / 2]
    facts = Stalls(len(steps), steps[:_LEAST_STALLS].tolist(), mean_extra_s, _period(steps), next(iter(holding), None))
    removal = LessWork(mean_extra_s * float(is_stall.mean()))
    return Suspicion(cause="unknown", facts=facts, removal=removal, remedies=())


def _above_neighbours(values: np.ndarray) -> np.ndarray:
    """How far each step's values lie above the medians of the steps around it, with a column for each rank."""
    frame = pd.DataFrame(values)
    return (frame - frame.rolling(_NEIGHBOURS, center=True, min_periods=1).median()).to_numpy()


def _extra_s(phase: Readings, is_stall: np.ndarray) -> float:
    return float(phase.or_zero[is_stall].mean() - phase.or_zero[~is_stall].mean())


def _period(steps: np.ndarray) -> int | None:
    gaps = np.diff(steps)
    usual = np.median(gaps)
    is_usual = np.abs(gaps - usual) <= _SAME_PERIOD_SHARE * usual
    return round(usual) if is_usual.mean() >= _REGULAR_SHARE else None
