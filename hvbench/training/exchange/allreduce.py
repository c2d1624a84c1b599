"""Summing the gradients over the ranks: after the backward pass (vanilla), or during it (wait-free)."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.probe.step_timer import StepTimer
from hvbench.training.exchange.buckets import Bucket
from hvbench.training.exchange.gathered import Gathered
from hvbench.training.exchange.horovod_threads import horovod_cpu_s
from hvbench.training.graphs import traced


@dataclass(frozen=True)
class Signals:
    """What travels beside the gradients, summed over the ranks, so that all decide alike without waiting longer."""

    loss_sum: float = 0.0
    stop: float = 0.0
    evaluate: float = 0.0
    out_of_time: float = 0.0

    @classmethod
    def of(cls, vector: tf.Tensor) -> Self:
        return cls(*vector.numpy().tolist())

    def as_array(self) -> np.ndarray:
        return np.array(dataclasses.astuple(self), np.float32)


SIGNALS_SPEC = tf.TensorSpec([len(dataclasses.fields(Signals))])


class Sums(NamedTuple):
    buckets: list[tf.Tensor]
    signals: Signals
    exchanged_bytes: int
    """The size of an allreduce that would have the same traffic."""


@dataclass(frozen=True)
class Overlap:
    """How much of an exchange took place during the backward pass."""

    in_flight_s: float
    """The time in which at least one bucket was on its way."""
    window_s: float
    """From the sending of the first bucket to the end of the backward pass."""
    cpu_s: float
    """The CPU time that Horovod's threads took in that window."""

    def __add__(self, other: "Overlap") -> "Overlap":
        return Overlap(self.in_flight_s + other.in_flight_s, self.window_s + other.window_s, self.cpu_s + other.cpu_s)


