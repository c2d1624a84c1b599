"""Recording a training loop that the user wrote."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

import numpy as np
import tensorflow as tf

from hvbench.config.load import monitor_profile
from hvbench.errors import UserError
from hvbench.launcher import launched_as
from hvbench.recording.launch import RunDir, recorded_launch
from hvbench.recording.peers import Peers
from hvbench.recording.recorder import SHIP_EVERY_S, Recorder
from hvbench.recording.stopwatch import Stopwatch
from hvbench.rundir import tables
from hvbench.training.devices import device_in_use

Batch = TypeVar("Batch")


@contextlib.contextmanager
def record(run_dir: RunDir = None, *, period_s: float = 0.25) -> Iterator["Recording"]:
    """Record a run and sample every host until the block ends. Enter it on every rank, after `hvd.init()`."""
    peers = _peers_of_this_program()
    with recorded_launch(peers, run_dir, monitor_profile("job", period_s)) as recorder:
        recording = Recording(peers, recorder)
        yield recording
        recording._end_step()


def _peers_of_this_program() -> Peers:
    horovod = sys.modules.get("horovod.tensorflow")
    if horovod is not None and horovod.is_initialized():
        from hvbench.training.cluster import Cluster

        return Cluster(device_in_use())
    if launched_as()[1] > 1:
        raise UserError("Call hvd.init() before hvbench.record, so that the ranks record one run together.")
    return Peers(device_in_use())


@dataclass(frozen=True)
class _Moment:
    time_s: float
    cpu_s: float


class Recording:
    """What `hvbench.record` gives. Every rank must take the same number of steps."""

    def __init__(self, peers: Peers, recorder: Recorder) -> None:
        self._peers, self._recorder = peers, recorder
        self._watch: Stopwatch | None = None
        self._row: dict[str, float | None] = {}
        self._scores: dict[str, float | None] | None = None
        self._steps_done = 0
        self._ended_s = math.nan
        self._trained_until: _Moment | None = None
        """When this turn of the loop last logged, evaluated or saved. What follows is the user's own code."""
        self._times_exchange = peers.size == 1
        self._shipped, self._ship_at_step = (0, time.monotonic()), 1

    @property
    def path(self) -> Path:
        """The run directory, on rank 0's host."""
        return self._recorder.run.path

    def steps(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Loop over this in place of `batches`: each turn is a step. Call it again for each epoch."""
        self._end_step()  # One that a `break` left open.
        source = iter(batches)
        self._ended_s = self._recorder.clock.now_s()
        user_code: dict[str, float] = {"user_code_s": 0.0, "user_code_cpu_s": 0.0}
        while True:
            watch = Stopwatch(self._recorder.clock.now_s, self._ended_s)
            self._ship_when_due()
            watch.lap("other_s")
            try:
                batch = next(source)
            except StopIteration:
                return
            watch.lap("input_s")
            self._watch = watch
            self._row = {"examples": _leading_length(batch), **user_code}
            self._trained_until = None
            try:
                yield batch
            except GeneratorExit:
                # After a `break`. An exception gets here too, and must not record a step that never ended.
                self._end_step(only_if_exchanged=True)
                raise
            # It delays the next exchange, so it counts as the start of the next step.
            user_code = self._user_code_of_this_turn()
            self._end_step()

    def allreduce(self, gradients: Sequence[Any], **options: Any) -> list[Any]:
        """`hvd.grouped_allreduce`, timed; also inside `tf.function`. None stays None, and sparse becomes dense."""
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]
        if not dense:
            return list(gradients)
        counts = [tensor.shape.num_elements() or 0 for tensor in dense]
        halved = getattr(options.get("compression"), "__name__", "") == "FP16Compressor"
        size_bytes = sum(count * (2 if halved else t.dtype.size) for count, t in zip(counts, dense, strict=True))
        if halved:
            self._recorder.launch.config["compression"] = "fp16"
        reduced = _then(dense, lambda: self._lap("compute_s"))
        if self._peers.size > 1:
            import horovod.tensorflow as hvd

            reduced = hvd.grouped_allreduce(reduced, **options)
        results = iter(_then(reduced, lambda: self._exchanged(sum(counts), size_bytes)))
        return [None if gradient is None else next(results) for gradient in gradients]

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
        if self._watch is None or not tf.executing_eagerly():
            raise UserError(
                "Call log inside the loop over steps(), outside tf.function and before evaluating or saving."
            )
        given = {"loss": loss, "learning_rate": learning_rate, "examples": examples, "target_tokens": target_tokens}
        self._row |= {name: float(value) for name, value in given.items() if value is not None}
        self._row["loss"] = tables.stored_loss(self._row.get("loss"))
        # An exchange that we do not see may still be to come, and waiting for it is not the user's code.
        if self._times_exchange:
            self._trained_until = _Moment(_lap_work(self._watch), time.process_time())

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Ends the current step, and keeps the block's time out of the steps. Give its result to `log_validation`."""
        self._scores = scores = dict[str, float | None]()
        with self._off_the_clock(tables.EVALUATIONS, lambda: {"split": "validation", **scores}):
            yield
        self._scores = None

    def log_validation(self, loss: SupportsFloat, accuracy: SupportsFloat | None = None) -> None:
        """Rank 0's values count. `accuracy` is from 0 to 1."""
        if accuracy is not None and not 0 <= float(accuracy) <= 1:
            raise UserError(f"accuracy is from 0 to 1, not {float(accuracy):g}. Divide a percentage by 100.")
        with self.evaluating() if self._scores is None else contextlib.nullcontext():
            assert self._scores is not None
            self._scores["loss"] = tables.stored_loss(float(loss))
            self._scores["accuracy"] = None if accuracy is None else float(accuracy)

    def saving(self) -> contextlib.AbstractContextManager[None]:
        """The same for writing a checkpoint."""
        return self._off_the_clock(tables.SAVES, dict)

    @contextlib.contextmanager
    def _off_the_clock(self, table: tables.Table, details: Callable[[], tables.Row]) -> Iterator[None]:
        self._end_step()
        self._recorder.sample_now()
        started_s = self._recorder.clock.now_s()
        yield
        self._ended_s = self._recorder.clock.now_s()
        self._trained_until = _Moment(self._ended_s, time.process_time())
        self._recorder.sample_now()
        if self._peers.is_chief:
            timing = {"time_s": started_s, "duration_s": self._ended_s - started_s, "step": self._steps_done}
            self._recorder.record(table, {**timing, **details()})

    def _lap(self, phase: str) -> None:
        if self._watch:
            self._watch.lap(phase)

    def _exchanged(self, parameters: int, size_bytes: int) -> None:
        self._lap("wait_s")
        self._times_exchange = True
        self._trained_until = None
        for name, amount in (("parameters", parameters), ("exchanged_bytes", size_bytes * (self._peers.size > 1))):
            self._row[name] = (self._row.get(name) or 0) + amount

    def _user_code_of_this_turn(self) -> dict[str, float]:
        """The columns for the time since this turn of the loop last logged, evaluated or saved."""
        if self._trained_until is None:
            return {"user_code_s": 0.0, "user_code_cpu_s": 0.0}
        return {
            "user_code_s": self._recorder.clock.now_s() - self._trained_until.time_s,
            "user_code_cpu_s": time.process_time() - self._trained_until.cpu_s,
        }

    def _end_step(self, only_if_exchanged: bool = False) -> None:
        watch = self._watch
        self._watch = None
        if watch is None or (only_if_exchanged and "wait_s" not in watch.row):
            return
        self._ended_s = self._trained_until.time_s if self._trained_until else _lap_work(watch)
        row = {"wait_s": 0.0, "update_s": 0.0, "exchanged_bytes": 0} | watch.row | self._row
        if not self._times_exchange:  # Its exchange is somewhere inside, where we cannot see it.
            row |= dict.fromkeys(("compute_s", "compute_cpu_s", "wait_s", "update_s", "exchanged_bytes"))
        self._recorder.record(tables.STEPS, row | {"step": self._steps_done, "rank": self._peers.rank})
        self._steps_done += 1
        if self._steps_done <= tables.MAX_WARMUP_STEPS:
            self._recorder.sample_now()
        if self._recorder.launch.parameters is None and (parameters := self._row.get("parameters")):
            self._recorder.launch.parameters = int(parameters)
            self._recorder.update_manifest()

    def _ship_when_due(self) -> None:
        """Sending records is collective, so the ranks agree each time on the step at which they next do."""
        if not self._recorder.ships or self._steps_done < self._ship_at_step:
            return
        self._recorder.ship()
        (step, then_s), self._shipped = self._shipped, (self._steps_done, time.monotonic())
        steps = SHIP_EVERY_S * (self._steps_done - step) / (self._shipped[1] - then_s)
        self._ship_at_step = self._steps_done + self._peers.all_gather(max(1, round(steps)))[0]


def _lap_work(watch: Stopwatch) -> float:
    """A step computes until its exchange, and updates after it. Gives the time of the lap."""
    return watch.lap("update_s" if "wait_s" in watch.row else "compute_s")


def _then(tensors: list[tf.Tensor], action: Callable[[], None]) -> list[tf.Tensor]:
    """The same tensors, with `action` run after they are ready and before anything uses them."""

    def act(_: np.ndarray) -> bool:
        action()
        return True

    with tf.control_dependencies(tensors):
        # A GPU runs its kernels in order, so reading one value back waits for all of them.
        probe = tf.reshape(tensors[-1], [-1])[:1]
    if tf.executing_eagerly():
        act(probe.numpy())
        return tensors
    with tf.control_dependencies([tf.numpy_function(act, [tf.cast(probe, tf.float32)], tf.bool)]):
        return [tf.identity(tensor) for tensor in tensors]


def _leading_length(batch: Any) -> int | None:
    while isinstance(batch, tuple | list | dict) and batch:
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch))
    return next(iter(getattr(batch, "shape", ())), None)
