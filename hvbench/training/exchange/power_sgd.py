"""PowerSGD with error feedback (Vogels, Karimireddy and Jaggi, 2019).

Each matrix travels as a left and a right factor of low rank, found by one round of power iteration that starts from
the last step's right factor. What the approximation leaves out is added to the next step's gradient.
"""

import math
from collections.abc import Callable

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.optim.base import Variables, as_matrix
from hvbench.probe.step_timer import StepTimer
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES
from hvbench.rundir.matrices import Matrix
from hvbench.training.exchange.allreduce import SIGNALS_SPEC, Exchange, Signals, Sums, summed
from hvbench.training.exchange.buckets import Bucket, Gradients, parted
from hvbench.training.exchange.memory import ExchangeMemory
from hvbench.training.graphs import traced, wait_for


class PowerSgdMemory(ExchangeMemory):
    def __init__(self, weights: Variables, rank: int, seed: int) -> None:
        super().__init__()
        self.right_factors: dict[str, tf.Variable] = {}
        self.errors: dict[str, tf.Variable] = {}
        """What this rank has not sent yet, on the scale of the ranks' mean gradient."""
        random = np.random.default_rng(seed)
        for name, weight in weights.items():
            matrix = Matrix(name=name, rows=math.prod(weight.shape[:-1]), columns=weight.shape[-1])
            if matrix.power_sgd_values(rank) is None:
                continue
            self.right_factors[name] = tf.Variable(random.standard_normal((matrix.columns, rank), np.float32))
            self.errors[name] = tf.Variable(tf.zeros([matrix.rows, matrix.columns]))
        self.shared = {f"right_factor/{name}": factor for name, factor in self.right_factors.items()}
        self.of_this_rank = {f"error/{name}": error for name, error in self.errors.items()}


class PowerSgdExchange(Exchange):
    """Two allreduces after the backward pass: the left factors with all that goes whole, and then the right factors."""

    def __init__(self, buckets: list[Bucket], memory: PowerSgdMemory, loss_scale: Callable[[], float]) -> None:
        super().__init__(buckets, wait_free=False)
        self._memory = memory
        self._loss_scale = loss_scale
        self._shapes = {name: shape for bucket in buckets for name, shape in bucket.shapes.items()}
        first_shapes = dict(self._shapes)
        for name, right in memory.right_factors.items():
            first_shapes[name] = tf.TensorShape([memory.errors[name].shape[0], right.shape[1]])
        self._first = Bucket(first_shapes)
        self._second = Bucket({name: right.shape for name, right in memory.right_factors.items()})
        if not self._is_alone:
            self.bytes_per_step = (self._first.size + self._second.size) * FLOAT32_BYTES

        scalar = tf.TensorSpec([])
        first = tf.TensorSpec([self._first.size])
        second = tf.TensorSpec([self._second.size])
        matrices = {name: tf.TensorSpec(error.shape) for name, error in memory.errors.items()}
        lefts = {name: tf.TensorSpec(first_shapes[name]) for name in memory.errors}
        self._project = traced(self._project_graph, [tf.TensorSpec([bucket.size]) for bucket in buckets], scalar)
        self._sum_first = traced(self._sum_first_graph, first, SIGNALS_SPEC)
        self._project_back = traced(self._project_back_graph, matrices, first)
        self._sum_second = traced(lambda vector: summed(vector, "right_factors"), second)
        self._expand = traced(self._expand_graph, matrices, lefts, first, second, scalar)

    def finish(self, signals: Signals, timer: StepTimer) -> Sums:
        loss_scale = np.float32(self._loss_scale())
        matrices, first = self._project(self._take_late(), loss_scale)
        wait_for(first)
        with timer.exchanging(after="compute_s"):
            first, summed_signals = self._sum_first(first, signals.as_array())
            signals = Signals.of(summed_signals)
        lefts, second = self._project_back(matrices, first)
        wait_for(second)
        with timer.exchanging(after="update_s"):
            second = self._sum_second(second)
            wait_for(second)
        buckets = self._expand(matrices, lefts, first, second, loss_scale)
        wait_for(buckets[-1])
        timer.lap("update_s")
        return Sums(buckets, signals, self.bytes_per_step)

    def _project_graph(self, vectors: list[tf.Tensor], loss_scale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
        """This rank's matrices with their errors, and its part of the first message."""
        gradients = parted(self._buckets, vectors)
        ranks = hvd.size()
        matrices = {}
        for name, error in self._memory.errors.items():
            matrices[name] = as_matrix(gradients[name]) * (ranks / loss_scale) + error
            gradients[name] = matrices[name] @ self._memory.right_factors[name]
        return matrices, self._first.joined(gradients)

    def _sum_first_graph(self, vector: tf.Tensor, signals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return summed(vector, "left_factors"), self._summed_signals(signals)

    def _project_back_graph(self, matrices: Gradients, first: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
        """The orthonormal left factors, and this rank's part of the second message."""
        sums = self._first.parted(first)
        lefts = {name: tf.linalg.qr(sums[name]).q for name in matrices}
        rights = {name: tf.matmul(matrices[name], lefts[name], transpose_a=True) for name in matrices}
        return lefts, self._second.joined(rights) / hvd.size()

    def _expand_graph(
        self, matrices: Gradients, lefts: Gradients, first: tf.Tensor, second: tf.Tensor, loss_scale: tf.Tensor
    ) -> list[tf.Tensor]:
        """The approximated sums, as an exact exchange would give them. A step that overflowed leaves no memory."""
        rights = self._second.parted(second)
        means = {name: tf.matmul(lefts[name], rights[name], transpose_b=True) for name in matrices}

        def remember() -> None:
            for name, last_right in self._memory.right_factors.items():
                self._memory.errors[name].assign(matrices[name] - means[name], read_value=False)
                lengths = tf.norm(rights[name], axis=0, keepdims=True)
                # From a column of zeros, the iteration might never find the gradient again.
                last_right.assign(tf.where(lengths > 0, rights[name] / lengths, last_right), read_value=False)

        tf.cond(tf.math.is_finite(tf.linalg.global_norm([first, second])), remember, lambda: None)
        gradients = self._first.parted(first) | {name: mean * loss_scale for name, mean in means.items()}
        return [bucket.joined(gradients) for bucket in self._buckets]