class Exchange:
    """Sums each bucket over the ranks. Both modes send the same buckets, and so give the same sums.

    Another thread sends each early bucket as soon as the backward pass has filled it. `finish` sends the late ones.
    """

    def __init__(
        self, buckets: list[Bucket], wait_free: bool, fp16: bool = False, gathered: Gathered | None = None
    ) -> None:
        """What the passes add to `gathered` travels with the late buckets."""
        self._buckets = buckets
        self._gathered = gathered
        self._is_alone = hvd.size() == 1
        self._wire_dtype = tf.float16 if fp16 else tf.float32
        # The last bucket is complete only when the backward pass is.
        self._early_count = len(buckets) - 1 if wait_free and not self._is_alone else 0
        specs = [tf.TensorSpec([bucket.size]) for bucket in buckets]
        messages = [tf.TensorSpec([None], tf.uint8)] if gathered else []
        self._sum_late = traced(self._late_graph, specs[self._early_count :], SIGNALS_SPEC, messages)
        self._sum_early = [functools.partial(self._sum, number) for number in range(self._early_count)]
        # On a CPU the one thread that runs graphs is busy, so early buckets go as eager ops. Horovod tells those apart
        # only by their order, so they go one at a time. On a GPU each must be queued the moment it is handed over.
        side_by_side = tf.config.threading.get_inter_op_parallelism_threads() > 1
        if side_by_side:
            self._sum_early = list(map(traced, self._sum_early, specs))
        self._threads = ThreadPoolExecutor(len(buckets) if side_by_side else 1)
        self._abandoned = threading.Event()
        self._unsent: dict[int, tf.Tensor] = {}
        """This rank's gradients of the step's passes so far, by bucket."""
        self._early_sums: list[Future[tf.Tensor]] = []
        self._flights_s: list[tuple[float, float]] = []
        """When each early bucket was sent, and when its sum came back."""
        self._computed_s = 0.0
        self._cpu_s_at_sends: list[float] = []
        self._overlap_cpu_s = 0.0

        size = sum(bucket.size for bucket in buckets)
        self.layout = [list(bucket.shapes) for bucket in buckets]
        self.bytes_per_step = 0 if self._is_alone else size * self._wire_dtype.size
        self.early_share = sum(bucket.size for bucket in buckets[:-1]) / size if wait_free else 0.0

    @contextlib.contextmanager
    def collecting(self, last_pass: bool) -> Iterator[None]:
        """Takes the buckets that the pass inside the block fills. In a step's last pass, it sends the early ones."""
        early_count = self._early_count if last_pass else 0
        self._flights_s = []
        self._cpu_s_at_sends = []
        self._early_sums = [self._threads.submit(self._send_early, number) for number in range(early_count)]
        try:
            yield
        except BaseException:
            self._abandoned.set()
            for bucket in self._buckets[:early_count]:  # Or a waiting thread would keep the process from ending.
                bucket.put(tf.zeros([0]))
            raise
        for number in range(early_count, len(self._buckets)):
            self._unsent[number] = self._with_earlier_passes(number, self._buckets[number].take())
        self._computed_s = time.perf_counter()
        self._overlap_cpu_s = horovod_cpu_s() - min(self._cpu_s_at_sends) if self._cpu_s_at_sends else 0.0

    def finish(self, signals: Signals, timer: StepTimer) -> Sums:
        """Sends the late buckets with `signals`, and waits for the sums of all.

        The caller books the time as a wait. An exchange that also computes books that with `timer`.
        """
        late = self._take_late()
        if self._is_alone:
            return Sums(late, signals, exchanged_bytes=0)
        messages = [self._gathered.take_message()] if self._gathered else []
        late_sums, summed_signals, messages = self._sum_late(late, signals.as_array(), messages)
        exchanged_bytes = self.bytes_per_step
        if self._gathered:
            self._gathered.receive(messages[0])
            exchanged_bytes += len(messages[0]) // 2  # An allgather sends half as much as an allreduce.
        early_sums = [future.result() for future in self._early_sums]
        self._early_sums = []
        return Sums(early_sums + late_sums, Signals.of(summed_signals), exchanged_bytes)

    def overlap(self) -> Overlap:
        """The overlap of the exchange that has just finished."""
        flights_s = sorted(self._flights_s)
        in_flight_s = 0.0
        counted_until_s = 0.0
        for sent_s, returned_s in flights_s:
            ended_s = min(returned_s, self._computed_s)
            in_flight_s += max(0.0, ended_s - max(sent_s, counted_until_s))
            counted_until_s = max(counted_until_s, ended_s)
        first_sent_s = flights_s[0][0] if flights_s else self._computed_s
        return Overlap(in_flight_s, window_s=max(0.0, self._computed_s - first_sent_s), cpu_s=self._overlap_cpu_s)

    def _take_late(self) -> list[tf.Tensor]:
        return [self._unsent.pop(number) for number in range(self._early_count, len(self._buckets))]

    def _send_early(self, number: int) -> tf.Tensor:
        vector = self._buckets[number].take()
        if self._abandoned.is_set():
            return vector
        vector = self._with_earlier_passes(number, vector)
        sent_s = time.perf_counter()
        self._cpu_s_at_sends.append(horovod_cpu_s())
        result = self._sum_early[number](vector)
        self._flights_s.append((sent_s, time.perf_counter()))
        return result

    def _with_earlier_passes(self, number: int, vector: tf.Tensor) -> tf.Tensor:
        if number in self._unsent:
            return vector + self._unsent.pop(number)
        return vector

    def _late_graph(self, vectors: list[tf.Tensor], signals: tf.Tensor, messages: list[tf.Tensor]) -> Any:
        """In one graph, so that all can go in the same cycle of Horovod's."""
        sums = [self._sum(number, vector) for number, vector in enumerate(vectors, self._early_count)]
        return sums, self._summed_signals(signals), [hvd.allgather(message, name="factors") for message in messages]

    def _summed_signals(self, signals: tf.Tensor) -> tf.Tensor:
        return hvd.allreduce(signals, op=hvd.Sum, name="signals")

    def _sum(self, number: int, vector: tf.Tensor) -> tf.Tensor:
        return tf.cast(summed(tf.cast(vector, self._wire_dtype), f"bucket_{number}"), tf.float32)


def summed(vector: tf.Tensor, name: str) -> tf.Tensor:
    """The sum over all ranks, always added in the same order."""
    if vector.shape[0] == 0:
        return vector
    # A group of one, because Horovod can be told not to fuse groups.
    return hvd.grouped_allreduce([vector], op=hvd.Sum, name=name)[0]
