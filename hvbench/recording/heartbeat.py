"""Each rank's word to rank 0, once a second over the link. It tells who failed first, and ends a job that hangs."""

import contextlib
import dataclasses
import os
import selectors
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Protocol, Self

import psutil

from hvbench.config.credentials import without_secrets
from hvbench.config.run import FaultConfig
from hvbench.errors import UserError
from hvbench.host.activity import WATCHING_THREAD, WINDOW_S, ActivityMeter, thread_named, with_workers
from hvbench.monitors.link.channel import Message
from hvbench.probe.step_timer import WAITING, StepTimer
from hvbench.probe.thread_frames import stack_of_thread
from hvbench.recording.fault_detector import Beat, FaultDetector
from hvbench.recording.heartbeat_stand_in import StandIn
from hvbench.recording.rank_group import RankGroup
from hvbench.recording.recorder import Recorder
from hvbench.rundir.manifest import Fault
from hvbench.terminal import Progress, printable

_BEAT_S = 1.0
# How long a rank whose collective has failed waits to hear who caused that.
_VERDICT_S = 3.0
# A rank whose exchange fails ends by itself in this time, and finishes a save that is under way.
_GRACE_S = 15.0
# Reading every thread's counters takes milliseconds, which ordinary steps are spared.
_MEASURE_AFTER_S = 30.0
# A job that is idle for this long after a request to stop will not save, and its launcher may kill it.
_IDLE_AFTER_STOP_S = 10.0
_CAUSE_LETTERS = 300


class Stop(Protocol):
    """What the heartbeat needs of a rank's requests to stop."""

    by_user: bool

    def is_set(self) -> bool: ...

    def resume_launcher(self) -> None:
        """Lets the launcher kill this rank, because no checkpoint will come."""


class CollectiveError(Protocol):
    """What a framework's error says about the collective that failed."""

    @property
    def is_lost_contact(self) -> bool: ...

    @property
    def is_from_nccl(self) -> bool: ...

    @property
    def quoted_with_advice(self) -> str: ...


