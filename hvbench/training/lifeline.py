"""A connection from each rank to rank 0 beside Horovod's. It tells who failed first, and ends a job that hangs."""

import contextlib
import dataclasses
import json
import os
import secrets
import selectors
import socket
import sys
import threading
import time
import traceback
from typing import Any, Self

import psutil

from hvbench.config.run import FaultConfig
from hvbench.errors import UserError
from hvbench.recording.recorder import Recorder
from hvbench.rundir.manifest import Fault
from hvbench.terminal import Progress, printable
from hvbench.training.cluster import Cluster, is_lost_contact
from hvbench.training.stopping import StopRequest
from hvbench.training.vigil import WAITING, Beat, Vigil

_BEAT_S, _CONNECT_S, _VERDICT_S = 1.0, 10.0, 3.0
# A rank whose exchange fails ends by itself in this time, and finishes a save that is under way.
_GRACE_S = 15.0
_PHASE_AFTER = {"other_s": "input", "input_s": "compute", "compute_s": WAITING, "wait_s": "the update"}


class Lifeline:
    """Constructing it is collective. With `outlives_others`, only a rank that is itself at fault or cut off ends."""

    def __init__(
        self, cluster: Cluster, recorder: Recorder, config: FaultConfig, stop: StopRequest, outlives_others: bool
    ) -> None:
        self._stop, self.is_stopping = stop, False
        """The user has asked some rank to stop. That news is for evaluations, in which no gradients travel."""
        self._cluster, self._recorder, self._outlives_others = cluster, recorder, outlives_others
        self.step, self.phase, self.longest_step_s = recorder.launch.start_step, "start-up", 0.0
        self._peers = _connect(cluster)
        if (unreached := cluster.size - 1 - len(self._peers)) and cluster.is_chief:
            recorder.announce(f"Warning: {unreached} of the ranks cannot reach rank 0's port, and are not watched.")
        hosts = [cluster.host_names[host] for host in cluster.host_of_rank]
        self._vigil = Vigil(config, hosts, dict.fromkeys([cluster.rank, *self._peers], self._beat()))
        self._has_verdict, self._is_done, self._lock = threading.Event(), threading.Event(), threading.RLock()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and is_lost_contact(error):
            self._has_verdict.wait(_VERDICT_S)
        elif error and not isinstance(error, UserError):  # That is raised on all ranks together.
            self._vigil.hear(self._cluster.rank, self._beat())
            cause = f"{type(error).__name__}: {error}"[:300]
            self._declare(self._vigil.fault(self._cluster.rank, "failed", "failed", cause))
        self._is_done.set()
        self._tell({"leaves": True})
        for peer in self._peers.values():
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_WR)

    def lapped(self, phase: str) -> None:
        self.phase = _PHASE_AFTER.get(phase, "recording")

    def _beat(self) -> Beat:
        is_working = self.phase != WAITING and not self._cluster.is_waiting
        return Beat(self.step, self.phase, Progress.updates, is_working, self.longest_step_s)

    def _tell(self, message: dict[str, Any]) -> None:
        with self._lock:
            for peer in self._peers.values():
                with contextlib.suppress(OSError):  # Its reader will see why.
                    peer.send(json.dumps(message).encode() + b"\n", socket.MSG_DONTWAIT)

    def _watch(self) -> None:
        with selectors.DefaultSelector() as selector:
            for rank, peer in self._peers.items():
                selector.register(peer, selectors.EVENT_READ, (rank, bytearray()))
            while not (self._is_done.is_set() or self._has_verdict.is_set()):
                self._vigil.hear(self._cluster.rank, beat := self._beat())
                self.is_stopping |= self._stop.is_set() and self._stop.by_user
                self._tell({"beat": dataclasses.asdict(beat), "stops": self.is_stopping})
                due_s = time.monotonic() + _BEAT_S
                while (left_s := due_s - time.monotonic()) > 0:
                    for key, _ in selector.select(left_s):
                        if not self._read(*key.data):
                            selector.unregister(key.fileobj)
                # Counted in beats, so that a job that was suspended as a whole goes on.
                sees_all = len(self._vigil.latest) == self._cluster.size and self._cluster.is_chief
                if fault := self._vigil.after(_BEAT_S, sees_all):
                    self._declare(fault)
        if not self._is_done.is_set():
            self._end_process()

    def _read(self, rank: int, pending: bytearray) -> bool:
        """Whether the connection is still open."""
        received = b""
        with contextlib.suppress(OSError):
            received = self._peers[rank].recv(1 << 16)
        *lines, pending[:] = (pending + received).split(b"\n")
        for message in map(json.loads, lines):
            if "beat" in message and rank in self._vigil.latest:
                self._vigil.hear(rank, Beat(**message["beat"]))
                self.is_stopping |= message["stops"]
            elif "fault" in message:
                self._declare(Fault(**message["fault"]))
            elif "leaves" in message:
                del self._vigil.latest[rank]
        if not received and rank in self._vigil.latest:
            cause = "by kill -9, a crash, or the kernel for lack of memory"
            self._declare(self._vigil.fault(rank, "killed", "was killed", cause))
        return bool(received)

    def _declare(self, fault: Fault) -> None:
        """Only the first counts; the others follow from it."""
        with self._lock:
            if self._has_verdict.is_set() or self._is_done.is_set():
                return
            self._tell({"fault": fault.model_dump()})
            self._recorder.record_fault(fault)
            self._has_verdict.set()

    def _end_process(self) -> None:
        """From this thread, because the main one may never return."""
        fault, rank = self._recorder.launch.fault, self._cluster.rank
        assert fault
        if fault.kind in ("hung", "stalled"):
            self._recorder.log(
                "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0]))
            )
        is_cut_off = fault.kind == "stalled" or (fault.kind == "silent" and fault.rank == 0)
        if self._outlives_others and fault.rank != rank and not is_cut_off:
            return
        if not self._is_done.wait(_GRACE_S if fault.kind in ("killed", "failed") else _BEAT_S):
            with contextlib.suppress(OSError):
                if rank == int(fault.rank == 0 and fault.kind != "hung"):
                    print(f"Error: {printable(fault.message)}", file=sys.stderr, flush=True)
            os._exit(1)


