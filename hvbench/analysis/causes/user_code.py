"""Time that a user's program spends on other things than training, within its steps or between them."""

from dataclasses import dataclass

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.lines import dearest_line
from hvbench.analysis.evidence.readings import among_the_largest
from hvbench.analysis.model.work_changes import UserCodeAside

# Of the two kinds of time, one is worth naming if it is this share of the other.
_WORTH_NAMING_SHARE = 0.25


@dataclass(frozen=True)
class UserCode:
    """Each figure is None if it is small beside the other."""

    in_step_s: float | None
    """The mean time in a step, on the rank that spends most."""
    between_epochs_s: float | None
    """The total time between steps that was not marked as evaluation or saving."""


def suspect(evidence: Evidence) -> Suspicion | None:
    in_step_s = float(evidence.user_code_s.means.max())
    between_s = evidence.between_steps_s.mean
    if not in_step_s + between_s > 0:
        return None
    names_in_step = in_step_s >= _WORTH_NAMING_SHARE * between_s
    names_between = between_s >= _WORTH_NAMING_SHARE * in_step_s
    facts = UserCode(
        in_step_s=in_step_s if names_in_step else None,
        between_epochs_s=float(evidence.between_steps_s.values @ evidence.span_steps) if names_between else None,
    )
    ranks = among_the_largest(evidence.user_code_s.means) if names_in_step else []
    removal = UserCodeAside(_share_that_holds_training_up(evidence, in_step_s))
    return Suspicion(
        cause="user_code",
        facts=facts,
        ranks=ranks,
        location=dearest_line(evidence, "user_code", ranks=ranks),
        removal=removal,
        remedies=(removal,),
    )


def _share_that_holds_training_up(evidence: Evidence, in_step_s: float) -> float:
    # A GPU goes on with the work that it was given, and loses only the time for which it stands idle.
    busy_share = evidence.gpu_busy_share
    program = evidence.launch.program
    if program and program.framework == "pytorch":  # Its times are the GPU's own, without what the queue hid.
        return 1.0
    if not evidence.on_gpus or busy_share is None or not in_step_s:
        return 1.0
    return min(1.0, (1 - busy_share) * evidence.step_s.mean / in_step_s)
