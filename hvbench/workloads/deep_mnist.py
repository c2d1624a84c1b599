"""Two convolutions and two dense layers."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from hvbench.config.models import DeepMnistConfig
from hvbench.data.digits import CLASSES, SIDE
from hvbench.data.splits import Batch
from hvbench.workloads.base import Dropout, Tensors, Workload, smoothed_loss

_POOLED_VALUES = (SIDE // 4) ** 2 * 64
# layer: (kernel shape, positions it is applied at)
_LAYERS = {
    "conv1": ((5, 5, 1, 32), SIDE**2),
    "conv2": ((5, 5, 32, 64), (SIDE // 2) ** 2),
    "hidden": ((_POOLED_VALUES, 1024), 1),
    "output": ((1024, CLASSES), 1),
}


class DeepMnist(Workload):
    batch_spec: ClassVar = {
        "pixels": tf.TensorSpec([None, SIDE, SIDE], tf.uint8),
        "labels": tf.TensorSpec([None], tf.int32),
    }

    def __init__(self, config: DeepMnistConfig, dtype: tf.DType, seed: int) -> None:
        super().__init__(dtype, seed)
        self.config = config
        for layer, (shape, _) in _LAYERS.items():
            self.add_weight(f"{layer}/kernel", 0.1 * self._truncated_normal(shape))
            self.add_weight(f"{layer}/bias", np.full(shape[-1], 0.1))

    def _truncated_normal(self, shape: tuple[int, ...]) -> np.ndarray:
        values = self.random.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = self.random.standard_normal(outside.sum())
        return values

    def outputs(self, batch: Tensors, dropout: Dropout) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        values = tf.cast(batch["pixels"], self.dtype)[..., None] / 255
        for layer in ("conv1", "conv2"):
            values = tf.nn.conv2d(values, self.weight(f"{layer}/kernel"), strides=1, padding="SAME")
            values = tf.nn.relu(tf.nn.bias_add(values, self.weight(f"{layer}/bias")))
            values = tf.nn.max_pool2d(values, ksize=2, strides=2, padding="SAME")
        hidden = tf.nn.relu(self._dense("hidden", tf.reshape(values, [-1, _POOLED_VALUES])))
        logits = tf.cast(self._dense("output", dropout(hidden, self.config.dropout)), tf.float32)
        labels = batch["labels"]
        label_lead = tf.reduce_sum(logits * (tf.one_hot(labels, CLASSES) - 1 / CLASSES), axis=1)
        return smoothed_loss(logits, labels, label_lead, self.config.label_smoothing), logits, labels

    def _dense(self, layer: str, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(values @ self.weight(f"{layer}/kernel"), self.weight(f"{layer}/bias"))

    def flops(self, batch: Batch) -> float:
        products = [math.prod(shape) * positions for shape, positions in _LAYERS.values()]
        # Forward, kernel gradient and input gradient; the pixels need no gradient.
        return 2.0 * len(batch["labels"]) * (3 * sum(products) - products[0])
