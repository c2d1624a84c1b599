"""The listening end of the link, in the agent on rank 0's host."""

import contextlib
import dataclasses
import logging
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hvbench.monitors.link.channel import Channel, LinkError, field
from hvbench.monitors.link.handshake import ANSWER_S, admit
from hvbench.monitors.link.inbox import Inbox
from hvbench.rundir.layout import host_folder

MAX_STRANGERS = 64
"""Callers that have yet to prove the secret. More wait in the kernel's queue, and cost the agent nothing."""
_AFTER_FAILED_ACCEPT_S = 0.5


@dataclass(frozen=True)
class Collection:
    """What a collector is told."""

    launch_folder: str
    spooling_hosts: list[int]
    """The hosts that cannot see the run directory. No other may send records."""
    clock_anchor_s: float
    secret: str = dataclasses.field(repr=False)


class Collector:
    """Serves each connection on a thread, by the purpose that its caller names."""

    def __init__(self, collection: Collection, listener: socket.socket, to_rank_0: socket.socket) -> None:
        self._collection = collection
        self._listener = listener
        self._to_rank_0 = to_rank_0
        launch_folder = Path(collection.launch_folder)
        self._inboxes = {host: Inbox(host_folder(launch_folder, host)) for host in collection.spooling_hosts}
        self._room_for_strangers = threading.Semaphore(MAX_STRANGERS)
        self._changed = threading.Condition()
        self._connections_of_host: Counter[int] = Counter()
        self._delivered_hosts: set[int] = set()
        self._ended_ranks: set[int] = set()
        self._ranks_awaiting_answer = 0
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def finish(self, within_s: float) -> None:
        """Waits for the hosts that are still sending, as after rank 0 was killed, and then stops listening."""
        with self._changed:
            self._changed.wait_for(lambda: not self._sending_hosts(), within_s)
            for host in sorted(self._inboxes.keys() - self._delivered_hosts):
                logging.info("Not all records of host %d arrived. launch.json names its spool.", host)
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._ranks_awaiting_answer, ANSWER_S)
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _sending_hosts(self) -> set[int]:
        connected_hosts = {host for host, connections in self._connections_of_host.items() if connections}
        return connected_hosts - self._delivered_hosts

    def _accept(self) -> None:
        while not self._is_closed:
            self._room_for_strangers.acquire()
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(Channel(connection),), daemon=True).start()
            except (OSError, RuntimeError):  # Out of descriptors or threads, for now.
                self._room_for_strangers.release()
                time.sleep(_AFTER_FAILED_ACCEPT_S)

    def _serve(self, channel: Channel) -> None:
        services = {
            "clock": self._tell_time,
            "records": self._take_records,
            "heartbeat": self._hand_to_rank_0,
            "end": self._wait_for_all_ranks,
        }
        # A failure ends this connection alone, and its caller sees that.
        with channel, contextlib.suppress(OSError):
            try:
                caller = admit(channel, self._collection.secret)
            finally:
                self._room_for_strangers.release()
            if caller.purpose in services:
                services[caller.purpose](channel, caller.number)

    def _tell_time(self, channel: Channel, host: int) -> None:
        while True:
            channel.receive(ANSWER_S)
            channel.send({"time_s": time.monotonic() + self._collection.clock_anchor_s}, ANSWER_S)

    def _take_records(self, channel: Channel, host: int) -> None:
        if host not in self._inboxes:
            raise LinkError("this host has no spool")
        with self._changed:
            self._connections_of_host[host] += 1
        try:
            message = channel.receive(within_s=None)
            while "is_complete" not in message:
                sizes = self._inboxes[host].append(field(message, "pieces", dict))
                channel.send({"sizes": sizes}, ANSWER_S)
                message = channel.receive(within_s=None)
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
