"""Finds the phases in the steps of a user's TensorFlow program, whether its own loop takes them or Keras does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from hvbench.probe.step_timer import StepTimer

Tensors = TypeVar("Tensors")

_FLOAT16_BYTES = 2


@dataclass
class Exchanged:
    """What the exchanges of one step add up to."""

    count: int = 0
    values: int = 0
    size_bytes: int = 0


class TensorFlowPhases:
    """Laps a `StepTimer` when tensors are ready, and counts the gradients that a step exchanges."""

    def __init__(self, timer: StepTimer, ranks: int) -> None:
        self.timer = timer
        self._ranks = ranks
        self.exchanged = Exchanged()
        self.is_compressed = False
        self.is_work_booked = False
        """The timer's last lap ended the step's training. What has happened since is the user's own code."""

    def begin_step(self) -> None:
        self.timer.begin()
        self.exchanged = Exchanged()
        self.is_work_booked = False

    def book_work(self) -> None:
        """Books the time since the last lap as compute or, after an exchange, as update."""
        self.timer.lap("update_s" if self.exchanged.count else "compute_s")
        self.is_work_booked = True

    def end_step(self, **figures: float | None) -> None:
        """Ends the step where its work was last booked, or else now, and writes its row."""
        if not self.is_work_booked:
            self.book_work()
        span_steps = figures.get("span_steps") or 1
        self.timer.end(exchanged_bytes=self.exchanged.size_bytes / span_steps, **figures)

    @tf.autograph.experimental.do_not_convert
    def lap_when_ready(self, phase: str, tensors: Tensors) -> Tensors:
        """Laps after a nest of tensors is ready, and before anything uses the copy that this returns."""
        with tf.name_scope("hvbench"):
            return _held_until(_when_ready(tensors, lambda: self.timer.lap(phase)), tensors)

    @tf.autograph.experimental.do_not_convert
    def time_exchange(self, gradients: Sequence[Any], exchange: Callable[[], Tensors], compression: Any) -> Tensors:
        """Calls `exchange` once all gradients are ready, and gives its result. Works inside `tf.function`."""
        is_compressed = getattr(compression, "__name__", "") == "FP16Compressor"
        self.is_compressed = self.is_compressed or is_compressed
        with tf.name_scope("hvbench"):
            computed = _when_ready(gradients, lambda: self.timer.lap("compute_s"))
        # Horovod names an exchange after its scope and its tensors, so both stay as on a rank that is not timed.
        with tf.control_dependencies(computed):
            reduced = exchange()
        with tf.name_scope("hvbench"), tf.control_dependencies(computed):
            sizes = _sizes(reduced, is_compressed)
            return _held_until(_when_ready(reduced, self._note_exchange, sizes), reduced)

    def _note_exchange(self, values: np.ndarray, size_bytes: np.ndarray) -> None:
        self.timer.lap("wait_s")
        self.is_work_booked = False
        self.exchanged.count += 1
        self.exchanged.values += int(values)
        if self._ranks > 1:
            self.exchanged.size_bytes += int(size_bytes)


def _when_ready(tensors: Any, action: Callable[..., None], arguments: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
    """Runs `action(*arguments)` once a nest of tensors is computed. Gives what must be waited for in a graph."""

    def act(*values: np.ndarray) -> bool:
        action(*values[: len(arguments)])
        return True

    parts = [part for part in tf.nest.flatten(tensors, expand_composites=True) if tf.is_tensor(part)]
    floats = [part for part in parts if part.dtype.is_floating]
    with tf.control_dependencies(parts):
        # A GPU runs its kernels in order, so reading one value back waits for all of them.
        probes = [tf.cast(tf.reshape(floats[-1], [-1])[:1], tf.float32)] if floats else []
        if tf.executing_eagerly():
            act(*(tensor.numpy() for tensor in [*arguments, *probes]))
            return []
        return [tf.numpy_function(act, [*arguments, *probes], tf.bool)]


def _held_until(conditions: list[tf.Tensor], tensors: Tensors) -> Tensors:
    """A copy of a nest of tensors that a graph can use only after it has computed `conditions`."""
    if not conditions:
        return tensors

    def held(part: Any) -> Any:
        return tf.identity(part) if tf.is_tensor(part) else part

    with tf.control_dependencies(conditions):
        return tf.nest.map_structure(held, tensors, expand_composites=True)


def _sizes(reduced: Any, is_compressed: bool) -> list[tf.Tensor]:
    """The number of values in exchanged gradients, and the bytes of an allreduce that sends as much."""
    values = 0
    size_bytes = 0
    for gradient in reduced:
        if isinstance(gradient, tf.IndexedSlices):
            # Horovod gathers these, uncompressed. A ring then sends each byte half as often as in an allreduce.
            gathered_bytes = sum(_count(part) * part.dtype.size for part in (gradient.values, gradient.indices))
            values += _count(gradient.values)
            size_bytes += gathered_bytes // 2
        elif gradient is not None:
            values += _count(gradient)
            size_bytes += _count(gradient) * (_FLOAT16_BYTES if is_compressed else gradient.dtype.size)
    return [tf.convert_to_tensor(values, tf.int64), tf.convert_to_tensor(size_bytes, tf.int64)]


def _count(tensor: tf.Tensor) -> Any:
    """The number of values. Where the shape is known it is a plain number, which adds nothing to the graph."""
    if tensor.shape.is_fully_defined():
        return tensor.shape.num_elements()
    return tf.size(tensor, tf.int64)
