"""The agent of a monitored job on one host. Run as a module, this is its process.

The probes and each `monitor` on the host call it at a Unix socket. It records the host for the run's leader, and ends
when the last of them has.
"""

import contextlib
import logging
import selectors
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass

import psutil

from hvbench.host.cgroup import Cgroup
from hvbench.launch.signals import STOP_SIGNALS
from hvbench.monitors.agent import LAST_RECORDS_S
from hvbench.monitors.link.channel import Channel, Message
from hvbench.monitors.sampler import Guard
from hvbench.probe.messages import Settings, agent_address, peer_pid
from hvbench.watching.ending import JobEnding
from hvbench.watching.host_recorder import HostRecorder
from hvbench.watching.host_state import HostDescriber, disk_rooms, memory_room
from hvbench.watching.membership import Membership
from hvbench.watching.protocol import HostReport, Orders, RunInvitation
from hvbench.watching.watched_rank import WatchedRank

_LOOK_EVERY_S = 0.5
_FIRST_CALLER_S = 30.0
# At the end, a short job's ranks may still be waiting for their place in the run.
_PLACEMENT_S = 3.0
_LAST_REPORT_S = 3.0
_MAX_ENDED_RANKS = 256


@dataclass
class _Caller:
    """A rank's probe, a loader's worker, or a `monitor`."""

    channel: Channel
    pid: int
    rank: WatchedRank | None = None
    is_monitor: bool = False
    command_pid: int | None = None
    command_status: int | None = None

    @property
    def runs_command(self) -> bool:
        return self.is_monitor and self.command_status is None


