"""The manifests of a monitored run. A command may start its ranks several times, and each time is a launch."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable

from hvbench.config.load import flatten
from hvbench.config.run import MonitorConfig
from hvbench.errors import explain
from hvbench.recording.hosts import describe_host
from hvbench.recording.rank_group import distinct_names
from hvbench.rundir.creation import write_launch
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import HostFacts, Launch, ProgramFacts, RankFacts
from hvbench.watching.protocol import Placement, RankReport
from hvbench.watching.roster import Member, Process, Roster

_UNSEEN_HOST = "(not seen)"
_RESERVE_BYTES = 1 << 20


class Launches:
    def __init__(
        self,
        run: RunDirectory,
        roster: Roster,
        *,
        program: list[str],
        config: MonitorConfig,
        started_s: float,
        warn: Callable[[str], None],
    ) -> None:
        self._run = run
        self._roster = roster
        self._config = config
        self._warn = warn
        self.number = 0
        self.launch = Launch(
            source="monitor",
            command=program,
            hosts=[describe_host(socket.gethostname(), {}, {})],
            config=flatten({"monitor": config.model_dump()}),
            started_s=started_s,
        )
        self._written = self.launch.model_copy(deep=True)
        self._has_warned = False
        write_launch(run, self.number, self.launch)
        self._reserve = tempfile.TemporaryFile(dir=run.path)  # noqa: SIM115
        with contextlib.suppress(OSError):
            os.posix_fallocate(self._reserve.fileno(), 0, _RESERVE_BYTES)

    def free_reserve(self) -> None:
        """Gives back the room that was kept for the last manifest, which must be written also on a full disk."""
        self._reserve.close()

    def place_if_monitored(self, member: Member) -> None:
        """Until the ranks are known, the launch has the hosts with a `monitor`, and the leader's is the first."""
        if member.number is not None or self._roster.ranks or not member.report.has_monitor:
            return
        placed = self._roster.placed
        if bool(placed) != member.is_leaders_host:
            member.place_as(len(placed))

    def begin_with(self, ranks: dict[int, Process], now_s: float) -> None:
        """Makes these the ranks of the first launch, or of a new one after the last has ended."""
        roster = self._roster
        hosts = list(dict.fromkeys(ranks[rank].member for rank in sorted(ranks)))
        if roster.ranks:
            self._begin_next(now_s)
        elif any(member not in hosts for member in roster.placed):
            self._set_aside_hosts()
        for member in hosts:
            if member.number is None:
                member.place_as(len(roster.placed))
        roster.take_as_ranks(ranks)

    def placement_of(self, member: Member) -> Placement | None:
        if member.number is None:
            return None
        roster = self._roster
        return Placement(
            inbox=member.inbox,
            launch_folder=str(self._run.launch(self.number)),
            token=self.launch.token,
            host=member.number,
            period_s=self._config.period_s,
            has_other_hosts=len(self.launch.hosts) > 1,
            first_step=self.launch.start_step,
            pids=[process.pid for process in roster.ranks.values() if process.member is member],
        )

    def steps_done(self) -> int:
        """The steps of the rank that has done most, counted through all launches."""
        reports = map(self._roster.report_of, self._roster.ranks.values())
        return self.launch.start_step + max((report.status.steps_done for report in reports), default=0)

    def note(self, text: str, is_warning: bool = True) -> None:
        """Tells the reader of the report, once. A warning goes to the terminal too."""
        if text in self.launch.notes:
            return
        self.launch.notes.append(text)
        if is_warning:
            self._warn(text)

    def write_if_changed(self) -> None:
        self._take_in_reports()
        if self.launch == self._written:
            return
        try:
            write_launch(self._run, self.number, self.launch)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self.note(f"Records are being lost, and the job goes on. {explain(error)}")
            return
        self._written = self.launch.model_copy(deep=True)

    def _begin_next(self, now_s: float) -> None:
        earlier = self.launch
        earlier.ended_s = now_s
        earlier.end_step = self.steps_done()
        earlier.status = "failed" if earlier.fault else "complete"
        earlier.message = earlier.fault.message if earlier.fault else None
        for alert in earlier.alerts:
            alert.closed_s = alert.closed_s or now_s
        self.write_if_changed()
        self.number += 1
        kept = earlier.model_dump(include={"source", "command", "hosts", "config"})
        self.launch = Launch(**kept, started_s=now_s, start_step=earlier.end_step)
        for member in self._roster.members.values():
            member.place_as(None)

    def _set_aside_hosts(self) -> None:
        """A host without ranks, such as the one that runs only the launcher, is no part of the job."""
        folder = self._run.launch(self.number)
        for member in self._roster.placed:
            with contextlib.suppress(OSError):
                host_folder(folder, member.number or 0).rename(folder / f"before-ranks-{member.number}")
            member.place_as(None)

    def _take_in_reports(self) -> None:
        roster = self._roster
        launch = self.launch
        hosts = [member.report.facts for member in roster.placed] or launch.hosts
        if len(roster.ranks) < roster.size:
            hosts = [*hosts, HostFacts(name=_UNSEEN_HOST)]
        names = distinct_names([host.name for host in hosts])
        launch.hosts = [host.model_copy(update={"name": name}) for host, name in zip(hosts, names, strict=True)]
        if not roster.ranks:
            return
        launch.ranks = [self._rank_facts(rank, unseen_host=len(hosts) - 1) for rank in range(roster.size)]
        _describe_program(launch, roster.report_of(roster.ranks[min(roster.ranks)]))

    def _rank_facts(self, rank: int, unseen_host: int) -> RankFacts:
        process = self._roster.ranks.get(rank)
        if process is None:
            return RankFacts(rank=rank, host=unseen_host)
        report = self._roster.report_of(process)
        program = report.program
        return RankFacts(
            rank=rank,
            host=process.member.number or 0,
            pid=process.pid,
            device=program.device if program.device in ("cpu", "gpu") else None,
            threads=program.threads,
            allowed_cpus=report.allowed_cpus,
            gpu_pci_bus_id=program.gpu_pci_bus_id,
        )


def _describe_program(launch: Launch, report: RankReport) -> None:
    program = report.program
    launch.program = ProgramFacts(
        framework=program.framework,
        parallelism=program.parallelism,
        trainer=program.trainer,
        loader_workers=program.loader_workers,
    )
    launch.parameters = program.parameters
    launch.is_compressed = program.is_compressed
    launch.early_share = program.early_share
    launch.collectives = program.collectives
    if program.device == "gpu" and program.collectives_on_gpus:
        launch.collectives = program.collectives_on_gpus
