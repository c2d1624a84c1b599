"""What computes behind a submission's `workload`, and keeps the account of its step."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.data.batching import StepInput
from hvbench.data.vocabulary import PAD
from hvbench.errors import UserError
from hvbench.kernels.dropout import Dropout
from hvbench.optim.base import Gradients
from hvbench.recording.stopwatch import Stopwatch
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.step import StepFunctions, total
from hvbench.training.submission.code import StepSkipped
from hvbench.workloads.base import Inputs, SingleLabelWorkload
from hvbench.workloads.transformer.model import Transformer

SubmissionBatch = dict[str, Any]


class GradientSource:
    def __init__(self, workload: SingleLabelWorkload) -> None:
        self.workload, self.is_text = workload, isinstance(workload, Transformer)
        self.functions: StepFunctions | None = None
        self.has_differentiated_model_fn = False
        self._keys, self._passes = ("source", "target") if self.is_text else ("pixels", "labels"), 1
        self._forward = tf.function(self._forward_graph, autograph=False, reduce_retracing=True)
        # (whether there is one, the loss): a variable, because it may be noted inside the submission's own graph.
        self._noted_loss = tf.Variable([0.0, 0.0])

    def begin_step(self, watch: Stopwatch) -> None:
        self._watch, self.was_finite = watch, True
        self.computed: list[StepInput] = []
        self.columns: dict[str, float | None] = {"exchanged_bytes": 0}
        self._first_loss: float | None = None
        self._noted_loss.assign([0.0, 0.0], read_value=False)

    def note_loss(self, mean: tf.Tensor) -> None:
        first = tf.where(self._noted_loss[0] > 0, self._noted_loss, tf.stack([1.0, tf.stop_gradient(mean)]))
        self._noted_loss.assign(first, read_value=False)

    def mean_loss(self) -> float | None:
        """This rank's first of the step."""
        if self._first_loss is not None:
            return self._first_loss
        is_noted, loss = self._noted_loss.numpy().tolist()
        return loss if is_noted else None

    def batch_of(self, inputs: StepInput) -> SubmissionBatch:
        self._passes = len(inputs.passes)
        parts = ([own[key] for own in inputs.passes] for key in self._keys)
        return dict(zip(("inputs", "targets"), map(_stacked, parts), strict=True))

    def gradients(self, batch: SubmissionBatch, measures: bool) -> tuple[float, Gradients]:
        functions, watch = self._built(), self._watch
        watch.lap("update_s")
        inputs = self._step_input(batch)
        watch.lap("wait_s")
        loss_sum = functions.compute(inputs, measures)
        watch.lap("compute_s")
        sums, signals = functions.exchange.finish(Signals(loss_sum))
        watch.lap("wait_s")
        gradients, norm = functions.unscaled(sums)
        self._add(functions.exchange.overlap() | {"exchanged_bytes": functions.exchange.bytes_per_step})
        if not self.computed:
            self._first_loss = loss_sum / inputs.loss_terms
            self.columns |= {"gradient_norm": norm, "loss_scale": functions.loss_scale}
        self.computed.append(inputs)
        if not np.isfinite(norm):
            self.was_finite = False
            raise StepSkipped
        return signals.loss_sum / inputs.global_loss_terms, gradients

    def logits(
        self, weights: Gradients, batch: SubmissionBatch, keys: tf.Tensor | None, measures: bool, dropout: float | None
    ) -> tf.Tensor:
        self._built()
        inputs = self._inputs(batch)
        return self._forward(self._exchanged(weights, inputs), inputs, keys, measures, dropout)

    def _built(self) -> StepFunctions:
        if not self.functions:
            raise UserError("The workload cannot compute yet in init_optimizer_state. Do that in the first step.")
        return self.functions

    def _add(self, amounts: dict[str, float]) -> None:
        self.columns |= {key: (self.columns.get(key) or 0) + amount for key, amount in amounts.items()}

    def _step_input(self, batch: SubmissionBatch) -> StepInput:
        """Counted anew, because the submission may have changed the batch."""
        arrays = [np.asarray(batch[key]) for key in ("inputs", "targets")]
        if not (examples := len(arrays[1])):
            raise UserError("workload.gradients was given an empty batch. Each rank needs an example.")
        terms = int(np.count_nonzero(arrays[1] != PAD)) if self.is_text else examples
        cut = zip(*(np.array_split(array, min(examples, self._passes)) for array in arrays), strict=True)
        of_all = total(np.array([examples, terms]), "batch").numpy().tolist() if hvd.size() > 1 else (examples, terms)
        return StepInput([dict(zip(self._keys, own, strict=True)) for own in cut], examples, terms, *of_all)

    def _inputs(self, batch: SubmissionBatch) -> Inputs:
        """In the submission's own tf.function too."""
        spec = self.workload.input_spec
        specs, arrays = tf.nest.flatten(spec), [batch["inputs"], batch["targets"]]

        def packed(*own: np.ndarray) -> list[np.ndarray]:
            inputs = tf.nest.flatten(self.workload.inputs(dict(zip(self._keys, own, strict=True))))
            return [np.asarray(value, kind.dtype.as_numpy_dtype) for value, kind in zip(inputs, specs, strict=True)]

        values = tf.numpy_function(packed, arrays, [kind.dtype for kind in specs])
        shaped = [tf.ensure_shape(value, kind.shape) for value, kind in zip(values, specs, strict=True)]
        return tf.nest.pack_sequence_as(spec, shaped)

    def _forward_graph(
        self, weights: Gradients, inputs: Inputs, keys: tf.Tensor | None, measures: bool, dropout_rate: float | None
    ) -> tf.Tensor:
        with _standing_in(self.workload, weights, dropout_rate):
            logits, labels = self.workload.predictions(inputs, Dropout(keys))
        if keys is not None and measures:
            self._built().statistics.add(tf.cast(tf.size(labels), tf.float32))
        return logits

    def _exchanged(self, weights: Gradients, inputs: Inputs) -> Gradients:
        """The same weights. Their gradients become the mean over the ranks, each weighted by its terms of the loss."""
        terms = tf.cast(tf.shape(inputs["labels"]), tf.float32)

        @tf.custom_gradient
        def same(*values: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
            def backward(*gradients: tf.Tensor) -> list[tf.Tensor]:
                own = terms * tf.concat([*(tf.reshape(gradient, [-1]) for gradient in gradients), [1.0]], axis=0)
                summed = tf.py_function(self._timed_total, [own], tf.float32)
                parts = tf.split(summed[:-1] / summed[-1], [value.shape.num_elements() for value in values])
                return [tf.reshape(part, value.shape) for part, value in zip(parts, values, strict=True)]

            return list(map(tf.identity, values)), backward

        return dict(zip(weights, same(*weights.values()), strict=True))

    def _timed_total(self, own: tf.Tensor) -> tf.Tensor:
        self.has_differentiated_model_fn = True
        self._watch.lap("compute_s")
        summed = total(own, "of_model_fn")
        self._watch.lap("wait_s")
        self._add({"exchanged_bytes": own.dtype.size * (len(own) - 1) * (hvd.size() > 1)})
        self.was_finite &= bool(np.isfinite(summed).all())
        return summed


@contextlib.contextmanager
def _standing_in(workload: SingleLabelWorkload, weights: Gradients, dropout_rate: float | None) -> Iterator[None]:
    own = workload.weights, workload.config
    workload.weights = dict(weights)
    workload.config = workload.config.model_copy(update={} if dropout_rate is None else {"dropout": dropout_rate})
    try:
        yield
    finally:
        workload.weights, workload.config = own


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    if parts[0].ndim == 2:  # Sentences, which each pass pads to its own longest.
        longest = max(part.shape[1] for part in parts)
        parts = [np.pad(part, [(0, 0), (0, longest - part.shape[1])], constant_values=PAD) for part in parts]
    return np.concatenate(parts)
