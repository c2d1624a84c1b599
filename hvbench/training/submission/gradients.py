"""What computes behind a submission's `workload`, and keeps the account of its step."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.data.batching import StepInput
from hvbench.data.vocabulary import PAD
from hvbench.errors import UserError
from hvbench.kernels.dropout import Dropout
from hvbench.optim.base import Gradients
from hvbench.probe.step_timer import StepTimer
from hvbench.training.exchange.allreduce import Overlap, Signals
from hvbench.training.exchange.rule_ranks import total
from hvbench.training.step import StepFunctions
from hvbench.training.submission.code import StepSkipped
from hvbench.workloads.base import Inputs, SingleLabelWorkload
from hvbench.workloads.transformer.model import Transformer

SubmissionBatch = dict[str, Any]


@dataclass
class StepAccount:
    """What a submission has had computed in its current step."""

    computed: list[StepInput] = field(default_factory=list)
    """The batch of each call of `workload.gradients`."""
    is_finite: bool = True
    exchanged_bytes: int = 0
    overlap: Overlap | None = None
    # These three are of the first call of `workload.gradients`.
    mean_loss: float | None = None
    gradient_norm: float | None = None
    loss_scale: float | None = None


class GradientSource:
    """Serves a submission's two ways to a gradient: `workload.gradients`, and its own tape around `model_fn`."""

    def __init__(self, workload: SingleLabelWorkload) -> None:
        self.workload = workload
        self.is_text = isinstance(workload, Transformer)
        self.account = StepAccount()
        self.has_differentiated_model_fn = False
        self.has_begun = False
        self._batch_keys = ("source", "target") if self.is_text else ("pixels", "labels")
        self._passes = 1
        self._forward = tf.function(self._forward_graph, autograph=False, reduce_retracing=True)
        # (whether there is one, the loss): a variable, because it may be noted inside the submission's own graph.
        self._noted_loss = tf.Variable([0.0, 0.0])

    def begin(self, functions: StepFunctions, timer: StepTimer) -> None:
        """Makes it ready to compute. The graphs are built only after the submission has configured the workload."""
        self.functions = functions
        self._timer = timer
        self.has_begun = True

    def _require_begun(self) -> None:
        if not self.has_begun:
            raise UserError("The workload cannot compute yet in init_optimizer_state. Do that in the first step.")

    def begin_step(self) -> None:
        self.account = StepAccount()
        self._noted_loss.assign([0.0, 0.0], read_value=False)

    def note_loss(self, mean: tf.Tensor) -> None:
        """Keeps the first result of `loss_fn` in a step."""
        first = tf.where(self._noted_loss[0] > 0, self._noted_loss, tf.stack([1.0, tf.stop_gradient(mean)]))
        self._noted_loss.assign(first, read_value=False)

    def mean_loss(self) -> float | None:
        """This rank's first loss of the step, or None if the submission has computed none."""
        if self.account.mean_loss is not None:
            return self.account.mean_loss
        is_noted, loss = self._noted_loss.numpy().tolist()
        return loss if is_noted else None

    def batch_of(self, inputs: StepInput) -> SubmissionBatch:
        """A step's passes as the one batch that a submission gets."""
        self._passes = len(inputs.passes)
        input_key, target_key = self._batch_keys
        return {
            "inputs": _stacked([batch[input_key] for batch in inputs.passes]),
            "targets": _stacked([batch[target_key] for batch in inputs.passes]),
        }

    def gradients(self, batch: SubmissionBatch, measures: bool) -> tuple[float, Gradients]:
        """The mean loss over all ranks, and its gradients."""
        self._require_begun()
        functions = self.functions
        self._timer.lap("update_s")
        inputs = self._step_input(batch)
        self._timer.lap("wait_s")
        loss_sum = functions.compute(inputs, measures)
        self._timer.lap("compute_s")
        summed = functions.sum_over_ranks(Signals(loss_sum))
        self._timer.lap("wait_s")
        gradients, norm = functions.unscaled(summed.buckets)

        account = self.account
        account.exchanged_bytes += summed.exchanged_bytes
        account.overlap = account.overlap + summed.overlap if account.overlap else summed.overlap
        if not account.computed:
            account.mean_loss = loss_sum / inputs.loss_terms
            account.gradient_norm = norm
            account.loss_scale = functions.loss_scale
        account.computed.append(inputs)
        if not np.isfinite(norm):
            account.is_finite = False
            raise StepSkipped
        return summed.signals.loss_sum / inputs.global_loss_terms, gradients

    def logits(
        self, weights: Gradients, batch: SubmissionBatch, keys: tf.Tensor | None, measures: bool, dropout: float | None
    ) -> tf.Tensor:
        """The forward pass of `model_fn`. `keys` are for dropout, and None in evaluation."""
        self._require_begun()
        inputs = self._model_inputs(batch)
        return self._forward(self._with_exchanged_gradients(weights, inputs), inputs, keys, measures, dropout)

    def _step_input(self, batch: SubmissionBatch) -> StepInput:
        """Cuts the batch into passes and counts it anew, because the submission may have changed it. Collective."""
        inputs = np.asarray(batch["inputs"])
        targets = np.asarray(batch["targets"])
        examples = len(targets)
        if examples == 0:
            raise UserError("workload.gradients was given an empty batch. Each rank needs an example.")
        loss_terms = int(np.count_nonzero(targets != PAD)) if self.is_text else examples

        count = min(examples, self._passes)
        parts = zip(np.array_split(inputs, count), np.array_split(targets, count), strict=True)
        passes = [dict(zip(self._batch_keys, part, strict=True)) for part in parts]
        global_counts = [examples, loss_terms]
        if hvd.size() > 1:
            global_counts = total(np.array(global_counts), "batch").numpy().tolist()
        return StepInput(passes, examples, loss_terms, *global_counts)

    def _model_inputs(self, batch: SubmissionBatch) -> Inputs:
        """The batch as the model takes it. This also works inside the submission's own tf.function."""
        structure = self.workload.input_spec
        specs = tf.nest.flatten(structure)

        def packed(*arrays: np.ndarray) -> list[np.ndarray]:
            inputs = tf.nest.flatten(self.workload.inputs(dict(zip(self._batch_keys, arrays, strict=True))))
            return [np.asarray(value, spec.dtype.as_numpy_dtype) for value, spec in zip(inputs, specs, strict=True)]

        values = tf.numpy_function(packed, [batch["inputs"], batch["targets"]], [spec.dtype for spec in specs])
        shaped = [tf.ensure_shape(value, spec.shape) for value, spec in zip(values, specs, strict=True)]
        return tf.nest.pack_sequence_as(structure, shaped)

    def _forward_graph(
        self, weights: Gradients, inputs: Inputs, keys: tf.Tensor | None, measures: bool, dropout_rate: float | None
    ) -> tf.Tensor:
        with _using(self.workload, weights, dropout_rate):
            logits, labels = self.workload.predictions(inputs, Dropout(keys))
        if keys is not None and measures:
            self.functions.statistics.add(tf.cast(tf.size(labels), tf.float32))
        return logits

    def _with_exchanged_gradients(self, weights: Gradients, inputs: Inputs) -> Gradients:
        """Copies of the weights whose gradients are the mean over the ranks, each weighted by its terms of the loss."""
        loss_terms = tf.cast(tf.shape(inputs["labels"]), tf.float32)

        @tf.custom_gradient
        def same(*values: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
            def backward(*gradients: tf.Tensor) -> list[tf.Tensor]:
                flat = [tf.reshape(gradient, [-1]) for gradient in gradients]
                # The last value becomes the number of terms on all ranks.
                weighted = loss_terms * tf.concat([*flat, [1.0]], axis=0)
                summed = tf.py_function(self._timed_total, [weighted], tf.float32)
                parts = tf.split(summed[:-1] / summed[-1], [value.shape.num_elements() for value in values])
                return [tf.reshape(part, value.shape) for part, value in zip(parts, values, strict=True)]

            return list(map(tf.identity, values)), backward

        return dict(zip(weights, same(*weights.values()), strict=True))

    def _timed_total(self, vector: tf.Tensor) -> tf.Tensor:
        self.has_differentiated_model_fn = True
        self._timer.lap("compute_s")
        summed = total(vector, "of_model_fn")
        self._timer.lap("wait_s")
        if hvd.size() > 1:
            self.account.exchanged_bytes += vector.dtype.size * (len(vector) - 1)
        if not np.isfinite(summed).all():
            self.account.is_finite = False
        return summed


@contextlib.contextmanager
def _using(workload: SingleLabelWorkload, weights: Gradients, dropout_rate: float | None) -> Iterator[None]:
    """Inside the block, the workload computes with other weights and, if one is given, another dropout rate."""
    usual_weights = workload.weights
    usual_config = workload.config
    workload.weights = dict(weights)
    if dropout_rate is not None:
        workload.config = usual_config.model_copy(update={"dropout": dropout_rate})
    try:
        yield
    finally:
        workload.weights = usual_weights
        workload.config = usual_config


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    if parts[0].ndim == 2:  # Sentences, which each pass pads to its own longest.
        longest = max(part.shape[1] for part in parts)
        parts = [np.pad(part, [(0, 0), (0, longest - part.shape[1])], constant_values=PAD) for part in parts]
    return np.concatenate(parts)
