"""Standing still while checkpoints are written."""

import math
from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.model.work_changes import NoSaving, SaveLessOften
from hvbench.rundir import tables

HARMLESS_SHARE = 0.02


@dataclass(frozen=True)
class Saves:
    count: int
    mean_s: float


def suspect(evidence: Evidence) -> Suspicion | None:
    count = int(evidence.saves.values.sum())
    if not count or not evidence.step_s.mean > 0:
        return None
    saves = Saves(count, float(evidence.saving_s.values @ evidence.span_steps) / count)
    every_steps = _rounded_up(saves.mean_s / (HARMLESS_SHARE * evidence.step_s.mean))
    ranks = _ranks_that_save_alone(evidence)
    return Suspicion(
        cause="checkpoint",
        facts=saves,
        ranks=ranks,
        location=dearest_line(evidence, "saving", ranks=ranks),
        removal=NoSaving(),
        remedies=(SaveLessOften(every_steps, saves.mean_s),),
    )


def _ranks_that_save_alone(evidence: Evidence) -> list[int]:
    """The rank that most saves are recorded for, if there is one."""
    ranks = evidence.measured.run[tables.SAVES]["rank"]
    counts = ranks[ranks.isin(range(len(evidence.launch.ranks)))].value_counts()
    return [int(rank) for rank in counts.index[counts > len(ranks) / 2]]


def _rounded_up(count: float) -> int:
    """The next number with one significant digit, such as 200 for 137."""
    unit = 10 ** math.floor(math.log10(max(count, 1)))
    return math.ceil(count / unit) * unit
