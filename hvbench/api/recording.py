"""Recording a training loop that the user wrote."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

import tensorflow as tf

from hvbench.api.ranks import count_ranks, join_ranks
from hvbench.api.tensorflow_phases import TensorFlowPhases
from hvbench.config.load import monitor_profile
from hvbench.errors import UserError
from hvbench.recording.launch import RunDir, recorded_launch
from hvbench.recording.rank_group import RankGroup
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.devices import device_in_use

Batch = TypeVar("Batch")

_NO_USER_CODE = {"user_code_s": 0.0, "user_code_cpu_s": 0.0}


@contextlib.contextmanager
def record(run_dir: RunDir = None, *, period_s: float = 0.25) -> Iterator["Recording"]:
    """Record a run and sample every host until the block ends. Enter it on every rank, after `hvd.init()`."""
    count_ranks("hvbench.record")  # Refuses a job whose ranks cannot record together.
    group = join_ranks(device_in_use())
    with recorded_launch(group, run_dir, monitor_profile("job", period_s)) as recorder:
        recording = Recording(group, recorder)
        yield recording
        recording._end_step()


class Recording:
    """What `hvbench.record` gives. Every rank must take the same number of steps."""

    def __init__(self, group: RankGroup, recorder: Recorder) -> None:
        self._group = group
        self._recorder = recorder
        self._timer = recorder.step_timer()
        self._phases = TensorFlowPhases(self._timer, group.size)
        self._figures: dict[str, float | None] | None = None
        """The current step's columns that are not timed. None unless a step has its batch."""
        self._scores: dict[str, float | None] | None = None
        """The scores of the `evaluating` block that is open, if one is."""

    @property
    def path(self) -> Path:
        """The run directory, on rank 0's host."""
        return self._recorder.run.path

    def steps(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Loop over this in place of `batches`: each turn is a step. Call it again for each epoch."""
        self._end_step()  # One that a `break` left open.
        source = iter(batches)
        self._timer.skip_pause()
        user_code = _NO_USER_CODE
        while True:
            self._phases.begin_step()
            self._timer.lap("other_s")
            try:
                batch = next(source)
            except StopIteration:
                return
            self._timer.lap("input_s")
            self._figures = {"examples": _leading_length(batch), **user_code}
            try:
                yield batch
            except GeneratorExit:
                # After a `break`. An exception gets here too, and must not record a step that never ended.
                if self._phases.exchanged.count:
                    self._end_step()
                self._figures = None
                raise
            # It delays the next exchange, so it counts as the start of the next step.
            user_code = self._user_code_of_this_turn()
            self._end_step()

    def allreduce(self, gradients: Sequence[Any], **options: Any) -> list[Any]:
        """`hvd.grouped_allreduce`, timed; also inside `tf.function`. None stays None, and sparse becomes dense."""
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]
        if not dense:
            return list(gradients)

        def exchange() -> list[tf.Tensor]:
            if self._group.size == 1:
                return dense
            import horovod.tensorflow as hvd

            return hvd.grouped_allreduce(dense, **options)

        reduced = iter(self._phases.time_exchange(dense, exchange, options.get("compression")))
        if self._phases.is_compressed:
            self._recorder.launch.is_compressed = True
        return [None if gradient is None else next(reduced) for gradient in gradients]

    def log(
        self,
        *,
        loss: SupportsFloat | None = None,
        learning_rate: SupportsFloat | None = None,
        examples: SupportsFloat | None = None,
        target_tokens: SupportsFloat | None = None,
    ) -> None:
        """This rank's figures for the current step. Call it after the update: what follows is timed as your own code.

        `examples` is the batch's first dimension unless given.
        """
        if self._figures is None or not tf.executing_eagerly():
            raise UserError(
                "Call log inside the loop over steps(), outside tf.function and before evaluating or saving."
            )
        given = {"loss": loss, "learning_rate": learning_rate, "examples": examples, "target_tokens": target_tokens}
        self._figures |= {name: float(value) for name, value in given.items() if value is not None}
        self._figures["loss"] = tables.stored_loss(self._figures.get("loss"))
        # An exchange that we do not see may still be to come, and waiting for it is not the user's code.
        if self._timer.sees_exchange:
            self._phases.book_work()

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Ends the current step, and keeps the block's time out of the steps. Give its result to `log_validation`."""
        scores: dict[str, float | None] = {}
        self._scores = scores
        with self._off_the_clock(tables.EVALUATIONS, lambda: {"split": "validation", **scores}):
            yield
        self._scores = None

    def log_validation(self, loss: SupportsFloat, accuracy: SupportsFloat | None = None) -> None:
        """Rank 0's values count. `accuracy` is from 0 to 1."""
        if accuracy is not None and not 0 <= float(accuracy) <= 1:
            raise UserError(f"accuracy is from 0 to 1, not {float(accuracy):g}. Divide a percentage by 100.")
        if self._scores is None:  # Outside `evaluating`, it is an evaluation that took no time.
            with self.evaluating():
                self.log_validation(loss, accuracy)
            return
        self._scores["loss"] = tables.stored_loss(float(loss))
        self._scores["accuracy"] = None if accuracy is None else float(accuracy)

    def saving(self) -> contextlib.AbstractContextManager[None]:
        """Ends the current step, and keeps the time of writing a checkpoint out of the steps."""
        return self._off_the_clock(tables.SAVES, dict)

    @contextlib.contextmanager
    def _off_the_clock(self, table: tables.Table, details: Callable[[], tables.Row]) -> Iterator[None]:
        self._end_step()
        self._recorder.sample_now()
        started_s = self._recorder.clock.now_s()
        yield
        self._timer.skip_pause()
        ended_s = self._timer.lapped_s
        self._recorder.sample_now()
        if self._group.is_chief:
            timing = {"time_s": started_s, "duration_s": ended_s - started_s, "step": self._timer.steps_done}
            self._recorder.record(table, {**timing, **details()})

    def _user_code_of_this_turn(self) -> dict[str, float]:
        """The columns for the time since this turn of the loop last logged, evaluated or saved."""
        if not self._phases.is_work_booked:
            return _NO_USER_CODE
        return {
            "user_code_s": self._recorder.clock.now_s() - self._timer.lapped_s,
            "user_code_cpu_s": time.process_time() - self._timer.lapped_cpu_s,
        }

    def _end_step(self) -> None:
        if self._figures is None:
            return
        self._phases.end_step(**self._figures)
        self._figures = None
        if self._recorder.launch.parameters is None and self._phases.exchanged.values:
            self._recorder.launch.parameters = self._phases.exchanged.values
            self._recorder.update_manifest()


def _leading_length(batch: Any) -> int | None:
    """The first dimension of the batch's first array, or None if it has none."""
    while isinstance(batch, tuple | list | dict) and batch:
        batch = next(iter(batch.values())) if isinstance(batch, dict) else batch[0]
    for length in getattr(batch, "shape", ()):
        return length
    return None