def _connect(cluster: Cluster) -> dict[int, socket.socket]:
    """By the rank at the other end. The port is open only meanwhile, and only to who has the token."""
    if cluster.size == 1:
        return {}
    with contextlib.ExitStack() as held:
        offer: Any = None
        if cluster.is_chief:
            everywhere = "" if len(cluster.host_names) > 1 else "127.0.0.1"
            server = held.enter_context(socket.create_server((everywhere, 0), backlog=cluster.size))
            addresses = {own.address for of_link in psutil.net_if_addrs().values() for own in of_link}
            offer = (addresses - {"127.0.0.1"}, server.getsockname()[1], secrets.token_hex(16))
        addresses, port, token = cluster.all_gather(offer)[0]
        peers = {} if cluster.is_chief else _call_chief(cluster, addresses, port, token)
        callers = cluster.count(bool(peers))
        if cluster.is_chief:
            server.settimeout(_CONNECT_S)
            with contextlib.suppress(OSError):
                while len(peers) < callers:
                    (peer := server.accept()[0]).settimeout(_CONNECT_S)
                    said, _, rank = peer.recv(len(token) + 11, socket.MSG_WAITALL).partition(b" ")
                    if secrets.compare_digest(said, token.encode()):
                        peers[int(rank)] = peer
    accepted = cluster.all_gather(list(peers))[0]
    for peer in peers.values():
        peer.settimeout(None)
    return peers if cluster.is_chief or cluster.rank in accepted else {}


def _call_chief(cluster: Cluster, addresses: set[str], port: int, token: str) -> dict[int, socket.socket]:
    """By an address that Horovod already talks to, so that both go over the same link."""
    in_use = [
        own.raddr.ip for own in psutil.Process().net_connections("tcp4") if own.raddr and own.raddr.ip in addresses
    ]
    address = "127.0.0.1" if cluster.host == 0 else [*in_use, cluster.host_names[0]][0]
    try:
        peer = socket.create_connection((address, port), _CONNECT_S)
        peer.sendall(f"{token} {cluster.rank:010d}".encode())
    except OSError:
        return {}
    return {0: peer}