class Heartbeat:
    """While entered, a thread tells what `timer` shows, and ends the process when the job has a fault."""

    def __init__(
        self,
        group: RankGroup,
        recorder: Recorder,
        config: FaultConfig,
        stop: Stop,
        timer: StepTimer,
        *,
        collective_error: Callable[[BaseException], CollectiveError | None],
        outlives_others: bool,
    ) -> None:
        """Collective. With `outlives_others`, a fault ends only a rank that is itself at fault or cut off."""
        self._group = group
        self._recorder = recorder
        self._stop = stop
        self._timer = timer
        self._collective_error = collective_error
        self._outlives_others = outlives_others
        self.is_stopping = False
        """Whether the user has asked some rank to stop. That news is for evaluations, in which no gradients travel."""

        self._channels = recorder.link.connect_ranks()
        unreached = group.size - 1 - len(self._channels)
        if unreached and group.is_chief:
            recorder.announce(f"Warning: {unreached} of the ranks cannot reach rank 0's port, and are not watched.")
        host_of_rank = [group.host_names[host] for host in group.host_of_rank]
        watched_ranks = [group.rank, *self._channels]
        self._detector = FaultDetector(config, host_of_rank, dict.fromkeys(watched_ranks, self._beat()))

        self._meter: ActivityMeter | None = None
        self._stand_in: StandIn | None = None
        self._stopping_s = 0.0
        self._has_verdict = threading.Event()
        self._is_done = threading.Event()
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        if self._channels:
            self._stand_in = StandIn(list(self._channels.values()))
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
        for channel in self._channels.values():
            channel.stop_sending()

    def _find_who_failed(self, error: BaseException) -> None:
        """Declares this rank's failure, unless the error only follows from another rank's."""
        collective = self._collective_error(error)
        if collective is None:
            cause = without_secrets(f"{type(error).__name__}: {error}")[:_CAUSE_LETTERS]
        elif collective.is_lost_contact:
            self._has_verdict.wait(_VERDICT_S)
            return
        else:
            if collective.is_from_nccl:  # It also fails when a rank dies, and that is the better explanation.
                self._has_verdict.wait(_VERDICT_S / 2)
            cause = collective.quoted_with_advice
        self._detector.hear(self._group.rank, self._beat())
        self._declare(self._detector.fault(self._group.rank, kind="failed", what="failed", cause=cause))

    def _watch(self) -> None:
        with selectors.DefaultSelector() as selector:
            for rank, channel in self._channels.items():
                selector.register(channel.connection, selectors.EVENT_READ, rank)
            while not (self._is_done.is_set() or self._has_verdict.is_set()):
                self._send_beat()
                self._listen_until_next_beat(selector)
                self._count_one_beat()
        if not self._is_done.is_set():
            self._end_process()

    def _beat(self) -> Beat:
        timer = self._timer
        return Beat(
            step=timer.step,
            phase=timer.phase,
            moves=Progress.updates,
            is_working=timer.phase != WAITING and not self._group.is_waiting,
            longest_step_s=timer.longest_step_s,
        )

    def _is_active(self, beat: Beat) -> bool:
        """Whether this rank visibly works. That is measured only when the job has got nothing done for a while."""
        measure_after_s = min(_MEASURE_AFTER_S, self._detector.config.stall_s - 2 * WINDOW_S)
        if self._detector.without_progress_s < measure_after_s and not self.is_stopping:
            self._meter = None
            return False
        if self._meter is None:
            self._meter = ActivityMeter(lambda: with_workers(psutil.Process()), first_answer=False)
        # CUDA polls while it waits, so a rank on a GPU looks active even if the exchange is dead.
        may_be_polling = self._group.device.kind == "gpu" and not beat.is_working
        return self._meter.has_worked() and not may_be_polling

    def _send_beat(self) -> None:
        if self._stop.is_set() and self._stop.by_user:
            self.is_stopping = True
        beat = self._beat()
        beat = dataclasses.replace(beat, is_active=self._is_active(beat))
        self._detector.hear(self._group.rank, beat)
        self._tell({"beat": dataclasses.asdict(beat), "stops": self.is_stopping, "idle_s": self._detector.idle_s})
        if self._stand_in:
            self._stand_in.note_beat()

    def _tell(self, message: Message) -> None:
        with self._lock:
            for channel in self._channels.values():
                channel.offer(message)

    def _listen_until_next_beat(self, selector: selectors.BaseSelector) -> None:
        due_s = time.monotonic() + _BEAT_S
        while time.monotonic() < due_s:
            for key, _ in selector.select(due_s - time.monotonic()):
                rank = key.data
                messages = self._channels[rank].receive_ready()
                if messages is None:
                    selector.unregister(key.fileobj)
                    self._notice_closed_connection(rank)
                    continue
                for message in messages:
                    self._hear(rank, message)

    def _hear(self, rank: int, message: Message) -> None:
        detector = self._detector
        if "fault" in message:
            self._declare(Fault(**message["fault"]))
        elif rank not in detector.latest:  # It has left.
            return
        elif "beat" in message:
            detector.hear(rank, Beat(**message["beat"]))
            if message["stops"]:
                self.is_stopping = True
            if rank == 0:  # It hears all ranks.
                detector.idle_s = min(detector.idle_s, message["idle_s"])
        elif "works" in message:
            detector.hear(rank, dataclasses.replace(detector.latest[rank], is_active=True))
        elif "leaves" in message:
            del detector.latest[rank]

    def _notice_closed_connection(self, rank: int) -> None:
        """A rank that ends by itself says first that it leaves."""
        if rank in self._detector.latest:
            cause = "by kill -9, a crash, or the kernel for lack of memory"
            self._declare(self._detector.fault(rank, kind="killed", what="was killed", cause=cause))

    def _count_one_beat(self) -> None:
        """Time is counted in beats and not by a clock, so that a job that was suspended as a whole goes on."""
        detector = self._detector
        sees_all = self._group.is_chief and len(detector.latest) == self._group.size
        fault = detector.after(_BEAT_S, sees_all)
        if fault:
            self._declare(fault)
        if self.is_stopping:
            self._stopping_s += _BEAT_S
            idle_since_stop_s = min(self._stopping_s, detector.idle_s)
            if idle_since_stop_s > detector.patience_s(_IDLE_AFTER_STOP_S):
                self._stop.resume_launcher()

    def _declare(self, fault: Fault) -> None:
        """Tells the other ranks and the run directory of a fault. Only the first counts: the others follow from it."""
        with self._lock:
            if self._has_verdict.is_set() or self._is_done.is_set():
                return
            self._tell({"fault": fault.model_dump()})
            self._recorder.record_fault(fault)
            if fault.kind in ("hung", "stalled"):
                self._recorder.log(_stack_of_main_thread())
            self._recorder.link.send_now()
            self._has_verdict.set()
            self._stop.resume_launcher()

    def _end_process(self) -> None:
        """Ends this rank from the heartbeat's thread, because the main thread may never return."""
        fault = self._recorder.launch.fault
        assert fault
        is_cut_off = fault.kind == "stalled" or (fault.kind == "silent" and fault.rank == 0)
        if self._outlives_others and fault.rank != self._group.rank and not is_cut_off:
            return
        grace_s = _GRACE_S if fault.kind in ("killed", "failed") else _BEAT_S
        if self._is_done.wait(grace_s):
            return
        if self._group.rank == _rank_that_prints(fault):
            with contextlib.suppress(OSError):
                print(f"Error: {printable(fault.message)}", file=sys.stderr, flush=True)
        os._exit(1)


def _rank_that_prints(fault: Fault) -> int:
    """Rank 0 tells the user, unless it is at fault itself. A rank 0 that only hangs still has this thread."""
    if fault.rank == 0 and fault.kind != "hung":
        return 1
    return 0


def _stack_of_main_thread() -> str:
    stack = stack_of_thread(threading.main_thread().ident or 0)
    return "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in reversed(stack)).format())
