"""Recording Keras's `fit` in a single process."""

import atexit
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from hvbench.config.load import monitor_profile
from hvbench.errors import UserError
from hvbench.launcher import launched_as
from hvbench.recording.launch import RunDir, recorded_launch
from hvbench.recording.peers import Peers
from hvbench.recording.recorder import Recorder
from hvbench.recording.stopwatch import Stopwatch
from hvbench.rundir import tables
from hvbench.training.devices import device_in_use

Logs = dict[str, Any] | None

_NOTE = (
    "Keras computes and applies gradients in one call, and its training loss is the mean since the epoch began. "
    "Other callbacks, also those that save, count as your own code."
)


class KerasCallback(keras.callbacks.Callback):
    """`model.fit(..., callbacks=[hvbench.KerasCallback("runs/mine")])`. Each `fit` adds a launch to the same run.

    Keras does not tell a callback its `batch_size`; without it, examples a second are not reported.
    """

    def __init__(self, run_dir: RunDir = None, *, batch_size: int | None = None, period_s: float = 0.25) -> None:
        super().__init__()
        self._run_dir, self._batch_size, self._period_s = run_dir, batch_size, period_s
        self._open = contextlib.ExitStack()
        self._recorder: Recorder | None = None
        self._steps_done, self._has_run = 0, False

    @property
    def path(self) -> Path | None:
        """The run directory, once `fit` has begun."""
        return Path(self._run_dir) if self._has_run and self._run_dir else None

    def on_train_begin(self, logs: Logs = None) -> None:
        if launched_as()[1] > 1:
            raise UserError("KerasCallback is for a single process. Under Horovod, use hvbench.record.")
        self._close_unfinished()
        facts: dict[str, Any] = {"notes": [_NOTE], "start_step": self._steps_done}
        monitor = monitor_profile("job", self._period_s)
        launch = recorded_launch(Peers(device_in_use()), self._run_dir, monitor, continues=self._has_run, **facts)
        self._recorder = self._open.enter_context(launch)
        self._run_dir, self._has_run = self._recorder.run.path, True
        atexit.register(self._close_unfinished)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._ended_s = self._now_s()
        self._recording_s = 0.0

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._first_batch = batch
        self._watch = Stopwatch(self._now_s, self._ended_s)
        self._watch.lap("other_s")
        if keras.backend.backend() == "tensorflow" and self.model.train_function != self._timed_train_function:
            self._train_function = self.model.train_function
            self.model.train_function = self._timed_train_function

    def _timed_train_function(self, iterator: Any) -> Logs:
        """Keras fetches the batch inside this call, where no callback can tell waiting from computing."""
        self.model.train_function = self._train_function  # At once, because `fit` may raise without telling us.
        if not hasattr(iterator, "get_next_as_optional"):  # `train_on_batch` passes a generator.
            return self._train_function(iterator)
        self._watch.lap("other_s")
        fetch: Callable[[], Any] = iterator.get_next_as_optional

        def timed_fetch() -> Any:
            batch = fetch()
            if tf.executing_eagerly():  # With steps_per_execution, batches are fetched inside a graph.
                self._watch.lap("input_s")
            return batch

        iterator.get_next_as_optional = timed_fetch
        try:
            logs = self._train_function(iterator)
        finally:
            vars(iterator).pop("get_next_as_optional", None)
        if logs and "loss" in logs:
            float(logs["loss"])  # This waits for a GPU.
        self._ended_s = self._watch.lap("compute_s")
        return logs

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        started_s = self._now_s()
        if "compute_s" not in self._watch.row:  # A `fit` that does not go through the timed function.
            self._ended_s = self._watch.lap("compute_s")
        self._record_step(batch, logs)
        self._recording_s = self._now_s() - started_s

    def _record_step(self, batch: int, logs: Logs) -> None:
        assert self._recorder is not None
        last_batch = min(batch, (self.params["steps"] or batch + 1) - 1)
        span = max(1, last_batch - self._first_batch + 1)  # Several with steps_per_execution.
        self._steps_done += span
        times = self._watch.row | {"user_code_s": max(0.0, self._watch.row.get("other_s", 0.0) - self._recording_s)}
        row = {name: value if name == "time_s" else value / span for name, value in times.items()}
        examples = None if last_batch + 1 == self.params["steps"] else self._batch_size  # The last may be short.
        place = {"step": self._steps_done - 1, "span_steps": span, "rank": 0, "examples": examples}
        results = {
            "loss": tables.stored_loss(float(logs["loss"])) if logs and "loss" in logs else None,
            "learning_rate": float(self.model.optimizer.learning_rate),
            "exchanged_bytes": 0,
        }
        self._recorder.record(tables.STEPS, {**row, "wait_s": 0.0, **place, **results})
        if self._recorder.launch.parameters is None:
            self._recorder.launch.parameters = self.model.count_params()
            self._recorder.update_manifest()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._validation_started_s = self._now_s() if self._recorder else None

    def on_test_end(self, logs: Logs = None) -> None:
        if self._recorder and (started_s := self._validation_started_s):
            scores = logs or {}
            accuracy = next(
                (value for name, value in scores.items() if name.endswith("accuracy") and "top" not in name), None
            )
            values = {
                name: None if v is None else float(v)
                for name, v in (("loss", tables.stored_loss(scores.get("loss"))), ("accuracy", accuracy))
            }
            timing = {"time_s": started_s, "duration_s": self._now_s() - started_s, "step": self._steps_done}
            self._recorder.record(tables.EVALUATIONS, {**timing, "split": "validation", **values})

    def on_train_end(self, logs: Logs = None) -> None:
        atexit.unregister(self._close_unfinished)
        self._recorder = None
        self._open.close()

    def _now_s(self) -> float:
        assert self._recorder is not None
        return self._recorder.clock.now_s()

    def _close_unfinished(self) -> None:
        """Keras tells no callback when `fit` raises."""
        if self._recorder:
            self._recorder.launch.status, self._recorder.launch.message = "failed", "fit did not finish."
            self.on_train_end()
