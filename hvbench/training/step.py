"""The three parts of a step: compute, exchange, update.

Each ends by reading a value back, so that on a GPU its kernels have finished when the loop reads the clock.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.batching import StepInput
from hvbench.kernels.dropout import Dropout, dropout_keys
from hvbench.kernels.sparse import Factors
from hvbench.optim.base import Ranks
from hvbench.training.evaluation.scores import Tally
from hvbench.training.exchange.allreduce import Exchange, Overlap, Signals
from hvbench.training.exchange.buckets import Bucket, Gradients, hand_over, into_buckets
from hvbench.training.exchange.touched_rows import Gathered, any_length
from hvbench.training.graphs import traced
from hvbench.training.padding import Padding
from hvbench.training.state import TrainingState
from hvbench.training.statistics import RunningStatistics
from hvbench.workloads.base import Inputs


def total(values: tf.Tensor | np.ndarray, name: str = "of_the_rule") -> tf.Tensor:
    """The sum of `values` over all ranks."""
    return hvd.allreduce(tf.convert_to_tensor(values), op=hvd.Sum, name=name)


@dataclass(kw_only=True)
class SummedGradients:
    """What an exchange gives every rank."""

    buckets: list[tf.Tensor]
    factors: dict[str, Factors]
    """The gradients that travel as factors, by the name of their weight."""
    missed_labels: list[np.ndarray]
    """The labels that a sparse last layer's hash tables did not find, to be inserted there."""
    signals: Signals
    exchanged_bytes: int
    overlap: Overlap

    def replaced_by(self, second: "SummedGradients") -> "SummedGradients":
        """A step's second gradient, with the signals of the first and the cost of both exchanges."""
        return dataclasses.replace(
            self,
            buckets=second.buckets,
            exchanged_bytes=self.exchanged_bytes + second.exchanged_bytes,
            overlap=self.overlap + second.overlap,
        )


