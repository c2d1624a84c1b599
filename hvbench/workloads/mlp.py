"""AlgoPerf's MNIST network: one hidden layer of sigmoids."""

import numpy as np
import tensorflow as tf

from hvbench.config.models import MnistMlpConfig
from hvbench.data.digits import CLASSES, SIDE
from hvbench.data.splits import Batch
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.stock import Kernels, Stage
from hvbench.workloads.image_classifier import ImageWorkload

_PIXEL_MEAN = 0.1307
_PIXEL_DEVIATION = 0.3081


class MnistMlp(ImageWorkload[MnistMlpConfig]):
    one_row_an_example = ("hidden/kernel", "output/kernel")

    def __init__(self, config: MnistMlpConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, dtype, seed, kernels)
        self._add_layer("hidden", SIDE**2, config.hidden)
        self._add_layer("output", config.hidden, CLASSES)

    def _add_layer(self, name: str, inputs: int, outputs: int) -> None:
        self.add_weight(f"{name}/kernel", self.random.normal(0, inputs**-0.5, (inputs, outputs)))
        self.add_weight(f"{name}/bias", np.zeros(outputs))

    def _features(self, pixels: tf.Tensor, dropout: Dropout, stage: Stage) -> tf.Tensor:
        return stage(self._hidden_layer, pixels)

    def _hidden_layer(self, pixels: tf.Tensor) -> tf.Tensor:
        brightness = tf.cast(tf.reshape(pixels, [-1, SIDE**2]), tf.float32) / 255
        normal = (brightness - _PIXEL_MEAN) / _PIXEL_DEVIATION
        hidden = self.product(tf.cast(normal, self.dtype), "hidden/kernel")
        return tf.sigmoid(hidden + tf.cast(self.weight("hidden/bias"), self.dtype))

    def _logits(self, features: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        hidden = dropout.mask(self.config.dropout).apply(features)
        return tf.cast(self.product(hidden, "output/kernel"), tf.float32) + self.weight("output/bias")

    def flops(self, batch: Batch) -> float:
        return 2.0 * len(batch["labels"]) * self.config.hidden * (2 * SIDE**2 + 3 * CLASSES)
