"""Two convolutions and two dense layers."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from hvbench.config.models import DeepMnistConfig
from hvbench.data.digits import CLASSES, SIDE
from hvbench.data.splits import Batch
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.stock import Kernels
from hvbench.workloads.base import Inputs, SmoothedTarget, Workload

_POOLED_VALUES = (SIDE // 4) ** 2 * 64
# layer: (kernel shape, positions it is applied at)
_LAYERS = {
    "conv1": ((5, 5, 1, 32), SIDE**2),
    "conv2": ((5, 5, 32, 64), (SIDE // 2) ** 2),
    "hidden": ((_POOLED_VALUES, 1024), 1),
    "output": ((1024, CLASSES), 1),
}


class DeepMnist(Workload):
    input_spec: ClassVar = {
        "pixels": tf.TensorSpec([None, SIDE, SIDE], tf.uint8),
        "labels": tf.TensorSpec([None], tf.int32),
    }

    def __init__(self, config: DeepMnistConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(dtype, seed, kernels, SmoothedTarget(CLASSES, config.label_smoothing))
        self.config = config
        for layer, (shape, _) in _LAYERS.items():
            self.add_weight(f"{layer}/kernel", 0.1 * self._truncated_normal(shape))
            self.add_weight(f"{layer}/bias", np.full(shape[-1], 0.1))

    def _truncated_normal(self, shape: tuple[int, ...]) -> np.ndarray:
        values = self.random.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = self.random.standard_normal(outside.sum())
        return values

    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        def classify(features: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(self.target.losses(self._logits(features, dropout), inputs["labels"]))

        return self.kernels.stage(classify, self.kernels.stage(self._features, inputs["pixels"]))

    def predictions(self, inputs: Inputs) -> tuple[tf.Tensor, tf.Tensor]:
        return self._logits(self._features(inputs["pixels"]), Dropout(None)), inputs["labels"]

    def _features(self, pixels: tf.Tensor) -> tf.Tensor:
        values = tf.cast(pixels, self.dtype)[..., None] / 255
        for layer in ("conv1", "conv2"):
            values = self.kernels.convolve_pool(values, self.weight(f"{layer}/kernel"), self.weight(f"{layer}/bias"))
        return tf.reshape(values, [-1, _POOLED_VALUES])

    def _logits(self, features: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        hidden = self.product(features, "hidden/kernel")
        hidden = self.kernels.relu_dropout(hidden, self.weight("hidden/bias"), dropout.mask(self.config.dropout))
        return tf.cast(self.product(hidden, "output/kernel"), tf.float32) + self.weight("output/bias")

    def flops(self, batch: Batch) -> float:
        products = [math.prod(shape) * positions for shape, positions in _LAYERS.values()]
        # Forward, kernel gradient and input gradient; the pixels need no gradient.
        return 2.0 * len(batch["labels"]) * (3 * sum(products) - products[0])
