"""Waiting for the next batch."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.model.work_changes import InputInTime


@dataclass(frozen=True)
class InputWait:
    wait_s: float
    """The mean wait in a step, on the rank that waits longest."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.input_s.mean > 0:
        return None
    ranks = among_the_largest(evidence.input_s.means)
    facts = InputWait(float(evidence.input_s.means[ranks].max()))
    removal = InputInTime()
    return Suspicion(cause="input", facts=facts, ranks=ranks, removal=removal, remedies=(removal,))
