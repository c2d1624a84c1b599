"""The three parts of a step: compute, exchange, update.

Each ends by reading a value back, so that on a GPU its kernels have finished when the loop reads the clock.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.batching import StepInput
from hvbench.kernels.dropout import Dropout, dropout_keys
from hvbench.kernels.sparse import Factors
from hvbench.optim.base import Ranks
from hvbench.training.buckets import Bucket, Gradients, into_buckets
from hvbench.training.exchange import Exchange
from hvbench.training.scores import Tally
from hvbench.training.state import TrainingState
from hvbench.training.statistics import RunningStatistics
from hvbench.training.touched_rows import Gathered, any_length
from hvbench.training.tracing import traced
from hvbench.workloads.base import Inputs


def total(own: tf.Tensor | np.ndarray, name: str = "of_the_rule") -> tf.Tensor:
    return hvd.allreduce(tf.convert_to_tensor(own), op=hvd.Sum, name=name)


class StepFunctions:
    def __init__(self, config: RunConfig, state: TrainingState, rank: int, as_factors: Sequence[str] = ()) -> None:
        """`as_factors` names the weights whose gradients never become matrices."""
        self._as_factors, self.gathered, self.training_tally = as_factors, Gathered(), Tally()
        self._config, self._state, self._rank = config, state, rank
        self._workload = workload = state.workload
        fp16_wire = config.exchange.compression == "fp16"
        # Unscaled, small gradients would vanish on a float16 wire as they would in float16 arithmetic.
        self._scales_loss = workload.dtype == tf.float16 or fp16_wire
        if not self._scales_loss:
            state.counters.loss_scale = 1.0
        self._buckets: list[Bucket] = []
        scalar, keys = tf.TensorSpec([], tf.float32), tf.TensorSpec([2], tf.uint32)
        self.statistics, self._ranks = RunningStatistics(workload), Ranks(rank, hvd.size(), total)
        self._compute = traced(self._compute_graph, workload.input_spec, scalar, keys, scalar)
        sums = [tf.TensorSpec([bucket.size]) for bucket in self._buckets]
        factors = any_length({name: workload.factors[name] for name in as_factors})
        self._update = traced(self._update_graph, sums, factors, scalar, scalar)
        self._ascend = traced(self._ascend_graph, sums) if state.rule.takes_second_gradient else None
        self._unscaled = traced(self._unscaled_graph, sums, scalar) if config.optimizer.name == "submission" else None
        self.exchange = Exchange(self._buckets, config.exchange.mode == "wait_free", fp16_wire)

    @property
    def loss_scale(self) -> float | None:
        return self._state.counters.loss_scale if self._scales_loss else None

    def foresee(self, steps: Iterator[StepInput]) -> None:
        """Lets kernels that need one shape choose it from the coming steps."""
        for inputs in itertools.islice(steps, self._workload.kernels.steps_to_foresee):
            for batch in inputs.passes:
                self._workload.inputs(batch, self._workload.kernels.padded_size)

    def compute(self, inputs: StepInput, measures: bool = True) -> float:
        """Gives `exchange` this rank's part of the gradient of the global mean loss. Returns its summed loss.

        Dividing by the global count, not each rank's own, makes N ranks equal to one when their sentences differ.
        `measures` says whether the passes count towards the model's running statistics.
        """
        counters, workload = self._state.counters, self._workload
        factor = np.float32(counters.loss_scale / inputs.global_loss_terms)
        loss_sum = 0.0
        for number, batch in enumerate(inputs.passes, 1):
            keys = dropout_keys(self._config.seed, counters.step, self._rank, number)
            with self.exchange.collecting(last_pass=number == len(inputs.passes)):
                padded, examples = workload.inputs(batch, workload.kernels.padded_size), len(next(iter(batch.values())))
                own_sum, terms, to_gather = self._compute(padded, factor, keys, np.float32(examples * measures))
                loss_sum += float(own_sum)
            if measures:
                self.training_tally.add(examples, 0, terms | {"loss": own_sum})
            if to_gather:
                self.gathered.add(to_gather)
        self.training_tally.loss_terms += inputs.loss_terms * measures
        return loss_sum

    def ascend(self, sums: list[tf.Tensor]) -> None:
        assert self._ascend
        float(self._ascend(sums))

    def update(self, sums: list[tf.Tensor], learning_rate: float, factors: dict[str, Factors] | None = None) -> float:
        """Returns the gradient's norm, or with `factors` a bound on it. If that is not finite, nothing was changed."""
        unscale = np.float32(1 / self._state.counters.loss_scale)
        norm = float(self._update(sums, factors or {}, np.float32(learning_rate), unscale))
        self.settle(bool(np.isfinite(norm)))
        return norm

    def unscaled(self, sums: list[tf.Tensor]) -> tuple[Gradients, float]:
        """The gradients as an update rule would get them, and their norm before clipping."""
        assert self._unscaled
        gradients, norm = self._unscaled(sums, np.float32(1 / self._state.counters.loss_scale))
        return {name: gradients[name] for name in self._workload.weights}, float(norm)

    def settle(self, was_finite: bool) -> None:
        """Ends each step, on all ranks."""
        counters, scaling = self._state.counters, self._config.loss_scale
        self.statistics.settle(was_finite)
        if was_finite:
            self._state.rule.after_update(self._ranks)
        if self._scales_loss and not was_finite:
            counters.loss_scale, counters.steps_since_overflow = max(1.0, counters.loss_scale / 2), 0
        elif self._scales_loss:
            counters.steps_since_overflow += 1
            if counters.steps_since_overflow % scaling.growth_steps == 0:
                counters.loss_scale = min(scaling.initial, counters.loss_scale * 2)

    def _compute_graph(self, inputs: Inputs, factor: tf.Tensor, keys: tf.Tensor, examples: tf.Tensor) -> Any:
        workload, weights = self._workload, self._workload.weights
        loss_sum = workload.loss_sum(inputs, Dropout(keys))
        self.statistics.add(examples)
        # Unlike a tape, this builds each weight's gradient before it goes on to the layer below.
        gradients = dict(zip(weights, tf.gradients(loss_sum, list(weights.values()), factor), strict=True))
        for name, gradient in gradients.items():
            gradient.set_shape(weights[name].shape)
        whole = {name: gradient for name, gradient in gradients.items() if name not in self._as_factors}
        self._buckets = into_buckets(whole, self._config.exchange.buckets)
        to_gather: dict[str, Any] = {"factors": {name: workload.factors[name] for name in self._as_factors}}
        to_gather |= {"missed_labels": workload.missed_labels}
        return loss_sum, workload.training_terms, {name: own for name, own in to_gather.items() if own}

    def _parted(self, sums: list[tf.Tensor]) -> Gradients:
        pairs = zip(self._buckets, sums, strict=True)
        return {name: gradient for bucket, vector in pairs for name, gradient in bucket.parted(vector).items()}

    def _ascend_graph(self, sums: list[tf.Tensor]) -> tf.Tensor:
        self._state.rule.ascend(self._parted(sums))
        return sums[0][0]

    def _unscaled_graph(self, sums: list[tf.Tensor], unscale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
        clip_norm = self._config.optimizer.clip_norm
        norm = tf.linalg.global_norm(sums) * unscale
        factor = unscale * (clip_norm / tf.maximum(norm, clip_norm) if clip_norm else 1.0)
        return self._parted([vector * factor for vector in sums] if clip_norm or self._scales_loss else sums), norm

    def _update_graph(
        self, sums: list[tf.Tensor], factors: dict[str, Factors], learning_rate: tf.Tensor, unscale: tf.Tensor
    ) -> tf.Tensor:
        self._state.rule.descend()
        gradients, norm = self._unscaled_graph(sums, unscale)
        for name, own in factors.items():
            gradients[name] = own.times(unscale) if self._scales_loss else own
            norm += gradients[name].norm_bound

        def apply() -> tf.Tensor:
            self._state.rule.apply(gradients, learning_rate)
            return tf.identity(norm)

        return tf.cond(tf.math.is_finite(norm), apply, lambda: norm)
