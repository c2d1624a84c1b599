"""What TensorFlow's graphs do, as their tracing showed, and the marks by which a running graph tells where it is."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable

from ..process import probe
from ..segments import Kind


@dataclass
class Traits:
    """What one run of a graph does."""

    passes: int = 0
    updates: dict[int, int] = field(default_factory=dict)
    """For each optimizer that it calls, by its id, the number of calls that make one step."""
    reads_variables: bool = False
    has_start_mark: bool = False
    has_run: bool = False

    @property
    def trains(self) -> bool:
        return bool(self.passes or self.updates)

    def include(self, inner: Traits) -> None:
        self.passes += inner.passes
        self.updates.update(inner.updates)
        self.reads_variables |= inner.reads_variables


class Graphs(threading.local):
    """Each thread traces its own graphs."""

    def __init__(self) -> None:
        self.being_traced: list[Traits] = []
        """The outermost first."""


graphs = Graphs()
traits_by_graph: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()


class RunningGraph:
    """The call of a graph for which the training thread is waiting. Its marks fire on TensorFlow's threads."""

    current: RunningGraph | None = None

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self._exchanges_under_way = 0
        self._kind_before_wait = Kind.PASS
        self._is_before_update = False
        self._lock = threading.Lock()

    def note_start(self) -> None:
        with self._lock:
            if probe.timeline.innermost is Kind.COMPILING:
                probe.timeline.switch(Kind.PASS)

    def note_batch_is_ready(self) -> None:
        with self._lock:
            timeline = probe.timeline
            if timeline.innermost is Kind.PASS:
                timeline.current.kind = Kind.INPUT
                timeline.switch(Kind.PASS)

    def note_exchange_can_begin(self, size_bytes: int | None, is_of_gradients: bool) -> None:
        with self._lock:
            timeline = probe.timeline
            count_exchange(size_bytes, is_of_gradients)
            if self._exchanges_under_way and timeline.current.kind is Kind.WAIT:
                timeline.current.kind = Kind.OVERLAP  # The graph was still computing.
            if not self._exchanges_under_way:
                self._kind_before_wait = timeline.innermost
            self._exchanges_under_way += 1
            self._is_before_update = is_of_gradients and bool(self.traits.updates)
            timeline.switch(Kind.WAIT)

    def note_exchange_is_done(self) -> None:
        with self._lock:
            self._exchanges_under_way -= 1
            if not self._exchanges_under_way:
                probe.timeline.switch(Kind.UPDATE if self._is_before_update else self._kind_before_wait)


def count_exchange(size_bytes: int | None, is_of_gradients: bool) -> None:
    probe.collectives_begun += 1
    probe.is_in_gradient_exchange = is_of_gradients
    probe.timeline.work.add_exchanged(size_bytes)
    probe.timeline.note_collective(None if is_of_gradients else size_bytes)
    if is_of_gradients:
        probe.timeline.work.exchanges += 1


def tensors_in(nest: Any) -> list[Any]:
    tf = sys.modules["tensorflow"]
    return [part for part in tf.nest.flatten(nest, expand_composites=True) if isinstance(part, tf.Tensor)]


def mark_when_ready(after: list[Any], note: Callable[[RunningGraph], None], is_on_host: bool = False) -> Any:
    """Adds an op to the graph that calls `note` once some tensors or ops are done, and gives that op.

    Nothing in the graph waits for it, so the graph computes the same values in the same order. XLA cannot call
    Python, so its graphs get no mark, and this gives None. `is_on_host` says that no GPU makes the tensors.
    """
    tf = sys.modules["tensorflow"]
    graph = tf.compat.v1.get_default_graph()
    manager = getattr(graph, "experimental_acd_manager", None)
    in_xla = sys.modules["tensorflow.python.ops.control_flow_util"].GraphOrParentsInXlaContext(graph)
    if manager is None or in_xla or tf.distribute.has_strategy():
        return None

    def call(*values: Any) -> bool:
        running = RunningGraph.current
        if running is not None:
            probe.safely(note, running)
        return True

    with tf.name_scope("hvbench"), tf.control_dependencies(after):
        # A GPU runs its kernels in order, so the op gets one value of the last tensor, to wait for all of them.
        floats = [part for part in after if isinstance(part, tf.Tensor) and part.dtype.is_floating]
        values = []
        is_gpu_job = probe.program.device == "gpu"
        if floats and is_gpu_job and not is_on_host:
            values = [tf.cast(tf.reshape(floats[-1], [-1])[:1], tf.float32)]
        # The op has no kernel for a GPU, and the job may have forbidden TensorFlow to move it.
        with tf.device("CPU:0") if is_gpu_job else contextlib.nullcontext():
            mark = tf.numpy_function(call, values, tf.bool).op
    manager.run_independently(mark)
    return mark
