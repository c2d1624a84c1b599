"""Unpadded convolutions without pooling, then two dense layers. Nearly all weights are in the first dense layer."""

import math

import numpy as np
import tensorflow as tf

from hvbench.config.models import SmallCnnConfig
from hvbench.data.digits import CLASSES
from hvbench.kernels.stock import Kernels
from hvbench.workloads.image_classifier import ImageClassifier, Layers, LayerShape


class SmallCnn(ImageClassifier):
    def __init__(self, config: SmallCnnConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, _layers(config), dtype, seed, kernels)

    def _first_values(self, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
        return self.random.normal(0, math.sqrt(2 / math.prod(shape[:-1])), shape), 0.0

    def _convolve(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        values = tf.nn.conv2d(images, tf.cast(kernel, self.dtype), strides=1, padding="VALID")
        return tf.nn.relu(tf.nn.bias_add(values, tf.cast(bias, self.dtype)))


def _layers(config: SmallCnnConfig) -> Layers:
    layers: Layers = {}
    side = config.side
    channels = 1
    width = config.kernel_side
    for number, filters in enumerate(config.filters, 1):
        side -= width - 1
        layers[f"conv{number}"] = LayerShape(kernel=(width, width, channels, filters), positions=side**2)
        channels = filters
    layers["hidden"] = LayerShape(kernel=(config.features, config.hidden))
    layers["output"] = LayerShape(kernel=(config.hidden, CLASSES))
    return layers
