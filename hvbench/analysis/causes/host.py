"""A GPU that stands idle because its host does not launch work fast enough."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import WORK_PHASES, dearest_line
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.model.host_changes import FewerLaunches, FillGpu, HostKeepsUp

# Even a GPU at full load stands idle between its kernels, and while Python starts the next step.
MOST_IDLE_GPU_SHARE = 0.25
# A host that launches keeps a core busy. One that uses less is waiting for something else.
_LEAST_CPU_SHARE = 0.5


@dataclass(frozen=True)
class IdleGpu:
    idle_s: float
    """In a mean step of the ranks at fault."""
    is_traced: bool
    """Whether a trace measured it. Otherwise it follows from the GPUs' utilisation."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.has_phases or not evidence.on_gpus:
        return None
    if evidence.launch_idle_s.is_known:
        idle_s = np.nan_to_num(evidence.launch_idle_s.means)
    elif _samples_show_it(evidence):
        idle_s = np.full(len(evidence.launch.ranks), sampled_idle_s(evidence))
    else:
        return None
    ranks = among_the_largest(idle_s)
    return Suspicion(
        cause="host",
        facts=IdleGpu(float(idle_s[ranks].mean()), is_traced=evidence.launch_idle_s.is_known),
        ranks=ranks,
        location=dearest_line(evidence, *WORK_PHASES),
        removal=HostKeepsUp(idle_s),
        remedies=(FewerLaunches(idle_s), FillGpu(idle_s)),
    )


def sampled_idle_s(evidence: Evidence) -> float:
    """The part of a step's compute and update in which the least busy GPU ran no kernel."""
    busy_s = (evidence.gpu_busy_share or 0.0) * evidence.step_s.mean
    if evidence.launch.collectives == "nccl":
        # NCCL's kernels count as utilisation too.
        busy_s -= evidence.exchange_s.mean
    return mean_of(evidence.compute_s.values + evidence.update_s.or_zero) - max(0.0, busy_s)


def _samples_show_it(evidence: Evidence) -> bool:
    """Whether all GPUs idle in time that is known not to be the wait for a batch."""
    if evidence.gpu_busy_share is None or not evidence.input_s.is_known:
        return False
    if evidence.compute_cpu_s.mean < _LEAST_CPU_SHARE * evidence.compute_s.mean:
        return False
    least_idle_s = sampled_idle_s(evidence) - float(np.ptp(evidence.gpu_busy_s.means))
    return evidence.gpu_busy_share > 0 and least_idle_s >= MOST_IDLE_GPU_SHARE * evidence.step_s.mean
