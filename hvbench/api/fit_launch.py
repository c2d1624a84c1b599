"""The launch that records one `fit`, kept by a thread of its own on each rank.

Keras does not promise that the ranks reach a callback together: one may lack it, stop early or raise. A rank that
talked to the others from a callback could then wait for ever for one that waits for its gradients. So only this
thread talks, and the training thread never waits for a rank that needs it to go on.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from hvbench.api.fit_progress import FitFollower, FitProgress, State
from hvbench.api.ranks import join_ranks
from hvbench.config.run import MonitorConfig
from hvbench.errors import UserError
from hvbench.probe.thread_frames import stack_of_thread
from hvbench.recording.launch import RunDir, recorded_launch
from hvbench.recording.rank_group import RankGroup
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.devices import device_in_use

Write = Callable[[Recorder], None]

_ROUND_S = 1.0
_USUAL_ARRIVAL_S = 3.0
_ANSWER_S = 10.0
_GIVING_UP_S = 30.0


@dataclass(frozen=True)
class LaunchRequest:
    run_dir: RunDir
    monitor: MonitorConfig
    continues: bool
    start_step: int
    notes: list[str]


class _FitCall:
    """The call of `fit` that this thread is in. Keras tells no callback when it raises, but the stack shows it."""

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()
        fits = [code for code in self._stack() if code.co_name == "fit"]
        self._code = fits[0] if fits else None
        self._misses = 0

    def has_returned(self) -> bool:
        """Any thread may ask. A stack that changes while it is read can look cut short, so one miss does not count."""
        if self._code is None or self._code in self._stack():
            self._misses = 0
        else:
            self._misses += 1
        return self._misses > 1

    def _stack(self) -> list[CodeType]:
        return [frame.f_code for frame in stack_of_thread(self._thread_id)]


class FitLaunch:
    """The launch that records one call of `fit`. Make it and call its methods from inside that call."""

    def __init__(self, request: LaunchRequest) -> None:
        self.batches = 0
        """How many this rank has trained on, with the one that it is in."""
        self.path: Path | None = None
        self.start_step = request.start_step
        self._request = request
        self._rank = 0
        self._fit_call = _FitCall()
        self._device = device_in_use()
        self._started_s = time.time()
        self._state: State = "training"
        self._error: Exception | None = None
        self._all_ranks_came = threading.Event()
        self._opened_or_refused = threading.Event()
        self._fit_ended = threading.Event()
        self._lock = threading.Lock()
        self._recorder: Recorder | None = None
        self._waiting_writes: list[Write] = []
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="hvbench", daemon=True)

    def open(self) -> None:
        """Returns when the launch is open, or soon without it: a missing rank may only be late."""
        self._thread.start()
        if self._all_ranks_came.wait(_USUAL_ARRIVAL_S):
            self.require_open()

    def require_open(self) -> None:
        """Call it when every rank is known to be in `fit`, as after an exchange. Raises what ended the recording."""
        if not self._all_ranks_came.wait(_ANSWER_S):
            raise UserError(
                "Some ranks train without hvbench.KerasCallback. Give it to `fit` on every rank, not on rank 0 alone: "
                "each rank times its own steps, and they write one run together."
            )
        self._opened_or_refused.wait()
        if self._error:
            raise self._error

    def record(self, table: tables.Table, row: tables.Row) -> None:
        """`row` has its time from `time.monotonic` and counts steps from the start of this `fit`."""

        def write(recorder: Recorder) -> None:
            placed: dict[str, Any] = dict(row)
            placed["time_s"] += recorder.clock.anchor_s
            placed["step"] += recorder.launch.start_step
            if table is tables.STEPS or self._rank == 0:
                recorder.record(table, placed)

        self._when_open(write)

    def describe_model(self, parameters: int, is_compressed: bool) -> None:
        def write(recorder: Recorder) -> None:
            recorder.launch.parameters = parameters
            if is_compressed:
                recorder.launch.is_compressed = True
            recorder.update_manifest()

        self._when_open(write)

    def sample_now(self) -> None:
        self._when_open(Recorder.sample_now)

    def _when_open(self, write: Write) -> None:
        """Calls `write` now, or once the launch is open. After the launch has ended it does nothing."""
        with self._lock:
            if self._recorder:
                write(self._recorder)
            elif not self._is_closed:
                self._waiting_writes.append(write)

    def finish(self) -> None:
        """Waits until the other ranks have finished too, or are seen to go on without this one."""
        self._end_as("finished")
        self.require_open()
        self._thread.join()
        if self._error:
            raise self._error

    def abandon(self) -> None:
        """Ends the launch on all ranks as failed."""
        self._end_as("failed")
        if self._all_ranks_came.is_set():
            self._thread.join(_GIVING_UP_S)

    def _end_as(self, state: State) -> None:
        self._state = state
        self._fit_ended.set()

    def _run(self) -> None:
        try:
            group = join_ranks(self._device)
            self._all_ranks_came.set()
            self._record(group)
        except Exception as error:
            self._error = error
        finally:
            self._all_ranks_came.set()
            self._opened_or_refused.set()

    def _record(self, group: RankGroup) -> None:
        request = self._request
        self._rank = group.rank
        self.start_step = max(group.all_gather(request.start_step))  # They may differ after a `fit` that failed.
        facts: dict[str, Any] = {"notes": request.notes, "started_s": self._started_s, "start_step": self.start_step}
        with recorded_launch(group, request.run_dir, request.monitor, continues=request.continues, **facts) as recorder:
            self.path = recorder.run.path
            follower = FitFollower(group.rank, group.size, recorder.link.connect_ranks())
            try:
                self._start_writing(recorder)
                problem = self._follow_ranks(follower)
            finally:
                self._stop_writing()
            if problem:
                recorder.launch.status = "failed"
                recorder.launch.message = problem

    def _start_writing(self, recorder: Recorder) -> None:
        with self._lock:
            self._recorder = recorder
            for write in self._waiting_writes:
                write(recorder)
            self._waiting_writes.clear()
        self._opened_or_refused.set()

    def _stop_writing(self) -> None:
        with self._lock:
            self._recorder = None
            self._is_closed = True

    def _follow_ranks(self, follower: FitFollower) -> str | None:
        """Waits until `fit` is over on all ranks, and gives what went wrong."""
        while True:
            self._fit_ended.wait(_ROUND_S)
            if self._state == "training" and self._fit_call.has_returned():
                self._end_as("failed")
            verdict = follower.take_round(FitProgress(self._state, self.batches))
            if verdict.is_over:
                return verdict.problem
