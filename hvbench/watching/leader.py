"""The leader of a monitored run: the end of the link to which every host's agent reports."""

import socket
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from hvbench import units
from hvbench.config.run import MonitorConfig
from hvbench.monitors.link.channel import Channel, LinkError
from hvbench.monitors.link.handshake import ANSWER_S, LOOPBACK, Invitation, random_text
from hvbench.monitors.link.inbox import Inbox
from hvbench.monitors.link.server import Server, Service, clock_service
from hvbench.recording.launch_link import Clock
from hvbench.recording.meeting import addresses_of_this_host
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import RaisedAlert, Status
from hvbench.watching.alerting import Alerting, Scene
from hvbench.watching.announcing import Announcer, tell, warn
from hvbench.watching.host_state import disk_rooms
from hvbench.watching.launches import Launches
from hvbench.watching.protocol import HostReport, Orders, RunInvitation, this_network_id
from hvbench.watching.roster import Member, Roster, size_of
from hvbench.watching.standstill import RankView

# All ranks of one host come out of their framework's start within this time of each other.
_LOCAL_RANKS_S = 1.5


@dataclass(frozen=True)
class WatchOptions:
    config: MonitorConfig
    stall_s: float
    end_on: Collection[str]
    on_alert: str | None


class Leader:
    """The link's threads call the services, and `monitor` calls the rest. One lock keeps them apart."""

    def __init__(self, run_dir: Path, job_id: str, program: list[str], options: WatchOptions) -> None:
        self.run = RunDirectory(run_dir.resolve())
        self._options = options
        self._lock = threading.RLock()
        self._clock = Clock(time.time() - time.monotonic())
        self._roster = Roster()
        self._launches = Launches(
            self.run, self._roster, program=program, config=options.config, started_s=self._clock.now_s(), warn=warn
        )
        self._announcer = Announcer(self.run.path, options.on_alert)
        self._alerting = Alerting(self._launches.launch, options.stall_s, self._announce)
        self._inboxes: dict[int, Inbox] = {}
        self._lacks_ranks_since_s: float | None = None
        self._is_finishing = False
        self.is_stopping = False
        self.records_ranks = True
        """False once it is known that another host's run has the ranks, so that this one has only samples."""
        self.ending_alert: RaisedAlert | None = None
        """The alert for which --end-on is ending the job."""

        # The port for other hosts is reserved now and opened only when there are any.
        self._for_other_hosts = socket.socket()
        self._for_other_hosts.bind(("", 0))
        for_this_host = socket.create_server((LOOPBACK, 0))
        self.invitation = RunInvitation(
            token=self._launches.launch.token,
            job_id=job_id,
            run_dir=str(run_dir),
            host_name=socket.gethostname(),
            network_id=this_network_id(),
            over_network=Invitation(
                addresses_of_this_host() or [LOOPBACK], self._for_other_hosts.getsockname()[1], random_text()
            ),
            over_loopback=Invitation([LOOPBACK], for_this_host.getsockname()[1], random_text()),
        )
        self._servers = [Server(for_this_host, self.invitation.route.secret, self._services(is_local=True))]

    @property
    def is_open_to_other_hosts(self) -> bool:
        return len(self._servers) > 1

    @property
    def has_seen_ranks(self) -> bool:
        with self._lock:
            return bool(self._roster.ranks or self._roster.newcomers())

    @property
    def is_anything_running(self) -> bool:
        with self._lock:
            return any(member.is_busy for member in self._roster.members.values())

    @property
    def have_all_finished(self) -> bool:
        with self._lock:
            members = self._roster.members.values()
            return all(member.report.is_finished or member.is_silent or not member.is_connected for member in members)

    def open_to_other_hosts(self) -> None:
        if not self.is_open_to_other_hosts:
            self._for_other_hosts.listen(socket.SOMAXCONN)
            secret = self.invitation.over_network.secret
            self._servers.append(Server(self._for_other_hosts, secret, self._services(is_local=False)))

    def note(self, text: str, is_warning: bool = True) -> None:
        with self._lock:
            self._launches.note(text, is_warning)

    def look(self) -> None:
        """Raises the alerts that are due, and brings the manifest up to date. Call it about twice a second."""
        run_disk = disk_rooms({str(self.run.path)})
        with self._lock:
            self._take_new_ranks(is_last_call=False)
            self._open_if_ranks_are_elsewhere()
            self._alerting.look_at(self._scene(is_over=False)._replace(run_disk=run_disk))
            self._launches.write_if_changed()

    def order_finish(self) -> None:
        with self._lock:
            self._take_new_ranks(is_last_call=True)
            self._is_finishing = True

    def end(self, status: Status, message: str | None) -> None:
        """Writes how the launch ended. A fault or another host's failure outweighs this command's `status`."""
        with self._lock:
            self._alerting.look_at(self._scene(is_over=True))
            self._note_what_is_missing()
            launch = self._launches.launch
            launch.ended_s = self._clock.now_s()
            if launch.ranks:
                launch.end_step = self._launches.steps_done()
            launch.status = status
            launch.message = message
            failures = [member.report for member in self._roster.members.values() if member.report.failed_status]
            if launch.fault or self.ending_alert:
                launch.status = "failed"
                launch.message = launch.fault.message if launch.fault else f"--end-on ended the job. {self._why_ended}"
            elif failures and status == "complete":
                launch.status = "failed"
                launch.message = f"A command on {failures[0].facts.name} ended with status {failures[0].failed_status}."
            self._launches.free_reserve()
            self._launches.write_if_changed()
        self._announcer.wait()

    def close(self) -> None:
        self._launches.free_reserve()
        for server in self._servers:
            server.close()
        self._for_other_hosts.close()

    @property
    def _why_ended(self) -> str:
        return self.ending_alert.summary if self.ending_alert else ""

    def _services(self, is_local: bool) -> dict[str, Service]:
        return {
            "clock": clock_service(self._clock.anchor_s),
            "records": self._take_records,
            "host": lambda channel, number: self._serve_host(channel, number, is_local),
        }

    def _serve_host(self, channel: Channel, number: int, is_local: bool) -> None:
        # A launcher may show the job's environment in `ps`, so the secret admits a new host only while one is lacking.
        with self._lock:
            if not (is_local or number in self._roster.members or self._roster.has_room):
                raise LinkError("the job has all its hosts")
        try:
            while True:
                report = HostReport.model_validate(channel.receive(within_s=None))
                with self._lock:
                    orders = self._hear(number, report, is_local)
                channel.send(orders.model_dump(), ANSWER_S)
        except ValidationError:
            raise LinkError("a report is not a host's") from None
        finally:
            with self._lock:
                if number in self._roster.members:
                    self._roster.members[number].is_connected = False

    def _hear(self, number: int, report: HostReport, is_local: bool) -> Orders:
        roster = self._roster
        member = roster.hear(number, report, is_local)
        number_before = member.number
        self._launches.place_if_monitored(member)
        if self._take_new_ranks(is_last_call=False) or member.number != number_before:
            self._launches.write_if_changed()  # A host learns from the manifest whether it shares the folder.
        for rank in report.ranks:
            if rank.pace:
                self._alerting.paces.add(rank.rank, rank.pace, is_chief=rank.rank == min(roster.ranks, default=0))
        placement = self._launches.placement_of(member)
        if placement and placement.inbox not in self._inboxes:
            self._inboxes[placement.inbox] = Inbox(host_folder(Path(placement.launch_folder), placement.host))
        return Orders(placement=placement, end_job=self.ending_alert is not None, finish=self._is_finishing)

    def _take_records(self, channel: Channel, inbox: int) -> None:
        if inbox not in self._inboxes:
            raise LinkError("no host was given this inbox")
        self._inboxes[inbox].receive_until_complete(channel)
        channel.offer({})

    def _take_new_ranks(self, is_last_call: bool) -> bool:
        ranks = self._roster.ranks_of_next_launch(is_last_call) if self.records_ranks else {}
        if not ranks:
            return False
        if self._roster.ranks:
            self._alerting.look_at(self._scene(is_over=True))
        self._launches.begin_with(ranks, self._clock.now_s())
        launch = self._launches.launch
        launch.stall_s = self._options.stall_s
        if launch is not self._alerting.launch:
            self._alerting = Alerting(launch, self._options.stall_s, self._announce)
        self._note_missing_ranks()
        return True

    def _open_if_ranks_are_elsewhere(self) -> None:
        newcomers = self._roster.newcomers()
        reports = [self._roster.report_of(process) for process in newcomers.values()]
        has_started = any(report.program.collectives or report.status.steps_done for report in reports)
        if not has_started or len(newcomers) == size_of(newcomers):
            self._lacks_ranks_since_s = None
            return
        self._lacks_ranks_since_s = self._lacks_ranks_since_s or time.monotonic()
        if time.monotonic() - self._lacks_ranks_since_s >= _LOCAL_RANKS_S:
            self.open_to_other_hosts()

    def _scene(self, is_over: bool) -> Scene:
        roster = self._roster
        ranks = (roster.ranks or roster.newcomers()) if self.records_ranks else {}
        views = [
            RankView(roster.report_of(process), process.member.report.facts.name, process.member.is_silent)
            for _, process in sorted(ranks.items())
        ]
        return Scene(
            now_s=self._clock.now_s(),
            views=views,
            size=size_of(ranks),
            hosts=[member.report for member in roster.placed if not member.is_silent],
            run_disk={},
            is_stopping=self.is_stopping or self.ending_alert is not None,
            is_over=is_over,
        )

    def _announce(self, alert: RaisedAlert) -> None:
        self._announcer.announce(alert)
        if alert.kind in self._options.end_on and self.ending_alert is None:
            self.ending_alert = alert
            tell(f"hvbench: Ending the job, as --end-on {alert.kind} asks.")

    def _note_missing_ranks(self) -> None:
        missing = sorted(set(range(self._roster.size)) - set(self._roster.ranks))
        if missing:
            self._launches.note(
                f"Nothing was heard of {units.ranks(missing)}. Each host needs hvbench at the same path, "
                f"and must reach port {self.invitation.over_network.port} of {self.invitation.host_name}."
            )

    def _note_what_is_missing(self) -> None:
        roster = self._roster
        for member in roster.placed:
            if not member.report.is_finished:
                self._launches.note(_lost_agent_text(member))
        for member in roster.members.values():
            if member.report.stood_down_early and not roster.ranks:
                last_line = member.report.stood_down_early.strip().splitlines()[-1]
                self._launches.note(f"The probe stood down before the first step, and the job went on. {last_line}")
        for rank, process in sorted(roster.ranks.items()):
            reason = roster.report_of(process).stood_down
            if reason:
                last_line = reason.strip().splitlines()[-1]
                self._launches.note(f"The probe stood down in rank {rank}, and the job went on. {last_line}")
                break
        if self.records_ranks and roster.strays:
            self._launches.launch.stray_processes = roster.strays
            self._launches.note(
                f"{roster.strays:,} more processes trained beside the recorded ranks. Give each job its own `monitor`."
            )


def _lost_agent_text(member: Member) -> str:
    facts = member.report.facts
    text = f"The agent on {facts.name} died or was cut off, so that host's last records are missing."
    return f"{text} What it had not sent is in {facts.spool} there." if facts.spool else text
