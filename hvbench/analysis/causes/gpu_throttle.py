"""GPUs that heat, power or a setting slows down."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes import slow_rank_checks
from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.gpu_state import lost_clock_share
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.work_changes import LessWork, SlowRanksKeepUp

_MOSTLY = 0.5
_LEAST_LOSS = 0.1


@dataclass(frozen=True)
class Throttled:
    gpu: GpuUse
    """The GPU that lost most."""
    share: float
    """The share of the time for which it was throttled."""
    cost_is_a_bound: bool = False
    """Whether no healthy GPU shows what this one's speed should be, so that the cost is the most that it could be."""


def suspect(evidence: Evidence) -> Suspicion | None:
    ranks = slow_rank_checks.throttled_ranks(evidence)
    if not evidence.has_phases or not ranks:
        return None
    shares = evidence.gpu_throttled_s.means / evidence.step_s.mean
    losses = slow_rank_checks.throttling_losses(evidence)
    # Without its clock, a GPU may have lost all the time for which it was throttled.
    losses = np.where(np.isnan(losses), shares, losses)
    worst = max(ranks, key=lambda rank: (losses[rank], shares[rank]))
    gpu = next(gpu for gpu in evidence.gpus_in_use if worst in gpu.ranks)

    removal: Change
    if _healthy_ranks_show_the_cost(evidence):
        removal = SlowRanksKeepUp()
        cost_is_a_bound = False
    else:
        cost_is_a_bound = gpu.healthy_clock_mhz is None or gpu.throttled_clock_mhz is None
        removal = LessWork(_gain_of_the_last_rank_s(evidence, losses), is_a_bound=cost_is_a_bound)
    facts = Throttled(gpu, float(shares[worst]), cost_is_a_bound)
    return Suspicion(cause="gpu_throttle", facts=facts, ranks=ranks, removal=removal, remedies=(removal,))


def worst_throttled(gpus: list[GpuUse]) -> Throttled | None:
    """Of a job that was only sampled, the GPU that lost most, if it was mostly throttled and lost enough to matter."""
    mostly_throttled = [gpu for gpu in gpus if (gpu.throttled_share or 0) >= _MOSTLY]
    worst = max(mostly_throttled, key=_most_lost_share, default=None)
    if worst is None or _most_lost_share(worst) < _LEAST_LOSS:
        return None
    return Throttled(worst, worst.throttled_share or 0.0)


def _most_lost_share(gpu: GpuUse) -> float:
    lost_share = lost_clock_share(gpu)
    return (gpu.throttled_share or 0.0) * (1.0 if lost_share is None else lost_share)


def _healthy_ranks_show_the_cost(evidence: Evidence) -> bool:
    slow = evidence.slow_ranks
    if slow is None or not slow_rank_checks.are_the_only_throttled(evidence, slow):
        return False
    return slow_rank_checks.are_slow_by_throttling(evidence, slow)


def _gain_of_the_last_rank_s(evidence: Evidence, losses: np.ndarray) -> float:
    """How much sooner the last rank would end its work. A throttled rank that keeps up costs nothing."""
    was_read = ~np.isnan(evidence.gpu_throttled_s.means)
    work_s = evidence.work_s.means[was_read]
    lost_s = (losses * np.nan_to_num(evidence.compute_s.means))[was_read]
    return float(work_s.max() - (work_s - lost_s).max())
