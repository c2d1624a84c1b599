"""The three parts of a step: compute, exchange, update.

Each ends by reading a value back, so that on a GPU its kernels have finished when the loop reads the clock.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.batching import StepInput
from hvbench.kernels.dropout import Dropout, dropout_keys
from hvbench.kernels.factors import Factors, Vectors
from hvbench.optim.base import Ranks
from hvbench.probe.step_timer import StepTimer
from hvbench.training.evaluation.scores import Tally
from hvbench.training.exchange.allreduce import Exchange, Overlap, Signals
from hvbench.training.exchange.buckets import Bucket, Gradients, hand_over, into_buckets
from hvbench.training.exchange.factors import FactorChoice
from hvbench.training.exchange.gathered import Gathered, any_length
from hvbench.training.exchange.local_steps import LocalExchange
from hvbench.training.exchange.power_sgd import PowerSgdExchange, PowerSgdMemory
from hvbench.training.exchange.rule_ranks import RuleRanks
from hvbench.training.graphs import traced
from hvbench.training.padding import Padding
from hvbench.training.state import TrainingState
from hvbench.training.statistics import RunningStatistics
from hvbench.training.update import FactorsByWeight, UpdateGraphs
from hvbench.workloads.base import Inputs


@dataclass(kw_only=True)
class SummedGradients:
    """What an exchange gives every rank."""

    buckets: list[tf.Tensor]
    factors: FactorsByWeight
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
            factors=second.factors,
            exchanged_bytes=self.exchanged_bytes + second.exchanged_bytes,
            overlap=self.overlap + second.overlap,
        )


class StepFunctions:
    """The graphs of a step. The loop calls `compute`, `sum_over_ranks` and `update`, in that order."""

    def __init__(
        self,
        config: RunConfig,
        state: TrainingState,
        rank: int,
        as_factors: FactorChoice,
        padding: Padding,
        timer: StepTimer,
    ) -> None:
        """Traces the graphs. `timer` is for an exchange that computes and an update that exchanges."""
        workload = state.workload
        self._config = config
        self._state = state
        self._rank = rank
        self._workload = workload
        self._as_factors = as_factors
        self._padding = padding
        self._timer = timer
        self._gathered = Gathered()
        self._training_tally = Tally()
        self.graphs_run: set[object] = set()
        """The graphs that have run so far. XLA compiles each when it first runs."""
        fp16_wire = config.exchange.sends_gradients_in_fp16
        # Unscaled, small gradients would vanish on a float16 wire as they would in float16 arithmetic.
        self._scales_loss = workload.dtype == tf.float16 or fp16_wire
        if not self._scales_loss:
            state.counters.loss_scale = 1.0
        self._buckets: list[Bucket] = []
        self.statistics = RunningStatistics(workload)
        self._takes_local_steps = config.exchange.every_steps > 1
        # Under local steps the ranks' rules have different states, so no rank can do another's work.
        self._ranks = RuleRanks(timer) if hvd.size() > 1 and not self._takes_local_steps else Ranks()
        if config.exchange.is_exact:  # Otherwise the link is too slow to save arithmetic with.
            state.rule.share_work(self._ranks)
        self._gathered_spec: dict[str, Any] = {}
        self._compute_by_spec: dict[tuple[tf.TensorSpec, ...], Any] = {}
        self._compute_for(self._padding.usual_spec)
        factors_spec = self._gathered_spec.get("factors", {})
        self._graphs = UpdateGraphs(config, state.rule, self._buckets, factors_spec, self._scales_loss)
        self.exchange = self._make_exchange(fp16_wire)

    def _make_exchange(self, fp16_wire: bool) -> Exchange:
        memory = self._state.exchange_memory
        if isinstance(memory, PowerSgdMemory):
            return PowerSgdExchange(self._buckets, memory, lambda: self._state.counters.loss_scale)
        if self._takes_local_steps:
            return LocalExchange(self._buckets)
        gathered = self._gathered if self._gathered_spec else None
        return Exchange(self._buckets, self._config.exchange.mode == "wait_free", fp16_wire, gathered)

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
        loss_terms = inputs.loss_terms if self._takes_local_steps else inputs.global_loss_terms
        factor = np.float32(counters.loss_scale / loss_terms)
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
        sums = self.exchange.finish(signals, self._timer)
        gathered = self._gathered.take_joined()
        return SummedGradients(
            buckets=sums.buckets,
            factors=gathered.get("factors", {}),
            missed_labels=gathered.get("missed_labels", []),
            signals=sums.signals,
            exchanged_bytes=sums.exchanged_bytes,
            overlap=self.exchange.overlap(),
        )

    def ascend(self, sums: list[tf.Tensor], factors: FactorsByWeight | None = None) -> None:
        """Moves the weights to where the rule wants its second gradient."""
        assert self._graphs.ascend
        float(self._graphs.ascend(sums, factors or {}))

    def update(self, sums: list[tf.Tensor], learning_rate: float, factors: FactorsByWeight | None = None) -> float:
        """Updates the weights, and returns the gradient's norm, or with sparse `factors` a bound on it.

        If that is not finite, the weights stay as they were.
        """
        unscale = np.float32(1 / self._state.counters.loss_scale)
        norm = float(self._graphs.update(sums, factors or {}, np.float32(learning_rate), unscale))
        is_finite = bool(np.isfinite(norm))
        if is_finite:  # Otherwise the rule's part was left out, as it may be in float16's first steps.
            self.graphs_run.add(self._graphs.update)
        self.end_step(is_finite)
        return norm

    def take_bytes_of_the_rule(self) -> int:
        """What the rule has exchanged since the last call, to share out its work."""
        exchanged_bytes = self._ranks.exchanged_bytes
        self._ranks.exchanged_bytes = 0
        return exchanged_bytes

    def unscaled(self, sums: list[tf.Tensor]) -> tuple[Gradients, float]:
        """The gradients as an update rule would get them, and their norm before clipping."""
        assert self._graphs.unscaled
        gradients, norm = self._graphs.unscaled(sums, np.float32(1 / self._state.counters.loss_scale))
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
        loss_sum = workload.loss_sum(inputs, Dropout(keys))
        self.statistics.add(examples)
        whole, factors = self._gradients(loss_sum, factor)
        if not self._buckets:  # The graphs of other shapes fill the same ones.
            self._buckets = into_buckets(whole, self._config.exchange.buckets)
        hand_over(whole, self._buckets)
        to_gather: dict[str, Any] = {}
        if factors:
            to_gather["factors"] = factors
        if workload.missed_labels:
            to_gather["missed_labels"] = workload.missed_labels
        self._gathered_spec = any_length(to_gather)
        return loss_sum, workload.training_terms, to_gather

    def _gradients(self, loss_sum: tf.Tensor, factor: tf.Tensor) -> tuple[Gradients, FactorsByWeight]:
        """The backward pass: the gradients that travel whole, and those that travel as factors."""
        workload = self._workload
        # The errors of a dense layer's outputs stand in for its weight.
        sources = workload.weights | {name: workload.dense_products[name].outputs for name in self._as_factors.dense}
        # Unlike a tape, this builds each weight's gradient before it goes on to the layer below.
        gradients = dict(zip(sources, tf.gradients(loss_sum, list(sources.values()), factor), strict=True))
        for name, gradient in gradients.items():
            gradient.set_shape(sources[name].shape)
        factors = {name: workload.factors[name] for name in self._as_factors.touched_rows}
        for name in self._as_factors.dense:
            inputs = workload.dense_products[name].inputs
            factors[name] = Factors(Vectors.dense(inputs), Vectors.dense(gradients[name]))
        return {name: gradient for name, gradient in gradients.items() if name not in factors}, factors
