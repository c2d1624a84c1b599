"""Recording Keras's `fit`, in one process or on every rank of a Horovod job."""

import atexit
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import keras

from hvbench.api.fit_launch import FitLaunch, LaunchRequest
from hvbench.api.keras_phases import KerasHooks, Logs, distributed_optimizer, forget_traced_step
from hvbench.api.ranks import count_ranks, this_rank
from hvbench.api.tensorflow_phases import TensorFlowPhases
from hvbench.config.load import monitor_profile
from hvbench.probe.step_timer import StepTimer
from hvbench.recording.launch import RunDir
from hvbench.rundir import tables

_PUBLIC_NAME = "hvbench.KerasCallback"
_NOTE_FOR_ONE_PROCESS = (
    "Keras computes and applies gradients in one call, and its training loss is the mean since the epoch began. "
    "Other callbacks, also those that save, count as your own code."
)
_NOTE_FOR_RANKS = (
    "Keras's training loss is the mean since the epoch began. Other callbacks, also those that save, count as your "
    "own code. While it is recorded, the exchange begins after the last gradient; otherwise Horovod may hide part of "
    "it behind the backward pass."
)


@dataclass
class _Batches:
    """The batches of one step. There are several with `backward_passes_per_step` or `steps_per_execution`."""

    count: int = 0
    may_be_short: bool = False
    """One of them is an epoch's last, which may have fewer examples."""


