"""Checkpoints are written one at a time on rank 0, while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.state import Snapshot, TrainingState


class SaveQueue:
    """A save is recorded once it is whole. Its `duration_s` is how long training stood still for it."""

    def __init__(self, group: HorovodRanks, recorder: Recorder, state: TrainingState) -> None:
        self._group, self._recorder, self._state = group, recorder, state
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[tuple[Path, float]] | None = None
        self._row: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Even a run that fails keeps the checkpoint that was under way."""
        self._writer.shutdown()
        self.has_failed()

    def save(self, write: Callable[[Snapshot], Path], wait: bool, only_if: Callable[[], bool] = lambda: True) -> None:
        """Collective. It first waits for the save before, and raises that one's failure."""
        now_s = self._recorder.clock.now_s

        def timed(snapshot: Snapshot) -> tuple[Path, float]:
            started_s = now_s()
            return write(snapshot), now_s() - started_s

        def on_chief() -> dict[str, Any] | None:
            if not only_if():
                return None
            row = {"time_s": now_s(), "step": self._state.counters.step}
            self._finish()
            self._writing = self._writer.submit(timed, self._state.snapshot())
            if wait:
                self._writing.result()
            return row

        if row := self._group.run_on_all_ranks(on_chief if self._group.is_chief else lambda: None):
            self._row = row | {"duration_s": now_s() - row["time_s"]}
            self.has_failed()

    def has_failed(self) -> bool:
        """Never waits. Records a save that has ended well."""
        if not (self._writing and self._writing.done()):
            return False
        if self._writing.exception():
            return True
        self._finish()
        return False

    def _finish(self) -> None:
        if self._writing is None:
            return
        prefix, writing_s = self._writing.result()
        self._writing = None
        self._recorder.record(tables.SAVES, self._row | {"writing_s": writing_s, "name": prefix.name})
        self._recorder.log(f"Saved {prefix}")
