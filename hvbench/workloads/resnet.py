"""ResNet-18 for CIFAR-10: a 3 x 3 stem without pooling, and four stages of two basic blocks."""

import functools
import math

import numpy as np
import tensorflow as tf

from hvbench.config.models import CIFAR_SIDE, ResNetConfig
from hvbench.data.digits import CLASSES
from hvbench.data.splits import Batch
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.stock import Kernels, Stage
from hvbench.workloads.image_classifier import ImageWorkload

_PIXEL_MEAN = (0.49139968, 0.48215827, 0.44653124)
_PIXEL_DEVIATION = (0.24703233, 0.24348505, 0.26158768)
_PADDING = 4
_NORM_EPSILON = 1e-5


def _blocks() -> list[tuple[str, int, int]]:
    """The name, stage and stride of each block. Every stage after the first begins by halving the image."""
    blocks = []
    for stage in range(4):
        blocks.append((f"stage_{stage}/block_0", stage, 2 if stage > 0 else 1))
        blocks.append((f"stage_{stage}/block_1", stage, 1))
    return blocks


_BLOCKS = _blocks()

Measured = dict[str, tf.Tensor]


def augmented(pixels: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Each image shifted by up to 4 pixels, with black coming in, and half of them mirrored."""
    draws = tf.random.stateless_uniform([3, tf.shape(pixels)[0], 1], tf.cast(keys, tf.int64), 0, 1 << 20, tf.int32)
    places = tf.range(CIFAR_SIDE)
    shifts = draws[:2] % (2 * _PADDING + 1)
    rows = shifts[0] + places
    columns = shifts[1] + tf.where(draws[2] % 2 == 1, places[::-1], places)
    padded = tf.pad(pixels, [[0, 0], [_PADDING] * 2, [_PADDING] * 2, [0, 0]])
    return tf.gather(tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)


class ResNet(ImageWorkload[ResNetConfig]):
    def __init__(self, config: ResNetConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, dtype, seed, kernels)
        self._products: list[int] = []
        inputs = self._add_convolution("stem", 3, 3, 0)
        for block, stage, stride in _BLOCKS:
            if stride > 1:
                self._add_convolution(f"{block}/shortcut", 1, inputs, stage)
            inputs = self._add_convolution(f"{block}/first", 3, inputs, stage)
            self._add_convolution(f"{block}/second", 3, inputs, stage)
        self.add_weight("output/kernel", self.random.normal(0, inputs**-0.5, (inputs, CLASSES)))
        self.add_weight("output/bias", np.zeros(CLASSES))
        self._products.append(inputs * CLASSES)

    def _add_convolution(self, name: str, side: int, inputs: int, stage: int) -> int:
        """Adds the variables of a convolution and its batch norm, and returns its number of output channels."""
        outputs = self.config.width * 2**stage
        shape = (side, side, inputs, outputs)
        self.add_weight(f"{name}/kernel", self.random.normal(0, math.sqrt(2 / (side**2 * outputs)), shape))
        # Each block starts as the identity.
        initial_scale = 0.0 if name.endswith("second") else 1.0
        self.add_weight(f"{name}/batch_norm/scale", np.full(outputs, initial_scale))
        self.add_weight(f"{name}/batch_norm/bias", np.zeros(outputs))
        self.statistics[f"{name}/batch_norm/mean"] = tf.Variable(tf.zeros([outputs]))
        self.statistics[f"{name}/batch_norm/variance"] = tf.Variable(tf.ones([outputs]))
        self._products.append(math.prod(shape) * (CIFAR_SIDE >> stage) ** 2)
        return outputs

    def _features(self, pixels: tf.Tensor, dropout: Dropout, stage: Stage) -> tf.Tensor:
        training = dropout.keys is not None
        # Only what a stage returns can be used outside it, so each returns its batch norms' statistics too.
        values, self.measured = stage(functools.partial(self._stem, dropout.keys), pixels)
        for block, _, stride in _BLOCKS:
            values, measured = stage(functools.partial(self._block, block, stride, training), values)
            self.measured |= measured
        return values

    def _stem(self, keys: tf.Tensor | None, pixels: tf.Tensor) -> tuple[tf.Tensor, Measured]:
        training = keys is not None
        pixels = tf.cast(pixels, tf.float32)
        if training and self.config.augment:
            pixels = augmented(pixels, keys)
        values = tf.cast((pixels / 255 - _PIXEL_MEAN) / _PIXEL_DEVIATION, self.dtype)
        measured: Measured = {}
        return tf.nn.relu(self._convolve("stem", values, 1, training, measured)), measured

    def _block(self, block: str, stride: int, training: bool, values: tf.Tensor) -> tuple[tf.Tensor, Measured]:
        measured: Measured = {}
        branch = tf.nn.relu(self._convolve(f"{block}/first", values, stride, training, measured))
        shortcut = values
        if stride > 1:
            shortcut = self._convolve(f"{block}/shortcut", values, stride, training, measured)
        branch = self._convolve(f"{block}/second", branch, 1, training, measured)
        return tf.nn.relu(shortcut + branch), measured

    def _logits(self, features: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        pooled = tf.reduce_mean(tf.cast(features, tf.float32), axis=[1, 2])
        pooled = dropout.mask(self.config.dropout).apply(pooled)
        return pooled @ self.weight("output/kernel") + self.weight("output/bias")

    def _convolve(self, name: str, values: tf.Tensor, stride: int, training: bool, measured: Measured) -> tf.Tensor:
        """A convolution and its batch norm, whose statistics go into `measured`. Training norms over this pass."""
        kernel = tf.cast(self.weight(f"{name}/kernel"), self.dtype)
        norm = f"{name}/batch_norm"
        edge = [kernel.shape[0] // 2] * 2
        values = tf.nn.conv2d(values, kernel, stride, [[0, 0], edge, edge, [0, 0]])
        running_statistics = {} if training else {key: self.statistics[f"{norm}/{key}"] for key in ("mean", "variance")}
        scale = self.weight(f"{norm}/scale")
        bias = self.weight(f"{norm}/bias")
        values, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            values, scale, bias, **running_statistics, epsilon=_NORM_EPSILON, is_training=training
        )
        measured[f"{norm}/mean"] = mean
        measured[f"{norm}/variance"] = variance
        return values

    def flops(self, batch: Batch) -> float:
        return 2.0 * len(batch["labels"]) * (3 * sum(self._products) - self._products[0])