class HostAgent:
    def __init__(self, listener: socket.socket, settings: Settings) -> None:
        self._listener = listener
        self._settings = settings
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        # The memberships' threads report and obey under it.
        self._lock = threading.RLock()
        self._callers: list[_Caller] = []
        self._leaving: list[_Caller] = []
        """Those that have ended and wait for the agent to hang up, so that nothing kills it before it is done."""
        self._ranks: list[WatchedRank] = []
        self._memberships: dict[str, Membership] = {}
        self._cgroup = Cgroup()
        self._describer = HostDescriber()
        self._guard = Guard("handled")
        self._has_had_monitor = False
        self._failed_status: int | None = None
        self._stood_down_early: str | None = None
        self._ending: JobEnding | None = None

    def serve(self) -> None:
        deadline_s = time.monotonic() + _FIRST_CALLER_S
        while self._is_needed() or (not self._memberships and time.monotonic() < deadline_s):
            with self._lock:
                self._hang_up_on_leavers()
                sleep_s = min([_LOOK_EVERY_S, *(recorder.until_due_s() for recorder in self._recorders())])
            events = self._selector.select(sleep_s)
            with self._lock:
                for key, _ in events:
                    self._guard("A message", self._take, key.data)
                self._guard("A record", self._record)
                if self._ending:
                    self._ending.kill_ranks_if_due()
        self._listener.close()
        if self._ending:
            self._ending.kill_what_is_left()
        self._finish()

    def _is_needed(self) -> bool:
        return any(caller.runs_command or (caller.rank and caller.rank.is_live) for caller in self._callers)

    def _recorders(self) -> list[HostRecorder]:
        return [member.recorder for member in self._memberships.values() if member.recorder]

    def _take(self, caller: _Caller | None) -> None:
        if caller is None:
            self._accept()
            return
        messages = caller.channel.receive_ready()
        if messages is None:
            self._note_end(caller)
            return
        for message in messages:
            if "monitor" in message:
                self._hear_monitor(caller, message["monitor"])
            elif "worker_lines" in message:
                self._hear_worker(caller, message)
            elif "stood_down_early" in message:
                self._stood_down_early = message["stood_down_early"]
                logging.info("The probe stood down in process %d: %s", caller.pid, self._stood_down_early)
            else:
                self._hear_rank(caller, message)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        try:
            caller = _Caller(Channel(connection), peer_pid(connection))
        except PermissionError:
            connection.close()
            return
        self._callers.append(caller)
        self._selector.register(connection, selectors.EVENT_READ, caller)

    def _hear_monitor(self, caller: _Caller, news: Message) -> None:
        caller.is_monitor = True
        self._has_had_monitor = True
        if "gpu_environment" in news:
            self._describer.gpu_environments_of_commands.append(news["gpu_environment"])
        if "join" in news:
            self._join(RunInvitation(**news["join"]))
            for member in self._memberships.values():
                if member.has_been_answered:
                    caller.channel.offer({"joined": member.invitation.for_other_hosts().model_dump()})
        if "command_pid" in news:
            caller.command_pid = news["command_pid"]
        if "status" in news:
            caller.command_status = news["status"]
            self._failed_status = self._failed_status or news["status"] or None
        self._report_now()

    def _hear_rank(self, caller: _Caller, message: Message) -> None:
        is_new = bool(message.get("hello"))
        if is_new:
            caller.rank = WatchedRank(caller.pid, message["hello"])
            ended = [rank for rank in self._ranks if not rank.is_live][:-_MAX_ENDED_RANKS]
            self._ranks = [rank for rank in self._ranks if rank not in ended] + [caller.rank]
            if not self._has_had_monitor:
                self._join(RunInvitation(**self._settings.invitation))
        if caller.rank is None:
            return
        caller.rank.hear(message)
        if message.get("stood_down"):
            logging.info("The probe of rank %d stood down: %s", caller.rank.rank, message["stood_down"])
        if message.get("invitation"):
            self._join(RunInvitation.model_validate_json(message["invitation"]))
        if is_new or caller.rank.status.error:
            self._report_now()

    def _hear_worker(self, caller: _Caller, message: Message) -> None:
        with contextlib.suppress(psutil.Error):
            live_ranks = {rank.pid: rank for rank in self._ranks if rank.is_live}
            ancestor = psutil.Process(caller.pid).parent()
            while ancestor and ancestor.pid not in live_ranks:
                ancestor = ancestor.parent()
            if ancestor:
                live_ranks[ancestor.pid].hear_worker(message)

    def _note_end(self, caller: _Caller) -> None:
        self._selector.unregister(caller.channel.connection)
        self._callers.remove(caller)
        self._leaving.append(caller)
        if caller.rank and caller.rank.is_live:
            caller.rank.ended_s = time.monotonic()
            self._report_now()

    def _hang_up_on_leavers(self) -> None:
        for caller in self._leaving:
            caller.channel.connection.close()
        self._leaving.clear()

    def _join(self, invitation: RunInvitation) -> None:
        if invitation.token not in self._memberships:
            self._memberships[invitation.token] = Membership(invitation, self._report, self._obey)

    def _report_now(self) -> None:
        for member in self._memberships.values():
            member.report_now()

    def _report(self, member: Membership) -> HostReport:
        with self._lock:
            placed = self._placed_ranks(member)
            facts = self._describer.facts(placed or self._ranks).model_copy()
            if member.clock_offset:
                facts.clock_offset_s = 0.0 - member.clock_offset.offset_s
                facts.clock_error_s = member.clock_offset.error_s
            if member.recorder and member.recorder.is_spool:
                facts.spool = str(member.recorder.folder)
            ranks = [rank.report(member.clock_anchor_s, takes_pace=rank in placed) for rank in self._ranks]
            running_commands = sum(caller.runs_command for caller in self._callers)
            folders = {rank.folder for rank in placed if rank.folder}
            is_finished = member.is_finished
        return HostReport(
            facts=facts,
            ranks=ranks,
            has_monitor=self._has_had_monitor,
            running_commands=running_commands,
            failed_status=self._failed_status,
            stood_down_early=self._stood_down_early,
            memory=memory_room(self._cgroup),
            disks=disk_rooms(folders),
            is_finished=is_finished,
        )

    def _obey(self, member: Membership, orders: Orders) -> None:
        with self._lock:
            if not member.has_been_answered:
                self._tell_monitors({"joined": member.invitation.for_other_hosts().model_dump()})
            if orders.end_job and self._ending is None:
                self._end_job()
            if member.is_finished:
                return
            if orders.finish:
                self._finish_membership(member)
            else:
                self._guard("A placement", self._move_to, member, orders)

    def _move_to(self, member: Membership, orders: Orders) -> None:
        placement = orders.placement
        recorder = member.recorder
        if recorder and placement and recorder.placement.inbox == placement.inbox:
            recorder.placement = placement
        else:
            if recorder and recorder.placement.pids:
                self._record()
                recorder.finish(self._placed_ranks(member), within_s=0.0)
            elif recorder:
                recorder.abandon()
            member.recorder = None
            if placement:
                member.recorder = HostRecorder(placement, member.invitation.route, member.clock_anchor_s)
                _log_into(member.recorder)
        self._record()

    def _placed_ranks(self, member: Membership) -> list[WatchedRank]:
        if member.recorder is None:
            return []
        # A process that trained alone before it joined the others is here twice, and the later one counts.
        by_pid = {rank.pid: rank for rank in self._ranks}
        return [by_pid[pid] for pid in member.recorder.placement.pids if pid in by_pid]

    def _record(self) -> None:
        command_pids = [caller.command_pid for caller in self._callers if caller.command_pid]
        for member in self._memberships.values():
            recorder = member.recorder
            if recorder is None:
                continue
            ranks = self._placed_ranks(member)
            recorder.watch(ranks, command_pids, self._describer.facts(ranks or self._ranks))
            recorder.sample_if_due()
            for rank in ranks:
                recorder.write_rows(rank)
            recorder.write_totals_if_due(ranks)

    def _tell_monitors(self, message: Message) -> None:
        for caller in self._callers:
            if caller.is_monitor:
                caller.channel.offer(message)

    def _end_job(self) -> None:
        rank_pids = [rank.pid for rank in self._ranks if rank.ended_s is None]
        command_pids = [caller.command_pid for caller in self._callers if caller.command_pid and caller.runs_command]
        self._ending = JobEnding(rank_pids, command_pids)
        self._tell_monitors({"end_job": True})

    def _finish(self) -> None:
        self._report_now()
        deadline_s = time.monotonic() + _PLACEMENT_S
        while time.monotonic() < deadline_s and any(rank.backlog.steps for rank in self._ranks):
            time.sleep(0.1)
            self._report_now()
        for member in list(self._memberships.values()):
            with self._lock:
                self._finish_membership(member)
            member.wait_for_last_report(_LAST_REPORT_S)
        self._hang_up_on_leavers()

    def _finish_membership(self, member: Membership) -> None:
        self._guard("A record", self._record)
        if member.recorder:
            member.recorder.finish(self._placed_ranks(member), LAST_RECORDS_S)
        member.recorder = None
        member.is_finished = True
        member.report_now()


def _log_into(recorder: HostRecorder) -> None:
    with contextlib.suppress(OSError):
        path = recorder.folder / "sidecar.log"
        logging.basicConfig(filename=path, level=logging.INFO, format="%(asctime)s %(message)s", force=True)


def main() -> None:
    for number in STOP_SIGNALS:  # A scheduler signals every process, and the agent must see the job's end.
        signal.signal(number, signal.SIG_IGN)
    settings = Settings.from_environment()
    if settings is None:
        sys.exit("Only `hvbench monitor` and its probe start this.")
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(agent_address(settings.agent_name))
    except OSError:  # This host has its agent already.
        return
    listener.listen(socket.SOMAXCONN)
    logging.raiseExceptions = False  # The disk may be full.
    HostAgent(listener, settings).serve()


if __name__ == "__main__":
    main()
