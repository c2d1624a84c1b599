"""How Horovod's ranks find each other under Gloo: their variables, and the HTTP store in which they swap addresses.

Nothing here imports Horovod, because a user's program may have it where hvbench does not.
"""

import socket
import socketserver
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

_REQUEST_S = 10.0


@dataclass(frozen=True)
class Slot:
    """One rank's place in its job."""

    host: str
    host_rank: int
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int
    """The host's place among the hosts that have this local rank."""
    cross_size: int


def slots_of(ranks_by_host: Mapping[str, int]) -> list[Slot]:
    """Numbers the ranks host by host."""
    counts = list(ranks_by_host.values())
    slots: list[Slot] = []
    for host_rank, (host, local_size) in enumerate(ranks_by_host.items()):
        for local_rank in range(local_size):
            slot = Slot(
                host=host,
                host_rank=host_rank,
                rank=len(slots),
                size=sum(counts),
                local_rank=local_rank,
                local_size=local_size,
                cross_rank=sum(count > local_rank for count in counts[:host_rank]),
                cross_size=sum(count > local_rank for count in counts),
            )
            slots.append(slot)
    return slots


class Rendezvous(socketserver.ThreadingTCPServer):
    """Serves one job's ranks from a thread, on a free port of `address`, for as long as this process lives."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, address: str, slots: list[Slot]) -> None:
        super().__init__((address, 0), _Request)
        self._address = address
        self._lock = threading.Lock()
        self._values_by_scope: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._finished_by_scope: Counter[str] = Counter()
        self._ranks_by_scope: Counter[str] = Counter()
        for slot in slots:
            self._ranks_by_scope.update(["global", f"local_{slot.host}", f"cross_{slot.local_rank}"])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables_for(self, slot: Slot, interface: str) -> dict[str, str]:
        """What `hvd.init()` reads in the rank that has this slot and talks over this interface."""
        values = {
            "GLOO_RENDEZVOUS_ADDR": self._address,
            "GLOO_RENDEZVOUS_PORT": self.server_address[1],
            "GLOO_IFACE": interface,
            "CONTROLLER": "gloo",
            "CPU_OPERATIONS": "gloo",
            "HOSTNAME": slot.host,
            "RANK": slot.rank,
            "SIZE": slot.size,
            "LOCAL_RANK": slot.local_rank,
            "LOCAL_SIZE": slot.local_size,
            "CROSS_RANK": slot.cross_rank,
            "CROSS_SIZE": slot.cross_size,
        }
        return {f"HOROVOD_{name}": str(value) for name, value in values.items()}

    def get(self, scope: str, key: str) -> bytes | None:
        with self._lock:
            return self._values_by_scope[scope].get(key)

    def put(self, scope: str, key: str, value: bytes) -> None:
        with self._lock:
            self._values_by_scope[scope][key] = value

    def finish(self, scope: str, key: str) -> None:
        """Notes that a rank has connected. A scope is emptied once all have, so that a later `init` starts afresh."""
        with self._lock:
            if scope not in self._ranks_by_scope:  # It is a process set's, whose size only the program knows.
                self._values_by_scope[scope].pop(key, None)
                return
            self._finished_by_scope[scope] += 1
            if self._finished_by_scope[scope] == self._ranks_by_scope[scope]:
                self._values_by_scope[scope].clear()
                del self._finished_by_scope[scope]


class _Request(BaseHTTPRequestHandler):
    """One request about /SCOPE/KEY."""

    server: Rendezvous
    timeout = _REQUEST_S

    def do_GET(self) -> None:
        value = self.server.get(*self._scope_and_key())
        if value is None:
            self._answer(HTTPStatus.NOT_FOUND)
        else:
            self._answer(HTTPStatus.OK, value)

    def do_PUT(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self._answer(HTTPStatus.LENGTH_REQUIRED)
            return
        self.server.put(*self._scope_and_key(), self.rfile.read(int(length)))
        self._answer(HTTPStatus.OK)

    def do_DELETE(self) -> None:
        self.server.finish(*self._scope_and_key())
        self._answer(HTTPStatus.OK)

    def log_message(self, format: str, *args: object) -> None:
        """Each rank asks a hundred times a second while it waits for the others, so nothing is logged."""

    def _scope_and_key(self) -> tuple[str, str]:
        scope, _, key = self.path.removeprefix("/").partition("/")
        return scope, key

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
