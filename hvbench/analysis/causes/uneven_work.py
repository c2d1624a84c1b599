"""A different rank being last from step to step, so that every step is as long as its longest part."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.slow_rank_checks import is_always_the_same, is_another_causes, wait_for_the_last_s
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import WORK_PHASES, dearest_line
from hvbench.analysis.model.work_changes import Accumulate, EvenWork

_EVENING_PASSES = 4
_LEAST_CORRELATION = 0.5


@dataclass(frozen=True)
class UnevenWork:
    wait_s: float
    """How long a mean rank waits for the last one in a step."""
    largest_input_ratio: float | None
    """A step's largest input over its mean one. None unless the ranks with more input are the ones that are late."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.has_phases or not evidence.has_most_ranks:
        return None
    wait_s = wait_for_the_last_s(evidence)
    if not wait_s > 0:
        return None
    slow = evidence.slow_ranks
    if slow and (is_another_causes(evidence, slow) or is_always_the_same(evidence, slow)):
        return None
    removal = EvenWork()
    ratio = _largest_input_ratio(evidence)
    return Suspicion(
        cause="uneven_work",
        facts=UnevenWork(wait_s, ratio),
        location=dearest_line(evidence, *WORK_PHASES),
        removal=removal,
        remedies=(removal, Accumulate(_EVENING_PASSES)),
        is_inherent=ratio is None,
    )


def _largest_input_ratio(evidence: Evidence) -> float | None:
    sizes = evidence.work_done.or_zero
    work_s = evidence.work_s.or_zero
    larger = sizes - sizes.mean(axis=1, keepdims=True)
    later_s = work_s - work_s.mean(axis=1, keepdims=True)
    if not larger.any() or not later_s.any():
        return None
    if np.corrcoef(larger.ravel(), later_s.ravel())[0, 1] < _LEAST_CORRELATION:
        return None
    return float(sizes.max(axis=1).mean() / sizes.mean())
