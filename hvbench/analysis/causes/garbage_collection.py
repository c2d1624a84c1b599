"""Standing still while Python collects garbage."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.model.work_changes import NoCollections


@dataclass(frozen=True)
class Collections:
    collecting_s: float
    """The mean time in a step, on the rank that spends most."""
    longest_s: float
    """The most that one step of one rank spent."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.gc_s.mean > 0:
        return None
    ranks = among_the_largest(evidence.gc_s.means)
    removal = NoCollections()
    return Suspicion(
        cause="garbage_collection",
        facts=Collections(float(evidence.gc_s.means[ranks].max()), float(evidence.gc_s.or_zero.max())),
        ranks=ranks,
        location=dearest_line(evidence, "gc", ranks=ranks),
        removal=removal,
        remedies=(removal,),
    )
