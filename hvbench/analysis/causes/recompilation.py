"""Tracing or compiling again and again after warm-up."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.model.work_changes import CompileOnce


@dataclass(frozen=True)
class Recompilations:
    compiling_s: float
    """The mean time in a step, on the rank that spends most."""
    share_of_steps: float
    """The share of the steps in which some rank compiled."""
    shapes_vary: bool
    """Whether the size of the model's input was seen to change from step to step."""


def suspect(evidence: Evidence) -> Suspicion | None:
    if not evidence.compile_s.mean > 0:
        return None
    ranks = among_the_largest(evidence.compile_s.means)
    facts = Recompilations(
        compiling_s=float(evidence.compile_s.means[ranks].max()),
        share_of_steps=float(evidence.compile_s.or_zero.any(axis=1).mean()),
        shapes_vary=bool(evidence.work_done.or_zero.std(axis=0).any()),
    )
    removal = CompileOnce()
    return Suspicion(
        cause="recompilation",
        facts=facts,
        ranks=ranks,
        location=dearest_line(evidence, "compile", ranks=ranks),
        removal=removal,
        remedies=(removal,),
    )
