"""A model's running statistics, such as batch norm's. They follow the mean over all ranks, and so agree on all."""

import horovod.tensorflow as hvd
import tensorflow as tf

from hvbench.training.graphs import traced
from hvbench.workloads.base import Workload


class RunningStatistics:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._sizes = [running.shape[0] for running in workload.statistics.values()]
        # The examples, then each statistic times its examples.
        self._sums = tf.Variable(tf.zeros([1 + sum(self._sizes)]))
        self._update = traced(self._update_graph, tf.TensorSpec([], tf.bool)) if self._sizes else None

    def add(self, examples: tf.Tensor) -> None:
        """Adds what a forward pass over `examples` has measured. Call it in that pass's graph, after the pass."""
        if self._sizes:
            measured = [tf.ones([1]), *(self._workload.measured[name] for name in self._workload.statistics)]
            self._sums.assign_add(tf.math.multiply_no_nan(tf.concat(measured, axis=0), examples), read_value=False)

    def update_means(self, counts: bool) -> None:
        """Moves the running means towards what all ranks have added. Collective. A skipped step does not count."""
        if self._update:
            self._update(tf.constant(counts))

    def _update_graph(self, counts: tf.Tensor) -> None:
        sums = hvd.allreduce(tf.convert_to_tensor(self._sums), op=hvd.Sum, name="statistics")
        self._workload.kernels.stage(self._move_means, sums, counts)

    def _move_means(self, sums: tf.Tensor, counts: tf.Tensor) -> None:
        counts &= (sums[0] > 0) & tf.reduce_all(tf.math.is_finite(sums))
        decay = self._workload.statistics_decay
        means = tf.split(sums[1:] / sums[0], self._sizes)
        for running, mean in zip(self._workload.statistics.values(), means, strict=True):
            running.assign(tf.where(counts, decay * running + (1 - decay) * mean, running), read_value=False)
        self._sums.assign(tf.zeros_like(sums), read_value=False)
