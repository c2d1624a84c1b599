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
from hvbench.host.activity import WATCHING_THREAD, WINDOW_S, ActivityMeter, thread_named, with_workers
from hvbench.recording.fault_detector import Beat, FaultDetector
from hvbench.recording.heartbeat_stand_in import StandIn
from hvbench.recording.recorder import Recorder
from hvbench.recording.step_timer import WAITING, StepTimer
from hvbench.rundir.credentials import without_secrets
from hvbench.rundir.manifest import Fault
from hvbench.terminal import Progress, printable
from hvbench.training.exchange.horovod_errors import horovod_error
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.stopping import StopRequest

_BEAT_S, _CONNECT_S, _VERDICT_S = 1.0, 10.0, 3.0
# A rank whose exchange fails ends by itself in this time, and finishes a save that is under way.
_GRACE_S = 15.0
# Reading every thread's counters takes milliseconds, which ordinary steps are spared.
_MEASURE_AFTER_S = 30.0
# A job that is idle for this long after a request to stop will not save, and its launcher may kill it.
_IDLE_AFTER_STOP_S = 10.0
_LOOPBACK = "127.0.0.1"


class Heartbeat:
    """Constructing it is collective. With `outlives_others`, only a rank that is itself at fault or cut off ends."""

    def __init__(
        self,
        cluster: HorovodRanks,
        recorder: Recorder,
        config: FaultConfig,
        stop: StopRequest,
        timer: StepTimer,
        outlives_others: bool,
    ) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._stop = stop
        self._outlives_others = outlives_others
        self.is_stopping = False
        """The user has asked some rank to stop. That news is for evaluations, in which no gradients travel."""
        self._timer = timer
        self._peers = _connect(cluster)
        unreached = cluster.size - 1 - len(self._peers)
        if unreached and cluster.is_chief:
            recorder.announce(f"Warning: {unreached} of the ranks cannot reach rank 0's port, and are not watched.")
        hosts = [cluster.host_names[host] for host in cluster.host_of_rank]
        self._vigil = FaultDetector(config, hosts, dict.fromkeys([cluster.rank, *self._peers], self._beat()))
        self._meter: ActivityMeter | None = None
        self._stand_in: StandIn | None = None
        self._has_verdict = threading.Event()
        self._is_done = threading.Event()
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        if self._peers:
            self._stand_in = StandIn(list(self._peers.values()))
        with thread_named(WATCHING_THREAD):
            self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and not isinstance(error, UserError):  # That is raised on all ranks together.
            self._find_who_failed(error)
        self._is_done.set()
        if self._stand_in:
            self._stand_in.stop()
        self._tell({"leaves": True})
        for peer in self._peers.values():
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_WR)

    def _find_who_failed(self, error: BaseException) -> None:
        """Declares this rank's failure, unless the error only follows from another rank's."""
        collective = horovod_error(error)
        if collective is None:
            cause = without_secrets(f"{type(error).__name__}: {error}")[:300]
        elif collective.is_lost_contact:
            self._has_verdict.wait(_VERDICT_S)
            return
        else:
            if collective.is_from_nccl:  # It also fails when a rank dies, and that is the better explanation.
                self._has_verdict.wait(_VERDICT_S / 2)
            cause = collective.quoted_with_advice
        self._vigil.hear(self._cluster.rank, self._beat())
        self._declare(self._vigil.fault(self._cluster.rank, "failed", "failed", cause))

    def _beat(self) -> Beat:
        is_working = self._timer.phase != WAITING and not self._cluster.is_waiting
        return Beat(self._timer.step, self._timer.phase, Progress.updates, is_working, self._timer.longest_step_s)

    def _is_active(self, beat: Beat) -> bool:
        """Whether this rank visibly works. That is measured only when the job has got nothing done for a while."""
        measure_after_s = min(_MEASURE_AFTER_S, self._vigil.config.stall_s - 2 * WINDOW_S)
        if self._vigil.without_progress_s < measure_after_s and not self.is_stopping:
            self._meter = None
            return False
        if self._meter is None:
            self._meter = ActivityMeter(lambda: with_workers(psutil.Process()), first_answer=False)
        # CUDA polls while it waits, so a rank on a GPU looks active even if the exchange is dead.
        may_be_polling = self._cluster.device.kind == "gpu" and not beat.is_working
        return self._meter.has_worked() and not may_be_polling

    def _send_beat(self) -> None:
        if self._stop.is_set() and self._stop.by_user:
            self.is_stopping = True
        beat = self._beat()
        beat = dataclasses.replace(beat, is_active=self._is_active(beat))
        self._vigil.hear(self._cluster.rank, beat)
        self._tell({"beat": dataclasses.asdict(beat), "stops": self.is_stopping, "idle_s": self._vigil.idle_s})
        if self._stand_in:
            self._stand_in.note_beat()

    def _tell(self, message: dict[str, Any]) -> None:
        with self._lock:
            for peer in self._peers.values():
                with contextlib.suppress(OSError):  # Its reader will see why.
                    peer.send(json.dumps(message).encode() + b"\n", socket.MSG_DONTWAIT)

    def _watch(self) -> None:
        stopping_s = 0.0
        with selectors.DefaultSelector() as selector:
            for rank, peer in self._peers.items():
                selector.register(peer, selectors.EVENT_READ, (rank, bytearray()))
            while not (self._is_done.is_set() or self._has_verdict.is_set()):
                self._send_beat()
                due_s = time.monotonic() + _BEAT_S
                while (left_s := due_s - time.monotonic()) > 0:
                    for key, _ in selector.select(left_s):
                        if not self._read(*key.data):
                            selector.unregister(key.fileobj)
                # Counted in beats, so that a job that was suspended as a whole goes on.
                sees_all = len(self._vigil.latest) == self._cluster.size and self._cluster.is_chief
                if fault := self._vigil.after(_BEAT_S, sees_all):
                    self._declare(fault)
                if self.is_stopping:
                    stopping_s += _BEAT_S
                    if min(stopping_s, self._vigil.idle_s) > self._vigil.patience_s(_IDLE_AFTER_STOP_S):
                        self._stop.resume_launcher()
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
                if rank == 0:  # It hears all ranks.
                    self._vigil.idle_s = min(self._vigil.idle_s, message["idle_s"])
            elif "works" in message and rank in self._vigil.latest:
                self._vigil.hear(rank, dataclasses.replace(self._vigil.latest[rank], is_active=True))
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
            self._stop.resume_launcher()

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


