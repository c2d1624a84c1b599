"""A rank's part in its launch's link: its host's agent, the common clock, and the way of its records to rank 0."""

import contextlib
import dataclasses
import socket
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hvbench.errors import explain
from hvbench.monitors.agent import LAST_RECORDS_S, Agent
from hvbench.monitors.link.channel import Channel, field
from hvbench.monitors.link.clock import ClockOffset, offset_over
from hvbench.monitors.link.collector import Collection
from hvbench.monitors.link.handshake import ANSWER_S, Caller, Invitation, call
from hvbench.monitors.link.spool import SpoolWriter
from hvbench.monitors.sampler import Watch
from hvbench.recording.meeting import listen, share_invitation
from hvbench.recording.rank_group import RankGroup, Result
from hvbench.rundir.layout import host_folder, launch_manifest

_LAST_RECORDS_AFTER_FAILURE_S = 1.0


@dataclass(frozen=True)
class Clock:
    """Rank 0's wall clock, read from this host's monotonic one, so that no clock adjustment bends a duration."""

    anchor_s: float

    def now_s(self) -> float:
        return time.monotonic() + self.anchor_s


@dataclass(frozen=True)
class HostContact:
    """What came of a host's first call to the collector."""

    clock: Clock
    """The host's own wall clock if the call failed."""
    offset: ClockOffset | None = None
    """Rank 0's wall clock minus this host's."""
    address: str | None = None
    """Where the collector answered."""
    problem: str | None = None


class HostFolder(NamedTuple):
    path: Path
    is_spool: bool


