"""The ranks' own TCP connections to other hosts.

Their bytes tell the job's traffic from others', and their send queues tell a full link from an idle one, whatever
rate the interface advertises.
"""

import contextlib
import ipaddress
import socket
import time
from pathlib import Path

import psutil

from hvbench.monitors.sampler import Budget, Watch
from hvbench.monitors.sock_diag import Connection, SocketDiagnostics
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

_NO_ROUND_TRIP_YET = 0xFFFFFFFF
_LONGEST_BETWEEN_SEARCHES_S = 20.0
# A host has two neighbours in a ring, and three in a tree. A row for every host would grow with the cluster's square.
_MOST_PEERS = 4


class _RankConnections:
    """Finds and reads the connections that leave this host."""

    def __init__(self, watch: Watch) -> None:
        self.pids = [pid for _, pid in watch.pids] if watch.has_other_hosts else []
        self.interfaces = _interface_by_address()
        self._kernel = SocketDiagnostics()
        self._started_s = time.monotonic()
        self._search_due_s = self._started_s
        self._known: dict[bytes, Connection] = {}

    def read(self) -> list[Connection]:
        if time.monotonic() >= self._search_due_s:
            self._search()
        self._known = {key: self._kernel.read_again(connection) for key, connection in self._known.items()}
        return list(self._known.values())

    def _search(self) -> None:
        """Looks for new connections, ever more seldom. NCCL and MPI connect only at their first collective."""
        now_s = time.monotonic()
        age_s = now_s - self._started_s
        self._search_due_s = now_s + min(max(1.0, age_s), _LONGEST_BETWEEN_SEARCHES_S)
        inodes = _socket_inodes(self.pids)
        for connection in self._kernel.established():
            if connection.inode in inodes and self._leaves_host(connection):
                self._known[connection.key] = connection

    def _leaves_host(self, connection: Connection) -> bool:
        return self.interfaces.get(connection.source, "lo") != "lo" and connection.destination not in self.interfaces


class ConnectionSampler:
    """One row for each interface whose address such a connection has."""

    table = tables.CONNECTIONS

    def __init__(self, watch: Watch) -> None:
        self._connections = _RankConnections(watch)
        self._budget = Budget()

    def sample(self) -> list[Row]:
        return self._budget.spend(self._rows) if self._connections.pids else []

    def _rows(self) -> list[Row]:
        by_interface: dict[str, list[Connection]] = {}
        for connection in self._connections.read():
            by_interface.setdefault(self._connections.interfaces[connection.source], []).append(connection)
        return [_row(name, connections) for name, connections in by_interface.items()]


class PeerSampler(ConnectionSampler):
    """One row for each of the few addresses to which the ranks have sent most."""

    table = tables.PEERS

    def _rows(self) -> list[Row]:
        by_peer: dict[bytes, list[Connection]] = {}
        for connection in self._connections.read():
            by_peer.setdefault(connection.destination, []).append(connection)
        peers = sorted(by_peer.values(), key=_sent_bytes, reverse=True)
        return [_peer_row(connections) for connections in peers[:_MOST_PEERS]]


def _interface_by_address() -> dict[bytes, str]:
    """The name of the interface that has each of this host's IP addresses, in their packed form."""
    interfaces = {}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                without_scope = entry.address.partition("%")[0]
                interfaces[socket.inet_pton(entry.family, without_scope)] = name
    return interfaces


def _socket_inodes(pids: list[int]) -> set[int]:
    inodes = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):  # It has been closed.
                kind, _, inode = str(descriptor.readlink()).partition(":")
                if kind == "socket":
                    inodes.add(int(inode.strip("[]")))
    return inodes


def _sent_bytes(connections: list[Connection]) -> int:
    return sum(connection.sent_bytes for connection in connections)


def _peer_row(connections: list[Connection]) -> Row:
    busiest = max(connections, key=lambda connection: connection.sent_bytes)
    needless = [connection.needless_retransmissions for connection in connections]
    return {
        **_row(str(ipaddress.ip_address(busiest.destination)), connections),
        "own_address": str(ipaddress.ip_address(busiest.source)),
        "packets": sum(connection.packets for connection in connections),
        "needless_retransmissions": None if None in needless else sum(filter(None, needless)),
        "recent_round_trip_s": busiest.recent_round_trip_us / 1e6 or None,
        "delivery_bytes_per_s": busiest.delivery_bytes_per_s or None,
        "busy_s": busiest.busy_us / 1e6,
    }


def _row(name: str, connections: list[Connection]) -> Row:
    busiest = max(connections, key=lambda connection: connection.sent_bytes)
    return {
        "name": name,
        "sent_bytes": _sent_bytes(connections),
        "queued_bytes": sum(connection.queued_bytes for connection in connections),
        "round_trip_s": None if busiest.round_trip_us == _NO_ROUND_TRIP_YET else busiest.round_trip_us / 1e6,
        "receiver_limited_s": busiest.receiver_limited_us / 1e6,
        "retransmissions": sum(connection.retransmissions for connection in connections),
    }
