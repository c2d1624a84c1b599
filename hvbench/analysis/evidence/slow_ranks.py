"""Which ranks the others wait for."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.evidence.readings import indices
from hvbench.analysis.evidence.records import StepRecords
from hvbench.analysis.measures.steps import mean_of


@dataclass(frozen=True)
class SlowRanks:
    ranks: list[int]
    slow_s: float
    """The mean work of a slow rank in a step."""
    others_s: float
    """The mean work of one of the other ranks."""
    delay_s: float
    """How much later than the others they finish, without what chance alone would make of it."""
    held_share: float
    """The share of the exchange that they lose by being kept off their cores. It is 0 unless cores set its pace."""
    last_share: float
    """The share of the steps in which one of them finished last."""

    @property
    def gap_s(self) -> float:
        return self.slow_s - self.others_s


def slower_than_the_rest(means_s: np.ndarray) -> np.ndarray:
    """For each rank, whether its mean is nearer to the slowest rank's than to a typical one's."""
    typical_s = np.quantile(means_s, 0.25, method="lower")
    return means_s > (typical_s + means_s.max()) / 2


def find_slow_ranks(records: StepRecords, exchange_runs_on_cores: bool) -> SlowRanks | None:
    """The ranks whose work takes longest, or None if all take the same time."""
    # The exchange makes every rank's step equally long, so only the work before it tells them apart.
    work_s = records.work_s.values
    means_s = records.work_s.means
    is_slow = slower_than_the_rest(means_s)
    if not is_slow.any():
        return None
    slow_s = float(means_s[is_slow].mean())
    others_s = float(means_s[~is_slow].mean())
    # Without them, the last of the others would set the pace.
    later_s = mean_of(work_s.max(axis=1) - work_s[:, ~is_slow].max(axis=1))
    held_share = 0.0
    if exchange_runs_on_cores:
        held_share = float(np.clip(_off_core_share(records, is_slow), 0, 1 - others_s / slow_s))
    return SlowRanks(
        ranks=indices(is_slow),
        slow_s=slow_s,
        others_s=others_s,
        delay_s=min(later_s, float(means_s.max()) - others_s),
        held_share=held_share,
        last_share=float(is_slow[work_s.argmax(axis=1)].mean()),
    )


def _off_core_share(records: StepRecords, is_slow: np.ndarray) -> float:
    """How much less of their compute time the slow ranks spend on a core than the others, or 0 if it is not known."""
    on_core = records.compute_cpu_s.means / records.compute_s.means.clip(min=1e-9)
    slow_on_core = mean_of(on_core[is_slow])
    others_on_core = mean_of(on_core[~is_slow])
    if np.isnan(slow_on_core) or not others_on_core > 0:
        return 0.0
    return 1 - slow_on_core / others_on_core
