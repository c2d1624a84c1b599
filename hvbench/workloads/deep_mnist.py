"""Two convolutions with pooling, and two dense layers."""

import numpy as np
import tensorflow as tf

from hvbench.config.models import DeepMnistConfig
from hvbench.data.digits import CLASSES, SIDE
from hvbench.kernels.stock import Kernels
from hvbench.workloads.image_classifier import ImageClassifier, Layers, LayerShape

_LAYERS: Layers = {
    "conv1": LayerShape(kernel=(5, 5, 1, 32), positions=SIDE**2),
    "conv2": LayerShape(kernel=(5, 5, 32, 64), positions=(SIDE // 2) ** 2),
    "hidden": LayerShape(kernel=((SIDE // 4) ** 2 * 64, 1024)),
    "output": LayerShape(kernel=(1024, CLASSES)),
}


class DeepMnist(ImageClassifier):
    def __init__(self, config: DeepMnistConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, _LAYERS, dtype, seed, kernels)

    def _first_values(self, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
        """Kernels come from a normal distribution that is truncated at two deviations."""
        values = self.random.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = self.random.standard_normal(outside.sum())
        return 0.1 * values, 0.1

    def _convolve(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return self.kernels.convolve_pool(images, kernel, bias)
