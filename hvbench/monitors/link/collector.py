"""The listening end of the link, in the agent on rank 0's host."""

import dataclasses
import logging
import socket
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hvbench.monitors.link.channel import Channel, LinkError, field
from hvbench.monitors.link.handshake import ANSWER_S
from hvbench.monitors.link.inbox import Inbox
from hvbench.monitors.link.server import Server, clock_service
from hvbench.rundir.layout import host_folder


@dataclass(frozen=True)
class Collection:
    """What a collector is told."""

    launch_folder: str
    spooling_hosts: list[int]
    """The hosts that cannot see the run directory. No other may send records."""
    clock_anchor_s: float
    secret: str = dataclasses.field(repr=False)


class Collector:
    """Takes the records of the hosts that spool, and serves the ranks' heartbeats and their end."""

    def __init__(self, collection: Collection, listener: socket.socket, to_rank_0: socket.socket) -> None:
        self._collection = collection
        self._to_rank_0 = to_rank_0
        launch_folder = Path(collection.launch_folder)
        self._inboxes = {host: Inbox(host_folder(launch_folder, host)) for host in collection.spooling_hosts}
        self._changed = threading.Condition()
        self._connections_of_host: Counter[int] = Counter()
        self._delivered_hosts: set[int] = set()
        self._ended_ranks: set[int] = set()
        self._ranks_awaiting_answer = 0
        self._is_closed = False
        services = {
            "clock": clock_service(collection.clock_anchor_s),
            "records": self._take_records,
            "heartbeat": self._hand_to_rank_0,
            "end": self._wait_for_all_ranks,
        }
        self._server = Server(listener, collection.secret, services)

    def finish(self, within_s: float) -> None:
        """Waits for the hosts that are still sending, as after rank 0 was killed, and then stops listening."""
        with self._changed:
            self._changed.wait_for(lambda: not self._sending_hosts(), within_s)
            for host in sorted(self._inboxes.keys() - self._delivered_hosts):
                logging.info("Not all records of host %d arrived. launch.json names its spool.", host)
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._ranks_awaiting_answer, ANSWER_S)
        self._server.close()

    def _sending_hosts(self) -> set[int]:
        connected_hosts = {host for host, connections in self._connections_of_host.items() if connections}
        return connected_hosts - self._delivered_hosts

    def _take_records(self, channel: Channel, host: int) -> None:
        if host not in self._inboxes:
            raise LinkError("this host has no spool")
        with self._changed:
            self._connections_of_host[host] += 1
        try:
            self._inboxes[host].receive_until_complete(channel)
            with self._changed:
                self._delivered_hosts.add(host)
                channel.offer({})
        finally:
            with self._changed:
                self._connections_of_host[host] -= 1
                self._changed.notify_all()

    def _hand_to_rank_0(self, channel: Channel, rank: int) -> None:
        """The two ranks then talk directly. So a rank's death closes the connection, and the agent's does not."""
        socket.send_fds(self._to_rank_0, [str(rank).encode()], [channel.connection.fileno()])

    def _wait_for_all_ranks(self, channel: Channel, rank: int) -> None:
        """Answers when all ranks have ended their recording, with the hosts whose records are complete."""
        request = channel.receive(ANSWER_S)
        ranks = field(request, "ranks", int)
        within_s = field(request, "within_s", float)
        with self._changed:
            self._ended_ranks.add(rank)
            if len(self._ended_ranks) >= ranks:
                self._changed.notify_all()
            self._ranks_awaiting_answer += 1
            self._changed.wait_for(lambda: len(self._ended_ranks) >= ranks or self._is_closed, within_s)
            channel.offer({"delivered_hosts": sorted(self._delivered_hosts)})
            self._ranks_awaiting_answer -= 1
            if not self._ranks_awaiting_answer:
                self._changed.notify_all()