class StepFunctions:
    """The graphs of a step. The loop calls `compute`, `sum_over_ranks` and `update`, in that order."""

    def __init__(
        self, config: RunConfig, state: TrainingState, rank: int, as_factors: Sequence[str], padding: Padding
    ) -> None:
        """Traces the graphs. `as_factors` names the weights whose gradients never become matrices."""
        workload = state.workload
        self._config = config
        self._state = state
        self._rank = rank
        self._workload = workload
        self._as_factors = as_factors
        self._padding = padding
        self._stage = workload.kernels.stage
        self._gathered = Gathered()
        self._training_tally = Tally()
        self.graphs_run: set[object] = set()
        """The graphs that have run so far. XLA compiles each when it first runs."""
        fp16_wire = config.exchange.compression == "fp16"
        # Unscaled, small gradients would vanish on a float16 wire as they would in float16 arithmetic.
        self._scales_loss = workload.dtype == tf.float16 or fp16_wire
        if not self._scales_loss:
            state.counters.loss_scale = 1.0
        self._buckets: list[Bucket] = []
        self.statistics = RunningStatistics(workload)
        self._ranks = Ranks(rank, hvd.size(), total)
        self._compute_by_spec: dict[tuple[tf.TensorSpec, ...], Any] = {}
        self._compute_for(self._padding.usual_spec)
        scalar = tf.TensorSpec([], tf.float32)
        sums = [tf.TensorSpec([bucket.size]) for bucket in self._buckets]
        factors = any_length({name: workload.factors[name] for name in as_factors})
        self._update = traced(self._update_graph, sums, factors, scalar, scalar)
        self._ascend = traced(self._ascend_graph, sums) if state.rule.takes_second_gradient else None
        self._unscaled = traced(self._unscaled_graph, sums, scalar) if config.optimizer.name == "submission" else None
        self.exchange = Exchange(self._buckets, config.exchange.mode == "wait_free", fp16_wire)

    @property
    def loss_scale(self) -> float | None:
        """The factor on the loss, or None if the loss is not scaled."""
        return self._state.counters.loss_scale if self._scales_loss else None

    def compute(self, inputs: StepInput, measures: bool = True) -> float:
        """Gives `exchange` this rank's part of the gradient of the global mean loss. Returns its summed loss.

        Dividing by the global count, not each rank's own, makes N ranks equal to one when their sentences differ.
        `measures` says whether the passes count towards the model's running statistics.
        """
        counters = self._state.counters
        factor = np.float32(counters.loss_scale / inputs.global_loss_terms)
        passes = [one_pass for batch in inputs.passes for one_pass in self._padding.passes(batch)]
        loss_sum = 0.0
        for number, one_pass in enumerate(passes, 1):
            keys = dropout_keys(self._config.seed, counters.step, self._rank, number)
            measured_examples = np.float32(one_pass.examples if measures else 0)
            graph = self._compute_for(one_pass.spec)
            with self.exchange.collecting(last_pass=number == len(passes)):
                pass_loss, terms, to_gather = graph(one_pass.inputs, factor, keys, measured_examples)
                loss_sum += float(pass_loss)
            self.graphs_run.add(graph)
            if measures:
                self._training_tally.add(one_pass.examples, 0, terms | {"loss": pass_loss})
            if to_gather:
                self._gathered.add(to_gather)
        if measures:
            self._training_tally.loss_terms += inputs.loss_terms
        return loss_sum

    def take_training_tally(self) -> Tally:
        """The sums that score this rank's training batches since the last call."""
        tally = self._training_tally
        self._training_tally = Tally()
        return tally

    def sum_over_ranks(self, signals: Signals) -> SummedGradients:
        """Waits until the gradients of `compute`, and `signals`, are summed over all ranks."""
        buckets, summed_signals = self.exchange.finish(signals)
        gathered = self._gathered.finish()
        return SummedGradients(
            buckets=buckets,
            factors=gathered.get("factors", {}),
            missed_labels=gathered.get("missed_labels", []),
            signals=summed_signals,
            exchanged_bytes=self.exchange.bytes_per_step + self._gathered.exchanged_bytes,
            overlap=self.exchange.overlap(),
        )

    def ascend(self, sums: list[tf.Tensor]) -> None:
        """Moves the weights to where the rule wants its second gradient."""
        assert self._ascend
        float(self._ascend(sums))

    def update(self, sums: list[tf.Tensor], learning_rate: float, factors: dict[str, Factors] | None = None) -> float:
        """Updates the weights, and returns the gradient's norm, or with `factors` a bound on it.

        If that is not finite, the weights stay as they were.
        """
        unscale = np.float32(1 / self._state.counters.loss_scale)
        norm = float(self._update(sums, factors or {}, np.float32(learning_rate), unscale))
        is_finite = bool(np.isfinite(norm))
        if is_finite:  # Otherwise the rule's part was left out, as it may be in float16's first steps.
            self.graphs_run.add(self._update)
        self.end_step(is_finite)
        return norm

    def unscaled(self, sums: list[tf.Tensor]) -> tuple[Gradients, float]:
        """The gradients as an update rule would get them, and their norm before clipping."""
        assert self._unscaled
        gradients, norm = self._unscaled(sums, np.float32(1 / self._state.counters.loss_scale))
        return {name: gradients[name] for name in self._workload.weights}, float(norm)

    def end_step(self, was_finite: bool) -> None:
        """Brings the running statistics, the rule and the loss scale up to date. Collective; `update` calls it."""
        self.statistics.update_means(was_finite)
        if was_finite:
            self._state.rule.after_update(self._ranks)
        if self._scales_loss:
            self._adjust_loss_scale(was_finite)

    def _adjust_loss_scale(self, was_finite: bool) -> None:
        """Halves it after an overflow, and doubles it after `growth_steps` steps without one."""
        counters = self._state.counters
        scaling = self._config.loss_scale
        if not was_finite:
            counters.loss_scale = max(1.0, counters.loss_scale / 2)
            counters.steps_since_overflow = 0
            return
        counters.steps_since_overflow += 1
        if counters.steps_since_overflow % scaling.growth_steps == 0:
            counters.loss_scale = min(scaling.initial, counters.loss_scale * 2)

    def _compute_for(self, spec: Inputs) -> Any:
        """The graph of a pass over such inputs. It is traced when it is first asked for."""
        key = tuple(tf.nest.flatten(spec))
        if key not in self._compute_by_spec:
            scalar = tf.TensorSpec([], tf.float32)
            keys = tf.TensorSpec([2], tf.uint32)
            self._compute_by_spec[key] = traced(self._compute_graph, spec, scalar, keys, scalar)
        return self._compute_by_spec[key]

    def _compute_graph(self, inputs: Inputs, factor: tf.Tensor, keys: tf.Tensor, examples: tf.Tensor) -> Any:
        """The forward and the backward pass. The gradients go into the buckets, and are not returned."""
        workload = self._workload
        weights = workload.weights
        loss_sum = workload.loss_sum(inputs, Dropout(keys))
        self.statistics.add(examples)
        # Unlike a tape, this builds each weight's gradient before it goes on to the layer below.
        gradients = dict(zip(weights, tf.gradients(loss_sum, list(weights.values()), factor), strict=True))
        for name, gradient in gradients.items():
            gradient.set_shape(weights[name].shape)
        whole = {name: gradient for name, gradient in gradients.items() if name not in self._as_factors}
        if not self._buckets:  # The graphs of other shapes fill the same ones.
            self._buckets = into_buckets(whole, self._config.exchange.buckets)
        hand_over(whole, self._buckets)
        to_gather: dict[str, Any] = {}
        if self._as_factors:
            to_gather["factors"] = {name: workload.factors[name] for name in self._as_factors}
        if workload.missed_labels:
            to_gather["missed_labels"] = workload.missed_labels
        return loss_sum, workload.training_terms, to_gather

    def _parted(self, sums: list[tf.Tensor]) -> Gradients:
        """Cuts the buckets into each weight's gradient."""
        gradients: Gradients = {}
        for bucket, vector in zip(self._buckets, sums, strict=True):
            gradients |= bucket.parted(vector)
        return gradients

    def _ascend_graph(self, sums: list[tf.Tensor]) -> tf.Tensor:
        def ascend(sums: list[tf.Tensor]) -> tf.Tensor:
            self._state.rule.ascend(self._parted(sums))
            return sums[0][0]

        return self._stage(ascend, sums)

    def _scaled(self, sums: list[tf.Tensor], unscale: tf.Tensor, norm: tf.Tensor) -> Gradients:
        """The gradients without the loss scale, and clipped."""
        clip_norm = self._config.optimizer.clip_norm
        if not (clip_norm or self._scales_loss):
            return self._parted(sums)
        factor = unscale
        if clip_norm:
            factor *= clip_norm / tf.maximum(norm, clip_norm)
        return self._parted([vector * factor for vector in sums])

    def _unscaled_graph(self, sums: list[tf.Tensor], unscale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
        def unscaled(sums: list[tf.Tensor], unscale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
            norm = tf.linalg.global_norm(sums) * unscale
            return self._scaled(sums, unscale, norm), norm

        return self._stage(unscaled, sums, unscale)

    def _update_graph(
        self, sums: list[tf.Tensor], factors: dict[str, Factors], learning_rate: tf.Tensor, unscale: tf.Tensor
    ) -> tf.Tensor:
        """Two stages with the condition between them, so that XLA's update has no branch and can work in place."""
        rule = self._state.rule
        if self._scales_loss:
            factors = {name: gradient.times(unscale) for name, gradient in factors.items()}

        def prepare(sums: list[tf.Tensor], unscale: tf.Tensor) -> tf.Tensor:
            rule.descend()
            norm = tf.linalg.global_norm(sums) * unscale
            for gradient in factors.values():
                norm += gradient.norm_bound
            return norm

        def apply(sums: list[tf.Tensor], unscale: tf.Tensor, norm: tf.Tensor, learning_rate: tf.Tensor) -> tf.Tensor:
            rule.apply(self._scaled(sums, unscale, norm) | factors, learning_rate)
            return tf.identity(norm)

        norm = self._stage(prepare, sums, unscale)
        return tf.cond(
            tf.math.is_finite(norm), lambda: self._stage(apply, sums, unscale, norm, learning_rate), lambda: norm
        )
