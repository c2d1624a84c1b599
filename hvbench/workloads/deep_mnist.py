"""Two convolutions with pooling, and two dense layers."""

import math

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
_DRAWS_AT_A_TIME = 1 << 16


class DeepMnist(ImageClassifier):
    def __init__(self, config: DeepMnistConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, _LAYERS, dtype, seed, kernels)

    def _first_values(self, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
        """Kernels come from a normal distribution that is truncated at two deviations."""
        values = np.empty(math.prod(shape), np.float32)
        # In parts, because the draws are float64 and all of them would take more memory than a step does.
        starts = range(0, len(values), _DRAWS_AT_A_TIME)
        parts = (np.arange(start, min(start + _DRAWS_AT_A_TIME, len(values))) for start in starts)
        outside = np.concatenate([self._draw(values, places) for places in parts])
        while len(outside):
            outside = self._draw(values, outside)
        return values.reshape(shape), 0.1

    def _draw(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Draws the values at these places, and returns the places that must be drawn again."""
        draws = self.random.standard_normal(len(places))
        values[places] = 0.1 * draws
        return places[np.abs(draws) > 2]

    def _convolve(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return self.kernels.convolve_pool(images, kernel, bias)
