"""The hosts that have reported to the leader, and which of their processes are the ranks of the launch."""

import secrets
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from hvbench.watching.protocol import HostReport, RankReport

_SILENT_AFTER_S = 4.0
# Ranks whose host has no probe never report. The others are recorded without them after this long.
_MISSING_RANKS_S = 20.0


@dataclass(eq=False)
class Member:
    """A host's agent."""

    report: HostReport
    is_leaders_host: bool
    heard_s: float = field(default_factory=time.monotonic)
    number: int | None = None
    """The host's place in the launch."""
    inbox: int = 0
    is_connected: bool = True

    @property
    def is_silent(self) -> bool:
        return not self.report.is_finished and time.monotonic() - self.heard_s > _SILENT_AFTER_S

    @property
    def is_busy(self) -> bool:
        """Whether a command or a rank still runs there."""
        if self.report.is_finished or self.is_silent:
            return False
        return bool(self.report.running_commands) or any(rank.is_live for rank in self.report.ranks)

    def place_as(self, number: int | None) -> None:
        self.number = number
        self.inbox = secrets.randbits(62)


class Process(NamedTuple):
    """A process that says that it is a rank. One process may be two in turn, first alone and then with others."""

    member: Member
    pid: int
    rank: int
    size: int


class Roster:
    def __init__(self) -> None:
        self.members: dict[int, Member] = {}
        self.ranks: dict[int, Process] = {}
        """The launch's ranks. It is empty until they are known."""
        self.size = 0
        self._reports: dict[Process, RankReport] = {}
        self._used: set[Process] = set()
        self._training_without_others_s: float | None = None

    def hear(self, number: int, report: HostReport, is_leaders_host: bool) -> Member:
        member = self.members.setdefault(number, Member(report, is_leaders_host))
        member.report = report
        member.heard_s = time.monotonic()
        member.is_connected = True
        for rank in report.ranks:
            self._reports[Process(member, rank.pid, rank.rank, rank.size)] = rank
        return member

    def report_of(self, process: Process) -> RankReport:
        return self._reports[process]

    @property
    def placed(self) -> list[Member]:
        members = [member for member in self.members.values() if member.number is not None]
        return sorted(members, key=lambda member: member.number or 0)

    @property
    def has_live_ranks(self) -> bool:
        return any(self._reports[process].is_live and not process.member.is_silent for process in self.ranks.values())

    @property
    def has_room(self) -> bool:
        """Whether a new host could be of any use. When it could not, its call is refused."""
        return len(self.ranks) < self.size or not self.has_live_ranks or self._has_lost_a_rank()

    @property
    def strays(self) -> int:
        """The number of processes that trained, and were in no launch."""
        unused = [report for process, report in self._reports.items() if process not in self._used]
        return sum(report.status.steps_done > 0 for report in unused)

    def newcomers(self) -> dict[int, Process]:
        """The processes that would be the ranks of a next launch, by rank. The largest job counts."""
        unused = [process for process in self._reports if process not in self._used]
        live = [process for process in unused if self._reports[process].is_live]
        size = max((process.size for process in live or unused), default=0)
        found: dict[int, Process] = {}
        for process in unused:
            earlier = found.get(process.rank)
            if process.size == size and (earlier is None or not self._reports[earlier].is_live):
                found[process.rank] = process
        return found

    def ranks_of_next_launch(self, is_last_call: bool) -> dict[int, Process]:
        """The newcomers once they are complete and the launch before has ended. Otherwise it is empty."""
        newcomers = self.newcomers()
        if not newcomers or self.has_live_ranks:
            return {}
        if len(newcomers) == size_of(newcomers):
            return newcomers
        has_trained = any(self._reports[process].status.steps_done for process in newcomers.values())
        if is_last_call:
            return newcomers if has_trained or not self.ranks else {}
        if not has_trained:
            return {}
        if self._training_without_others_s is None:
            self._training_without_others_s = time.monotonic()
        return newcomers if time.monotonic() - self._training_without_others_s > _MISSING_RANKS_S else {}

    def take_as_ranks(self, ranks: dict[int, Process]) -> None:
        self.ranks = ranks
        self.size = size_of(ranks)
        self._used.update(ranks.values())
        self._training_without_others_s = None

    def _has_lost_a_rank(self) -> bool:
        return not all(self._reports[process].is_live for process in self.ranks.values())


def size_of(ranks: dict[int, Process]) -> int:
    """The number of ranks that the job has, by the word of those at hand."""
    return max((process.size for process in ranks.values()), default=0)
