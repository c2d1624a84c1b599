"""What the image models share."""

import math
from abc import abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from hvbench.config.models import ImageModelConfig
from hvbench.data.digits import CLASSES
from hvbench.data.splits import Batch
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.stock import Kernels, Stage, directly
from hvbench.workloads.base import Inputs, SingleLabelWorkload, SmoothedTarget


class LayerShape(NamedTuple):
    kernel: tuple[int, ...]
    positions: int = 1
    """At how many places of an image the kernel is applied."""


Layers = dict[str, LayerShape]
"""A classifier's layers by name, from the input on. The last two are `hidden` and `output`."""


Config = TypeVar("Config", bound=ImageModelConfig)


class ImageWorkload(SingleLabelWorkload, Generic[Config]):
    config: Config

    def __init__(self, config: Config, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(dtype, seed, kernels, SmoothedTarget(CLASSES, config.label_smoothing))
        self.config = config

    @property
    def input_spec(self) -> Inputs:
        shape = [None, self.config.side, self.config.side, *self.config.pixel_shape]
        return {"pixels": tf.TensorSpec(shape, tf.uint8), "labels": tf.TensorSpec([None], tf.int32)}

    @abstractmethod
    def _features(self, pixels: tf.Tensor, dropout: Dropout, stage: Stage) -> tf.Tensor:
        """The first layers. Every op must be inside a call of `stage`, or XLA does not compile it."""

    @abstractmethod
    def _logits(self, features: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """The last layers, which make one stage with the loss."""

    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        def classify(features: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(self.target.losses(self._logits(features, dropout), inputs["labels"]))

        features = self._features(inputs["pixels"], dropout, self.kernels.stage)
        return self.kernels.stage(classify, features)

    def predictions(self, inputs: Inputs, dropout: Dropout | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        dropout = dropout or Dropout(None)
        features = self._features(inputs["pixels"], dropout, directly)
        return self._logits(features, dropout), inputs["labels"]


class ImageClassifier(ImageWorkload[ImageModelConfig]):
    """Convolutions, a hidden layer with dropout, and an output layer."""

    one_row_an_example = ("hidden/kernel", "output/kernel")

    def __init__(self, config: ImageModelConfig, layers: Layers, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, dtype, seed, kernels)
        self._layers = layers
        for name, shape in layers.items():
            kernel, bias = self._first_values(shape.kernel)
            self.add_weight(f"{name}/kernel", kernel)
            self.add_weight(f"{name}/bias", np.full(shape.kernel[-1], bias))

    @abstractmethod
    def _first_values(self, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
        """The initial values of a kernel of this shape, and the initial value of all its layer's biases."""

    @abstractmethod
    def _convolve(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor: ...

    def _features(self, pixels: tf.Tensor, dropout: Dropout, stage: Stage) -> tf.Tensor:
        return stage(self._convolutions, pixels)

    def _convolutions(self, pixels: tf.Tensor) -> tf.Tensor:
        values = tf.cast(pixels, self.dtype)[..., None] / 255
        for layer in list(self._layers)[:-2]:
            values = self._convolve(values, self.weight(f"{layer}/kernel"), self.weight(f"{layer}/bias"))
        return tf.reshape(values, [-1, self.weights["hidden/kernel"].shape[0]])

    def _logits(self, features: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        hidden = self.product(features, "hidden/kernel")
        hidden = self.kernels.relu_dropout(hidden, self.weight("hidden/bias"), dropout.mask(self.config.dropout))
        return tf.cast(self.product(hidden, "output/kernel"), tf.float32) + self.weight("output/bias")

    def flops(self, batch: Batch) -> float:
        products = [math.prod(shape.kernel) * shape.positions for shape in self._layers.values()]
        # Forward, kernel gradient and input gradient; the pixels need no gradient.
        return 2.0 * len(batch["labels"]) * (3 * sum(products) - products[0])
