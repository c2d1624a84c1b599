"""GPUs that heat or power slows down."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.causes.slow_rank_checks import throttled_ranks
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.work_changes import LessWork, SlowRanksKeepUp


@dataclass(frozen=True)
class Throttled:
    gpu: GpuUse
    """The GPU that was throttled longest."""
    share: float
    """The share of the time for which it was throttled."""
    cost_is_a_bound: bool = False
    """Whether its clock was not read, so that the cost is the most that it could be."""


def suspect(evidence: Evidence) -> Suspicion | None:
    ranks = throttled_ranks(evidence)
    if not evidence.has_phases or not ranks:
        return None
    shares = evidence.gpu_throttled_s.means / evidence.step_s.mean
    worst = int(np.nanargmax(shares))
    gpu = next(gpu for gpu in evidence.measured.gpus if worst in gpu.ranks)
    throttled_compute_s = float(shares[worst] * np.nan_to_num(evidence.compute_s.means[worst]))
    lost_share = lost_clock_share(gpu)
    slow = evidence.slow_ranks

    removal: Change
    cost_is_a_bound = False
    if slow and len(ranks) < len(shares) and set(slow.ranks) <= set(ranks):
        removal = SlowRanksKeepUp()
    elif lost_share is not None:
        # No healthy rank shows the full speed, so the clock must.
        removal = LessWork(lost_share * throttled_compute_s)
    else:
        removal = LessWork(throttled_compute_s, is_a_bound=True)
        cost_is_a_bound = True
    facts = Throttled(gpu, float(shares[worst]), cost_is_a_bound)
    return Suspicion(cause="gpu_throttle", facts=facts, ranks=ranks, removal=removal, remedies=(removal,))


def lost_clock_share(gpu: GpuUse) -> float | None:
    """The share of its top clock that a GPU lacked while it was throttled, or None if its clocks were not read."""
    if not gpu.throttled_clock_mhz or not gpu.max_sm_clock_mhz:
        return None
    return 1 - gpu.throttled_clock_mhz / gpu.max_sm_clock_mhz