@dataclasses.dataclass(frozen=True)
class _Invitation:
    addresses: set[str]
    """Rank 0's, or none if it listens on loopback."""
    port: int
    token: str


def _connect(cluster: HorovodRanks) -> dict[int, socket.socket]:
    """By the rank at the other end. The port is open only meanwhile, and only to who has the token."""
    if cluster.size == 1:
        return {}
    if cluster.is_chief:
        peers = _invite_ranks(cluster)
    else:
        invitation: Any = cluster.all_gather(None)[0]
        peers = _call_chief(cluster, invitation)
        cluster.count(bool(peers))
    accepted = cluster.all_gather(list(peers))[0]
    for peer in peers.values():
        peer.settimeout(None)
    return peers if cluster.is_chief or cluster.rank in accepted else {}


def _invite_ranks(cluster: HorovodRanks) -> dict[int, socket.socket]:
    # One host may go by several names in -H.
    is_one_host = len(cluster.host_names) == 1 or os.environ.get("HOROVOD_GLOO_IFACE") == "lo"
    addresses = set()
    if not is_one_host:
        addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries} - {_LOOPBACK}
    token = secrets.token_hex(16)
    peers: dict[int, socket.socket] = {}
    with socket.create_server((_LOOPBACK if is_one_host else "", 0), backlog=cluster.size) as server:
        cluster.all_gather(_Invitation(addresses, server.getsockname()[1], token))
        callers = cluster.count(False)
        server.settimeout(_CONNECT_S)
        with contextlib.suppress(OSError):
            while len(peers) < callers:
                peer, _ = server.accept()
                peer.settimeout(_CONNECT_S)
                said, _, rank = peer.recv(len(token) + 11, socket.MSG_WAITALL).partition(b" ")
                if secrets.compare_digest(said, token.encode()):
                    peers[int(rank)] = peer
    return peers


def _call_chief(cluster: HorovodRanks, invitation: _Invitation) -> dict[int, socket.socket]:
    """By an address that Horovod already talks to, so that both go over the same link."""
    address = _LOOPBACK
    if cluster.host != 0 and invitation.addresses:
        in_use = [connection.raddr.ip for connection in psutil.Process().net_connections("tcp4") if connection.raddr]
        address = next((ip for ip in in_use if ip in invitation.addresses), cluster.host_names[0])
    try:
        peer = socket.create_connection((address, invitation.port), _CONNECT_S)
        peer.sendall(f"{invitation.token} {cluster.rank:010d}".encode())
    except OSError:
        return {}
    return {0: peer}
