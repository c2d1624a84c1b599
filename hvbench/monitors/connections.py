"""The ranks' own TCP connections to other hosts.

Their bytes tell the job's traffic from others', and their send queues tell a full link from an idle one, whatever
rate the interface advertises.
"""

import contextlib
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


class ConnectionSampler:
    """One row for each interface whose address such a connection has."""

    table = tables.CONNECTIONS

    def __init__(self, watch: Watch) -> None:
        self._pids = [pid for _, pid in watch.pids] if watch.has_other_hosts else []
        self._interfaces = {
            socket.inet_pton(address.family, address.address.partition("%")[0]): name
            for name, addresses in psutil.net_if_addrs().items()
            for address in addresses
            if address.family in (socket.AF_INET, socket.AF_INET6)
        }
        self._kernel, self._budget = SocketDiagnostics(), Budget()
        self._started_s = self._search_due_s = time.monotonic()
        self._known: dict[bytes, Connection] = {}

    def sample(self) -> list[Row]:
        return self._budget.spend(self._rows) if self._pids else []

    def _rows(self) -> list[Row]:
        # NCCL and MPI connect at their first collective, after the sidecar has started.
        if (now_s := time.monotonic()) >= self._search_due_s:
            self._search_due_s = now_s + min(max(1.0, now_s - self._started_s), _LONGEST_BETWEEN_SEARCHES_S)
            inodes = _socket_inodes(self._pids)
            self._known |= {c.key: c for c in self._kernel.established() if c.inode in inodes and self._leaves(c)}
        self._known = {key: self._kernel.again(connection) for key, connection in self._known.items()}
        by_interface: dict[str, list[Connection]] = {}
        for connection in self._known.values():
            by_interface.setdefault(self._interfaces[connection.source], []).append(connection)
        return [_row(name, own) for name, own in by_interface.items()]

    def _leaves(self, connection: Connection) -> bool:
        return self._interfaces.get(connection.source, "lo") != "lo" and connection.destination not in self._interfaces


def _socket_inodes(pids: list[int]) -> set[int]:
    inodes = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):
            kind, _, inode = str(descriptor.readlink()).partition(":")
            if kind == "socket":
                inodes.add(int(inode.strip("[]")))
    return inodes


def _row(name: str, own: list[Connection]) -> Row:
    busiest = max(own, key=lambda connection: connection.sent_bytes)
    return {
        "name": name,
        "sent_bytes": sum(connection.sent_bytes for connection in own),
        "queued_bytes": sum(connection.queued_bytes for connection in own),
        "round_trip_s": None if busiest.round_trip_us == _NO_ROUND_TRIP_YET else busiest.round_trip_us / 1e6,
        "receiver_limited_s": busiest.receiver_limited_us / 1e6,
        "retransmissions": sum(connection.retransmissions for connection in own),
    }
