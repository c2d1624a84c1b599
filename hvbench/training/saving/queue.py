"""Checkpoints are written one at a time on rank 0, while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.saving.exchange_memory import gather_memory
from hvbench.training.state import Snapshot, TrainingState


class _Written(NamedTuple):
    prefix: Path
    writing_s: float


class SaveQueue:
    """A save is recorded once it is whole. Its `duration_s` is how long training stood still for it."""

    def __init__(self, group: HorovodRanks, recorder: Recorder, state: TrainingState) -> None:
        self._group = group
        self._recorder = recorder
        self._state = state
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[_Written] | None = None
        self._row: dict[str, float] = {}
        """The columns of the save in `_writing` that are known before it is whole."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Even a run that fails keeps the checkpoint that was under way."""
        self._writer.shutdown()
        self._record_if_written()

    def save(self, write: Callable[[Snapshot], Path], wait: bool, only_if: Callable[[], bool] | None = None) -> None:
        """Has rank 0 `write` the state. Collective. It waits for the save before, and raises that one's failure."""
        now_s = self._recorder.clock.now_s
        started_s = now_s()
        if only_if and not self._group.from_chief(only_if):
            return
        of_the_exchange = gather_memory(self._group, self._state.exchange_memory)

        def timed_write(snapshot: Snapshot) -> _Written:
            writing_from_s = now_s()
            prefix = write(snapshot)
            return _Written(prefix, now_s() - writing_from_s)

        def start_on_chief() -> None:
            if not self._group.is_chief:
                return
            self._wait_and_record()
            self._writing = self._writer.submit(timed_write, self._state.snapshot(of_the_exchange))
            if wait:
                self._writing.result()

        self._group.run_on_all_ranks(start_on_chief)
        if self._group.is_chief:
            self._row = {"time_s": started_s, "step": self._state.counters.step, "duration_s": now_s() - started_s}
            self._record_if_written()

    def has_failed(self) -> bool:
        """Whether the save in the background has failed. It never waits, and records a save that has ended well."""
        self._record_if_written()
        return self._writing is not None and self._writing.done() and self._writing.exception() is not None

    def _record_if_written(self) -> None:
        if self._writing and self._writing.done() and not self._writing.exception():
            self._wait_and_record()

    def _wait_and_record(self) -> None:
        if self._writing is None:
            return
        written = self._writing.result()
        self._writing = None
        self._recorder.record(tables.SAVES, {**self._row, "writing_s": written.writing_s, "name": written.prefix.name})
        self._recorder.log(f"Saved {written.prefix}")
