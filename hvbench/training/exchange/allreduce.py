"""Summing the gradients over the ranks: after the backward pass (vanilla), or during it (wait-free)."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.training.exchange.buckets import Bucket
from hvbench.training.exchange.horovod_threads import horovod_cpu_s
from hvbench.training.graphs import traced


@dataclass(frozen=True)
class Signals:
    """What travels beside the gradients, summed over the ranks, so that all decide alike without waiting longer."""

    loss_sum: float = 0.0
    stop: float = 0.0
    ship_records: float = 0.0
    evaluate: float = 0.0
    out_of_time: float = 0.0


class Exchange:
    """Both modes send the same buckets, and so give the same sums."""

    def __init__(self, buckets: list[Bucket], wait_free: bool, fp16: bool) -> None:
        self._buckets, self._alone = buckets, hvd.size() == 1
        self._wire_dtype = tf.float16 if fp16 else tf.float32
        # The last bucket is complete only when the backward pass is.
        self._early = len(buckets) - 1 if wait_free and not self._alone else 0
        vectors = [tf.TensorSpec([bucket.size]) for bucket in buckets]
        self._sum_late = traced(
            self._late_graph, vectors[self._early :], tf.TensorSpec([len(dataclasses.fields(Signals))])
        )
        self._sum_early = [functools.partial(self._sum, number) for number in range(self._early)]
        # On a CPU the one thread that runs graphs is busy, so early buckets go as eager ops. Horovod tells those apart
        # only by their order, so they go one at a time. On a GPU each must be queued the moment it is handed over.
        if side_by_side := tf.config.threading.get_inter_op_parallelism_threads() > 1:
            self._sum_early = list(map(traced, self._sum_early, vectors))
        self._threads, self._abandoned = ThreadPoolExecutor(len(buckets) if side_by_side else 1), threading.Event()
        self._own: dict[int, tf.Tensor] = {}
        self._early_sums: list[Future[tf.Tensor]] = []
        self._in_flight_s: list[tuple[float, float]] = []
        self._computed_s = 0.0
        self._cpu_s_at_sends: list[float] = []
        self._overlap_cpu_s = 0.0

        size = sum(bucket.size for bucket in buckets)
        self.layout = [list(bucket.shapes) for bucket in buckets]
        self.bytes_per_step = 0 if self._alone else size * self._wire_dtype.size
        self.early_share = sum(bucket.size for bucket in buckets[:-1]) / size if wait_free else 0.0

    @contextlib.contextmanager
    def collecting(self, last_pass: bool) -> Iterator[None]:
        """Around each pass, which fills the buckets."""
        early = self._early if last_pass else 0
        self._in_flight_s, self._cpu_s_at_sends = [], []
        self._early_sums = [self._threads.submit(self._send_early, number) for number in range(early)]
        try:
            yield
        except BaseException:
            self._abandoned.set()
            for bucket in self._buckets[:early]:  # Or a waiting thread would keep the process from ending.
                bucket.put(tf.zeros([0]))
            raise
        for number in range(early, len(self._buckets)):
            self._own[number] = self._with_earlier_passes(number, self._buckets[number].take())
        self._computed_s = time.perf_counter()
        self._overlap_cpu_s = horovod_cpu_s() - min(self._cpu_s_at_sends) if self._cpu_s_at_sends else 0.0

    def finish(self, signals: Signals) -> tuple[list[tf.Tensor], Signals]:
        """Sends what is left, and waits for each bucket's sum."""
        late = [self._own.pop(number) for number in range(self._early, len(self._buckets))]
        if self._alone:
            return late, signals
        late, summed = self._sum_late(late, np.array(dataclasses.astuple(signals), np.float32))
        early, self._early_sums = [future.result() for future in self._early_sums], []
        return early + late, Signals(*summed.numpy().tolist())

    def overlap(self) -> dict[str, float]:
        """Of the step just finished. docs/run-directory.md defines the columns."""
        overlap_s, reached_s = 0.0, 0.0
        for started_s, ended_s in sorted(self._in_flight_s):
            ended_s = min(ended_s, self._computed_s)
            overlap_s += max(0.0, ended_s - max(started_s, reached_s))
            reached_s = max(reached_s, ended_s)
        first_s = min((started_s for started_s, _ in self._in_flight_s), default=self._computed_s)
        window_s = max(0.0, self._computed_s - first_s)
        return {"overlap_s": overlap_s, "overlap_window_s": window_s, "overlap_cpu_s": self._overlap_cpu_s}

    def _send_early(self, number: int) -> tf.Tensor:
        own = self._buckets[number].take()
        if self._abandoned.is_set():
            return own
        own, started_s = self._with_earlier_passes(number, own), time.perf_counter()
        self._cpu_s_at_sends.append(horovod_cpu_s())
        summed = self._sum_early[number](own)
        self._in_flight_s.append((started_s, time.perf_counter()))
        return summed

    def _with_earlier_passes(self, number: int, own: tf.Tensor) -> tf.Tensor:
        return own + self._own.pop(number) if number in self._own else own

    def _late_graph(self, vectors: list[tf.Tensor], signals: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        sums = [self._sum(number, own) for number, own in enumerate(vectors, self._early)]
        return sums, hvd.allreduce(signals, op=hvd.Sum, name="signals")

    def _sum(self, number: int, own: tf.Tensor) -> tf.Tensor:
        # A group of one, because Horovod can be told not to fuse groups.
        (summed,) = hvd.grouped_allreduce([tf.cast(own, self._wire_dtype)], op=hvd.Sum, name=f"bucket_{number}")
        return tf.cast(summed, tf.float32)