class KerasCallback(keras.callbacks.Callback):
    """`model.fit(..., callbacks=[hvbench.KerasCallback("runs/mine")])`. Each `fit` adds a launch to the same run.

    Under Horovod, give it to every rank. Keras does not tell a callback its `batch_size`, which is one rank's;
    without it, examples a second are not reported.
    """

    _recording_on_ranks: ClassVar["KerasCallback | None"] = None
    """Horovod would confuse the messages of two launches, so a new one ends what a failed `fit` left open."""

    def __init__(self, run_dir: RunDir = None, *, batch_size: int | None = None, period_s: float = 0.25) -> None:
        super().__init__()
        self._run_dir = run_dir
        self._batch_size = batch_size
        self._period_s = period_s
        self._launch: FitLaunch | None = None
        self._earlier_path: Path | None = None
        self._earlier_steps = 0

    @property
    def path(self) -> Path | None:
        """The run directory, on rank 0's host, once `fit` has begun."""
        if self._launch and self._launch.path:
            return self._launch.path
        return self._earlier_path

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        # Not in `on_train_begin`, where it would undo what other callbacks have wrapped around the step.
        forget_traced_step(model, count_ranks(_PUBLIC_NAME))

    def on_train_begin(self, logs: Logs = None) -> None:
        self._close_unfinished()
        self._ranks = count_ranks(_PUBLIC_NAME)
        optimizer = None
        if self._ranks > 1:
            optimizer = distributed_optimizer(self.model, self._ranks)
            if KerasCallback._recording_on_ranks:
                KerasCallback._recording_on_ranks._close_unfinished()
            KerasCallback._recording_on_ranks = self

        request = LaunchRequest(
            run_dir=self._earlier_path or self._run_dir,
            monitor=monitor_profile("job", self._period_s),
            continues=self._earlier_path is not None,
            start_step=self._earlier_steps,
            notes=[_NOTE_FOR_RANKS if self._ranks > 1 else _NOTE_FOR_ONE_PROCESS],
        )
        launch = FitLaunch(request)
        self._timer = StepTimer(
            now_s=time.monotonic,
            write_row=functools.partial(launch.record, tables.STEPS),
            sample_hosts=launch.sample_now,
            rank=this_rank(),
            ranks=self._ranks,
        )
        self._phases = TensorFlowPhases(self._timer, self._ranks)
        self._hooks = KerasHooks(self.model, optimizer, self._phases)
        self._batches_done = 0
        self._launch = launch
        atexit.register(self._close_unfinished)
        try:
            self._launch.open()
        except BaseException:
            self._close_unfinished()
            raise

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._timer.skip_pause()
        self._recording_s = 0.0  # What recording the last step took. The rest between steps is the user's code.

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        assert self._launch is not None
        self._launch.batches = self._batches_done + 1
        self._first_batch = batch
        if not self._timer.is_in_step:
            self._phases.begin_step()
            self._batches = _Batches()
        self._phases.is_work_booked = False
        self._timer.lap("other_s")
        self._hooks.time_next_batch()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        assert self._launch is not None
        started_s = time.monotonic()
        if not self._phases.is_work_booked:  # A `fit` that does not go through the timed function.
            self._phases.book_work()
        self._count_batches(batch)
        steps = self._batches.count
        if self._ranks > 1:  # A step lasts until its exchange. A `train_step` may also exchange twice for one batch.
            steps = min(steps, self._phases.exchanged.count)
        if steps:
            self._launch.require_open()
            self._record_step(steps, logs or {})
            self._recording_s = time.monotonic() - started_s

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        assert self._launch is not None
        self._launch.batches = self._batches_done  # The batch that was begun last may have found no data.

    def _count_batches(self, last_batch: int) -> None:
        """Counts the batches since `on_train_batch_begin`. Keras may report a last one beyond the epoch's end."""
        assert self._launch is not None
        batches_in_epoch = self.params["steps"]
        if batches_in_epoch and last_batch + 1 >= batches_in_epoch:
            last_batch = batches_in_epoch - 1
            self._batches.may_be_short = True
        count = max(1, last_batch - self._first_batch + 1)
        self._batches.count += count
        self._batches_done += count
        self._launch.batches = self._batches_done

    def _record_step(self, span_steps: int, logs: dict[str, Any]) -> None:
        """Writes one row for the `span_steps` steps that Keras has just taken in one call."""
        assert self._launch is not None
        examples = None
        if self._batch_size and not self._batches.may_be_short:
            examples = self._batch_size * self._batches.count / span_steps
        self._phases.end_step(
            span_steps=span_steps,
            user_code_s=max(0.0, self._timer.seconds_in("other_s") - self._recording_s) / span_steps,
            loss=_loss_in(logs),
            learning_rate=_learning_rate_of(self.model.optimizer),
            examples=examples,
        )
        if self._timer.steps_done == span_steps:  # Keras may build the model only in its first step.
            self._launch.describe_model(self.model.count_params(), self._phases.is_compressed)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._validation_started_s = time.monotonic()
        if self._launch:
            self._launch.sample_now()

    def on_test_end(self, logs: Logs = None) -> None:
        if not self._launch:
            return
        row: tables.Row = {
            "time_s": self._validation_started_s,
            "duration_s": time.monotonic() - self._validation_started_s,
            "step": self._timer.steps_done,
            "split": "validation",
            "loss": _loss_in(logs or {}),
            "accuracy": _accuracy_in(logs or {}),
        }
        self._launch.record(tables.EVALUATIONS, row)
        self._launch.sample_now()

    def on_train_end(self, logs: Logs = None) -> None:
        forget_traced_step(self.model, self._ranks)
        self._close(FitLaunch.finish)

    def _close_unfinished(self) -> None:
        """Ends the launch of a `fit` that has raised, which Keras tells no callback."""
        self._close(FitLaunch.abandon)

    def _close(self, end: Callable[[FitLaunch], None]) -> None:
        launch = self._launch
        if launch is None:
            return
        try:
            end(launch)
        finally:
            self._launch = None
            self._earlier_path = launch.path or self._earlier_path
            self._earlier_steps = launch.start_step + self._timer.steps_done
            self._hooks.remove()
            atexit.unregister(self._close_unfinished)
            if KerasCallback._recording_on_ranks is self:
                KerasCallback._recording_on_ranks = None

    # tf_keras asks each callback these three questions, and Keras 3's base class has no answers.
    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False


def _loss_in(logs: dict[str, Any]) -> float | None:
    if logs.get("loss") is None:
        return None
    return tables.stored_loss(float(logs["loss"]))


def _accuracy_in(logs: dict[str, Any]) -> float | None:
    for name, value in logs.items():
        if name.endswith("accuracy") and "top" not in name:
            return float(value)
    return None


def _learning_rate_of(optimizer: Any) -> float:
    rate = optimizer.learning_rate
    if callable(rate):  # The legacy optimizers of tf_keras give their schedule.
        rate = rate(optimizer.iterations)
    return float(rate)
