"""The `workload` that a submission is given. docs/submissions.md describes its public names."""

from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.load import checked
from hvbench.data.vocabulary import PAD
from hvbench.errors import UserError
from hvbench.optim.base import Gradients
from hvbench.spec import ForwardPassMode, LossType, ParameterType
from hvbench.training.submission.gradients import GradientSource, SubmissionBatch
from hvbench.workloads.base import SmoothedTarget

_TYPES_BY_ENDING = {
    "batch_norm/scale": ParameterType.BATCH_NORM_SCALE,
    "batch_norm/bias": ParameterType.BATCH_NORM_BIAS,
    "norm/scale": ParameterType.LAYER_NORM_SCALE,
    "norm/bias": ParameterType.LAYER_NORM_BIAS,
    "bias": ParameterType.BIAS,
    "embedding": ParameterType.EMBEDDING,
    "query_key_value": ParameterType.ATTENTION_QKV,
    "key_value": ParameterType.ATTENTION_KV,
    "query": ParameterType.ATTENTION_Q,
    "attention/output": ParameterType.ATTENTION_OUT,
}


class SubmissionWorkload:
    loss_type = LossType.SOFTMAX_CROSS_ENTROPY

    def __init__(self, source: GradientSource, step_hint: int, train_examples: int, global_batch_size: int) -> None:
        self._source = source
        self.step_hint = step_hint
        self.num_train_examples = train_examples
        self.global_batch_size = global_batch_size
        self.param_shapes = {name: tuple(weight.shape) for name, weight in source.workload.weights.items()}
        self.model_params_types = {name: _type_of(name, shape) for name, shape in self.param_shapes.items()}

    def configure(self, dropout_rate: float | None = None, label_smoothing: float | None = None) -> None:
        if self._source.has_begun:
            raise UserError("Call workload.configure in init_optimizer_state: after it the graphs are built.")
        workload = self._source.workload
        given = {"dropout": dropout_rate, "label_smoothing": label_smoothing}
        changed = workload.config.model_dump() | {key: value for key, value in given.items() if value is not None}
        workload.config = checked(type(workload.config), changed, "model", workload.config.name)
        workload.target = SmoothedTarget(workload.target.classes, workload.config.label_smoothing)

    def gradients(self, batch: SubmissionBatch, update_batch_norm: bool = True) -> tuple[float, Gradients]:
        if not tf.executing_eagerly():
            raise UserError("Call workload.gradients outside your tf.function, and hand its result in.")
        if batch.get("weights") is not None:
            raise UserError("workload.gradients takes no weights. Drop those examples, or use model_fn and loss_fn.")
        return self._source.gradients(batch, update_batch_norm)

    def model_fn(
        self,
        params: dict[str, Any],
        augmented_and_preprocessed_input_batch: SubmissionBatch,
        model_state: Any,
        mode: ForwardPassMode,
        rng: Any,
        update_batch_norm: bool = True,
        dropout_rate: float | None = None,
    ) -> tuple[tf.Tensor, Any]:
        weights = {name: tf.convert_to_tensor(params[name]) for name in self.param_shapes}
        keys = None
        if mode == ForwardPassMode.TRAIN:  # `rng` is the same on all ranks, and their dropout masks must differ.
            keys = tf.cast(rng, tf.uint32) + np.uint32(hvd.rank() << 20)
        batch = augmented_and_preprocessed_input_batch
        return self._source.logits(weights, batch, keys, bool(update_batch_norm), dropout_rate), model_state

    def loss_fn(
        self, label_batch: Any, logits_batch: tf.Tensor, mask_batch: Any = None, label_smoothing: float = 0.0
    ) -> dict[str, tf.Tensor]:
        labels = tf.convert_to_tensor(label_batch)
        counts = tf.ones_like(labels, tf.float32) if mask_batch is None else tf.cast(mask_batch, tf.float32)
        if self._source.is_text:  # The logits have no rows for padding.
            is_token = labels != PAD
            labels = labels[is_token]
            counts = counts[is_token]
        target = SmoothedTarget(self._source.workload.target.classes, label_smoothing)
        losses = target.losses(logits_batch, labels) * counts
        summed = tf.reduce_sum(losses)
        count = tf.reduce_sum(counts)
        self._source.note_loss(summed / count)
        return {"summed": summed, "n_valid_examples": count, "per_example": losses}


def _type_of(name: str, shape: tuple[int, ...]) -> ParameterType:
    for ending, kind in _TYPES_BY_ENDING.items():
        if name.endswith(ending):
            return kind
    return ParameterType.CONV_WEIGHT if len(shape) == 4 else ParameterType.WEIGHT
