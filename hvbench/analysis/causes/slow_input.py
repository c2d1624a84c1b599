"""Waiting for the next batch."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.causes.cpu_contention import loses_cores_to_loaders, with_cores_to_themselves
from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line, seconds_at_lines
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.model.change import Change, Together
from hvbench.analysis.model.work_changes import InputInTime
from hvbench.rundir.manifest import Location

# Batches do not all take the same time, so workers that only just keep up would not.
_WORKER_MARGIN = 1.25
# Workers that spend less than this share of the wait in the user's code are not why the rank waits.
_LEAST_LOADER_SHARE = 0.25


@dataclass(frozen=True)
class InputWait:
    wait_s: float
    """The mean wait in a step, on the rank that waits longest."""
    workers_needed: int
    """How many batches a rank must prepare at once to have each in time."""
    lacks_cores: bool
    """Whether the host's cores are so busy that most of the wait would stay with any number of workers."""
    is_for_new_workers: bool
    """Whether most of the wait is in the steps in which the loader's workers were started anew."""
    lost_core_share: float | None = None
    """The share of their work's time for which the ranks wait for a core, if their own workers have those."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.input_s.mean > 0:
        return None
    ranks = among_the_largest(evidence.input_s.means)
    wait_s = float(evidence.input_s.means[ranks].max())
    facts = InputWait(
        wait_s=wait_s,
        workers_needed=_workers_needed(evidence, ranks, wait_s),
        lacks_cores=_lacks_cores(evidence, ranks[0], wait_s),
        is_for_new_workers=_is_for_new_workers(evidence),
    )
    removal: Change = InputInTime()
    if loses_cores_to_loaders(evidence):
        ranks = among_the_largest(evidence.loader_cpu_s.means)
        facts = dataclasses.replace(facts, lacks_cores=True, lost_core_share=float(evidence.lost_shares.mean()))
        removal = Together((removal, with_cores_to_themselves(evidence)))
    return Suspicion(
        cause="input",
        facts=facts,
        ranks=ranks,
        location=_line(evidence, ranks),
        removal=removal,
        remedies=(removal,),
    )


def _workers_needed(evidence: Evidence, ranks: list[int], wait_s: float) -> int:
    program = evidence.launch.program
    workers = (program.loader_workers or 0) if program else 0
    if _waits_for_a_worker(evidence, ranks):
        workers = max(1, workers)
    step_s = evidence.step_s.mean
    preparing_s = workers * step_s if workers else wait_s
    rest_s = max(step_s - wait_s, 0.01 * step_s)
    return max(2, workers + 1, math.ceil(_WORKER_MARGIN * preparing_s / rest_s))


def _is_for_new_workers(evidence: Evidence) -> bool:
    waits_s = evidence.input_s.or_zero
    return bool(waits_s[evidence.loader_starts.or_zero > 0].sum() > waits_s.sum() / 2)


def _lacks_cores(evidence: Evidence, rank: int, wait_s: float) -> bool:
    for number, machine in enumerate(evidence.crowding):
        if rank in machine.ranks:
            # Waiting for other ranks may spin, and that would end with the wait.
            waiting_cpu_s = np.nansum(evidence.wait_cpu_s.means[machine.ranks])
            all_cores = evidence.measured.machines[number].cores or machine.cores
            of_the_machine_s = (evidence.busy_s.means[number] - waiting_cpu_s) / all_cores
            of_the_ranks_s = (evidence.cpu_s.means[machine.ranks].sum() - waiting_cpu_s) / machine.cores
            shortest_step_s = np.fmax(of_the_machine_s, of_the_ranks_s)
            return bool(shortest_step_s > evidence.step_s.mean - wait_s / 2)
    return False


def _line(evidence: Evidence, ranks: list[int]) -> Location | None:
    """A rank that waits for a worker stands at its loop's first line, so the worker's line says more."""
    return dearest_line(evidence, "loader" if _waits_for_a_worker(evidence, ranks) else "input", ranks=ranks)


def _waits_for_a_worker(evidence: Evidence, ranks: list[int]) -> bool:
    in_workers_s = sum(seconds_at_lines(evidence, ["loader"], ranks).values())
    waiting_s = sum(seconds_at_lines(evidence, ["input"], ranks).values())
    return in_workers_s > _LEAST_LOADER_SHARE * waiting_s