class LaunchLink:
    """Constructing it and `connect_ranks` are collective, and nothing else is. A link that fails ends no job."""

    def __init__(self, group: RankGroup, launch_folder: Path, token: str) -> None:
        """The launch's manifest must be written already, with `token` in it."""
        self._group = group
        self._agent: Agent | None = None
        self._from_agent: socket.socket | None = None
        self._invitation: Invitation | None = None

        folder = group.from_leader(lambda: choose_folder(launch_folder, group.host, token))
        self.folder = folder.path
        """Where this host records."""
        self._spool_writer = group.run_on_all_ranks(lambda: SpoolWriter(folder.path) if folder.is_spool else None)
        self.spools = {host: there.path for host, there in self._of_each_host(folder).items() if there.is_spool}
        """The folder of each host that cannot see the run directory."""

        wall_clock = Clock(time.time() - time.monotonic())
        if group.is_chief and group.size > 1:
            with contextlib.suppress(OSError):
                self._invitation = self._start_collector(launch_folder, wall_clock)
        self._invitation = share_invitation(group, self._invitation)
        contact = group.from_leader(lambda: self._first_call(wall_clock))
        self.contacts = self._of_each_host(contact)
        self.clock = contact.clock

        if self._invitation and contact.address:
            self._invitation = dataclasses.replace(self._invitation, addresses=[contact.address])
        else:
            self._invitation = None
        with contextlib.suppress(OSError):  # The records then stay in the spool, and `finish` says so.
            self._start_uploader()

    def _of_each_host(self, value: Result) -> dict[int, Result]:
        """The value that each host's first rank gives."""
        by_host: dict[int, Result] = {}
        for host, there in zip(self._group.host_of_rank, self._group.all_gather(value), strict=True):
            by_host.setdefault(host, there)
        return by_host

    def _start_collector(self, launch_folder: Path, clock: Clock) -> Invitation:
        listener, invitation = listen(self._group)
        self._from_agent, to_rank_0 = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Only the agent keeps these, so that callers are refused at once if it dies.
        with listener, to_rank_0:
            self._agent = Agent(self.folder, [listener, to_rank_0])
            collection = Collection(str(launch_folder), list(self.spools), clock.anchor_s, invitation.secret)
            self._agent.collect(collection, listener, to_rank_0)
        return invitation

    def _first_call(self, wall_clock: Clock) -> HostContact:
        """Finds the collector, and sets this host's clock by it."""
        invitation = self._invitation
        if self._group.host == 0:
            address = invitation.addresses[0] if invitation else None
            return HostContact(wall_clock, ClockOffset(0.0, 0.0), address)
        if invitation is None:
            return HostContact(wall_clock, problem="it did not start")
        try:
            with call(invitation, Caller("clock", self._group.host)) as channel:
                address = channel.connection.getpeername()[0]
                offset = offset_over(channel, wall_clock.now_s)
        except OSError as error:
            return HostContact(wall_clock, problem=f"port {invitation.port}: {explain(error).rstrip('.')}")
        return HostContact(Clock(wall_clock.anchor_s + offset.offset_s), offset, address)

    def _start_uploader(self) -> None:
        group = self._group
        if self._invitation and group.is_leader and group.host in self.spools:
            self._agent = Agent(self.folder)
            self._agent.upload(self.folder, group.host, self._invitation)

    def start_sampling(self, watch: Watch) -> None:
        """Call it on the host's first rank only."""
        if self._agent is None:
            self._agent = Agent(self.folder)
        self._agent.sample(watch)

    def sample_now(self) -> None:
        if self._agent:
            self._agent.sample_now()

    def send_now(self) -> None:
        """Has this host's records sent without the usual pause, for when its agent may soon be killed."""
        if self._agent:
            self._agent.send_now()

    def connect_ranks(self) -> dict[int, Channel]:
        """Opens a connection from every rank to rank 0, and gives this rank's by the rank at the other end."""
        group = self._group
        if group.size == 1:
            return {}
        channels = group.run_on_all_ranks(self._call_rank_0)
        callers = group.count(bool(channels))
        if group.is_chief:
            channels = self._take_from_agent(callers)
        accepted_ranks = group.all_gather(list(channels))[0]
        if group.is_chief or group.rank in accepted_ranks:
            return channels
        return {}

    def _call_rank_0(self) -> dict[int, Channel]:
        if self._invitation and not self._group.is_chief:
            with contextlib.suppress(OSError):
                return {0: call(self._invitation, Caller("heartbeat", self._group.rank))}
        return {}

    def _take_from_agent(self, callers: int) -> dict[int, Channel]:
        channels: dict[int, Channel] = {}
        if self._from_agent is None:
            return channels
        self._from_agent.settimeout(ANSWER_S)
        with contextlib.suppress(OSError):
            while len(channels) < callers:
                rank, descriptors, _, _ = socket.recv_fds(self._from_agent, 32, maxfds=1)
                if not descriptors:  # The agent has died.
                    break
                connection = socket.socket(fileno=descriptors[0])
                connection.set_inheritable(False)
                channels[int(rank)] = Channel(connection)
        return channels

    def finish(self, within_s: float) -> list[int]:
        """Ends this rank's recording, and waits for the other ranks to end theirs.

        On rank 0 it gives the hosts that were reached at the start, and whose records did not all arrive.
        """
        self._stop_writing()
        if not self._group.is_chief:
            self._replace_dead_uploader()
            self._stop_agent(LAST_RECORDS_S)
        delivered_hosts = self._wait_for_all_ranks(within_s)
        self.close()
        return [host for host in self.spools if self.contacts[host].address and host not in delivered_hosts]

    def close(self) -> None:
        """Ends this rank's recording without waiting for others. The agents go on with the last records."""
        self._stop_writing()
        self._stop_agent(_LAST_RECORDS_AFTER_FAILURE_S)
        if self._from_agent:
            self._from_agent.close()

    def _stop_writing(self) -> None:
        if self._spool_writer:
            self._spool_writer.close()
            self._spool_writer = None

    def _replace_dead_uploader(self) -> None:
        if self._agent and not self._agent.is_running:
            self._stop_agent(0.0)
            with contextlib.suppress(OSError):
                self._start_uploader()

    def _stop_agent(self, wait_s: float) -> None:
        agent = self._agent
        self._agent = None
        if agent:
            agent.stop(wait_s)

    def _wait_for_all_ranks(self, within_s: float) -> list[int]:
        """Gives the hosts whose records are complete. A host's first rank comes here only after they are."""
        if self._invitation is None:
            return []
        linked_ranks = sum(1 for host in self._group.host_of_rank if self.contacts[host].address)
        try:
            with call(self._invitation, Caller("end", self._group.rank)) as channel:
                answer = channel.ask({"ranks": linked_ranks, "within_s": within_s}, within_s + ANSWER_S)
                return field(answer, "delivered_hosts", list)
        except OSError:
            return []


def choose_folder(launch_folder: Path, host: int, token: str) -> HostFolder:
    """A host that reads the launch's token back shares the run directory. Any other gets a spool."""
    with contextlib.suppress(OSError):
        if token.encode() in launch_manifest(launch_folder).read_bytes():
            folder = host_folder(launch_folder, host)
            folder.mkdir(exist_ok=True)
            return HostFolder(folder, is_spool=False)
    return HostFolder(Path(tempfile.mkdtemp(prefix="hvbench-spool-")), is_spool=True)
