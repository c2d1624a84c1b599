"""Standing still while checkpoints are written."""

import math
from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.model.work_changes import NoSaving, SaveLessOften

HARMLESS_SHARE = 0.02


@dataclass(frozen=True)
class Saves:
    count: int
    mean_s: float


def suspect(evidence: Evidence) -> Suspicion | None:
    after_each_row_s = evidence.saving_s.values * evidence.span_steps
    pauses_s = after_each_row_s[after_each_row_s > 0]
    if not len(pauses_s) or not evidence.step_s.mean > 0:
        return None
    saves = Saves(len(pauses_s), float(pauses_s.mean()))
    every_steps = _rounded_up(saves.mean_s / (HARMLESS_SHARE * evidence.step_s.mean))
    return Suspicion(
        cause="checkpoint", facts=saves, removal=NoSaving(), remedies=(SaveLessOften(every_steps, saves.mean_s),)
    )


def _rounded_up(count: float) -> int:
    """The next number with one significant digit, such as 200 for 137."""
    unit = 10 ** math.floor(math.log10(max(count, 1)))
    return math.ceil(count / unit) * unit
