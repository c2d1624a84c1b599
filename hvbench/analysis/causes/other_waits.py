"""A wait that all ranks have, and that nothing shows to be the allreduce of the gradients."""

from dataclasses import dataclass

from hvbench.analysis.causes.buffer_broadcast import buffer_broadcast
from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import NoExchange
from hvbench.analysis.model.host_changes import HideCollectives
from hvbench.analysis.model.work_changes import Accumulate
from hvbench.rundir.manifest import NamedTime

# The second is what a trace calls a kernel that does not tell its kind.
_OF_GRADIENTS = ("all_reduce", "collective")


@dataclass(frozen=True)
class OtherCollectives:
    exposed_s: float
    collectives: list[NamedTime]


@dataclass(frozen=True)
class UnexplainedWait:
    """Only the wait was recorded. A pipeline's bubbles look the same as an exchange."""

    exposed_s: float


def other_wait(evidence: Evidence) -> Suspicion | None:
    launch = evidence.launch
    exposed_s = evidence.exchange_s.mean
    collectives = launch.profile.collectives if launch.profile else []
    of_gradients_s = sum(time.seconds for time in collectives if time.name in _OF_GRADIENTS)
    if of_gradients_s < sum(time.seconds for time in collectives) / 2:
        remedies: tuple[Change, ...] = (HideCollectives(),)
        if launch.program and launch.program.parallelism == "fsdp":
            remedies += (Accumulate(2),)
        facts = OtherCollectives(exposed_s, collectives)
        return Suspicion(cause="communication", facts=facts, removal=NoExchange(), remedies=remedies)
    if launch.collectives is None and launch.ranks[0].device is None and not evidence.link_is_full:
        return Suspicion(
            cause="communication",
            facts=UnexplainedWait(exposed_s),
            removal=NoExchange(),
            remedies=(Accumulate(4),),
            is_inherent=True,
        )
    return buffer_broadcast(evidence)
