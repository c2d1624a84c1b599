"""How monitors on hosts without a shared folder find the first one's run: through whatever their launcher offers.

Under `torch.distributed` the probes also use the job's own store, which needs no help from the launcher.
"""

import contextlib
import hashlib
import os
import re
import socket
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from hvbench.launch.ssh import interface_by_address
from hvbench.monitors.link.channel import Channel
from hvbench.monitors.link.handshake import ANSWER_S, LOOPBACK, Caller, Invitation, call
from hvbench.monitors.link.server import Server
from hvbench.watching.company import Company
from hvbench.watching.protocol import RunInvitation

_LOOK_EVERY_S = 0.5
_LOOKS = 600
_OPEN_MPI_JOB_KEY = "OMPI_MCA_orte_precondition_transports"
_OPEN_MPI_ADDRESSES = "OMPI_MCA_orte_hnp_uri"
# Below the ports that Linux hands out by itself.
_PORTS = range(20_000, 32_768)


class _Place(Protocol):
    """Somewhere that only the job's own processes can read or write. Its methods raise `OSError`."""

    @property
    def is_ours_to_fill(self) -> bool: ...

    def post(self, text: str) -> None: ...

    def read(self) -> str: ...


class _GlooStore:
    """The key-value store in which horovodrun's ranks find each other."""

    def __init__(self, company: Company) -> None:
        self.is_ours_to_fill = company.is_first
        address = f"{os.environ['HOROVOD_GLOO_RENDEZVOUS_ADDR']}:{os.environ['HOROVOD_GLOO_RENDEZVOUS_PORT']}"
        self._url = f"http://{address}/hvbench/invitation"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, text: str) -> None:
        self._opener.open(urllib.request.Request(self._url, text.encode(), method="PUT"), timeout=ANSWER_S).close()

    def read(self) -> str:
        with self._opener.open(self._url, timeout=ANSWER_S) as answer:
            return answer.read().decode()


class _OpenMpiPort:
    """A port on mpirun's host. Its number and its secret follow from the key that Open MPI makes for each job."""

    def __init__(self, company: Company) -> None:
        digest = hashlib.sha256(b"hvbench " + os.environ[_OPEN_MPI_JOB_KEY].encode())
        port = _PORTS[int.from_bytes(hashlib.sha256(digest.digest()).digest()) % len(_PORTS)]
        addresses = re.findall(r"\d+\.\d+\.\d+\.\d+", os.environ[_OPEN_MPI_ADDRESSES].partition(";")[2])
        addresses = [address for address in addresses if address != LOOPBACK] or [LOOPBACK]
        self._invitation = Invitation(addresses, port, digest.hexdigest())
        is_mpiruns_host = set(addresses) <= set(interface_by_address())
        self.is_ours_to_fill = is_mpiruns_host and os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") == "0"

    def post(self, text: str) -> None:
        def answer(channel: Channel, number: int) -> None:
            channel.send({"text": text}, ANSWER_S)

        Server(socket.create_server(("", self._invitation.port)), self._invitation.secret, {"invitation": answer})

    def read(self) -> str:
        with call(self._invitation, Caller("invitation", 0)) as channel:
            return str(channel.receive(ANSWER_S).get("text"))


class _SlurmBroadcast:
    """A file that `sbcast` puts on every node of the step, for the user alone."""

    def __init__(self, company: Company) -> None:
        self.is_ours_to_fill = company.is_first
        self._step = f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"
        self.path = Path(f"/tmp/hvbench-invitation-{os.geteuid()}-{self._step}")

    def post(self, text: str) -> None:
        with tempfile.NamedTemporaryFile("w") as source:
            source.write(text)
            source.flush()
            command = ["sbcast", "--force", "--preserve", f"--jobid={self._step}", source.name, str(self.path)]
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=6 * ANSWER_S)

    def read(self) -> str:
        return _read_users_file(self.path)


def _read_users_file(path: Path) -> str:
    """A file's text. Another user's is refused, because it could send the records to that user."""
    with path.open() as file:
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            raise PermissionError(f"{path} belongs to another user")
        return file.read()


class Meeting:
    """On a thread, the first monitor posts its run's invitation, and each other leader looks for that."""

    def __init__(
        self, company: Company, ours: RunInvitation, is_leader: bool, on_found: Callable[[RunInvitation], None]
    ) -> None:
        self._place = _place_of(company)
        self._is_closed = threading.Event()
        if self._place is None:
            return
        if self._place.is_ours_to_fill:
            text = ours.for_other_hosts().model_dump_json()
            threading.Thread(target=self._post, args=(self._place, text), daemon=True).start()
        elif is_leader:
            threading.Thread(target=self._look, args=(self._place, on_found), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()
        if isinstance(self._place, _SlurmBroadcast):
            with contextlib.suppress(OSError):
                self._place.path.unlink()

    def _post(self, place: _Place, text: str) -> None:
        with contextlib.suppress(OSError):
            place.post(text)

    def _look(self, place: _Place, on_found: Callable[[RunInvitation], None]) -> None:
        for _ in range(_LOOKS):
            with contextlib.suppress(OSError, ValueError):
                on_found(RunInvitation.model_validate_json(place.read()))
                return
            if self._is_closed.wait(_LOOK_EVERY_S):
                return


def _place_of(company: Company) -> _Place | None:
    if company.is_on_several_hosts:
        for kind in (_GlooStore, _OpenMpiPort, _SlurmBroadcast):
            with contextlib.suppress(KeyError):  # It is another launcher's.
                return kind(company)
    return None
