"""What the wording of a cause is given, and what it returns."""

from dataclasses import dataclass

from hvbench import units
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.rundir.manifest import Launch, Location

FIND_THE_LINE = "`py-spy record --idle --pid PID`, on a rank's process, shows where the time goes."
FIND_THE_STOPPER = "Find the debugger, limiter or scheduler that sends SIGSTOP."


@dataclass(frozen=True)
class Words:
    evidence: str
    """What shows the cause."""
    mending: str = ""
    """How to take the cause away, where that is one of its remedies."""
    next_step: str = ""
    """What to check or record. It follows the remedies, and stands alone where there are none."""


@dataclass(frozen=True)
class Scene:
    """The run and the steps that a finding is about."""

    measured: MeasuredRun
    ranks: list[int]
    step_s: float
    location: Location | None

    @property
    def launch(self) -> Launch:
        return self.measured.timed.launch

    def host_of(self, rank: int) -> str:
        return self.launch.hosts[self.launch.ranks[rank].host].name

    @property
    def who(self) -> str:
        """The ranks at fault, such as "ranks 2, 3 on b"."""
        if not self.ranks and len(self.launch.ranks) != 1:
            return "every recorded rank" if self.measured.timed.unrecorded_ranks else "every rank"
        ranks = self.ranks or [0]
        if not self.launch.ranks or not self.launch.hosts_known:
            return units.ranks(ranks)
        return f"{units.ranks(ranks)} on {units.listed(map(self.host_of, ranks))}"

    @property
    def find_the_line(self) -> str:
        """How to learn where the time goes."""
        return "Begin at the line where most of that phase's time goes." if self.location else FIND_THE_LINE

    def of_a_step(self, seconds: float) -> str:
        """A time beside the step's, such as "40 ms of a 110 ms step"."""
        return f"{units.duration(seconds)} of a {units.duration(self.step_s)} step"
