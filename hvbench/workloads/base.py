"""What the training loop needs from a model."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import tensorflow as tf

from hvbench.data.splits import Batch

Tensors = dict[str, tf.Tensor]


class Dropout:
    """Masks depend only on `seed` and the order of calls, so a resumed run draws the same ones. None turns it off."""

    def __init__(self, seed: tf.Tensor | None) -> None:
        self._seed, self._calls = seed, 0

    def __call__(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or rate == 0:
            return values
        self._calls += 1
        seed = self._seed + tf.constant([0, self._calls], tf.int64)
        kept = tf.random.stateless_uniform(tf.shape(values), seed, alg="philox") >= rate
        return values * tf.cast(kept, values.dtype) * (1 / (1 - rate))


class Workload(ABC):
    batch_spec: ClassVar[dict[str, tf.TensorSpec]]

    def __init__(self, dtype: tf.DType, seed: int) -> None:
        self.dtype = dtype
        self.weights: dict[str, tf.Variable] = {}
        """Plain float32 variables: Horovod cannot handle Keras 3's."""
        self.random = np.random.default_rng(seed)

    @property
    def parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values())

    def add_weight(self, name: str, initial: np.ndarray) -> None:
        self.weights[name] = tf.Variable(initial.astype(np.float32), name=name)

    def weight(self, name: str) -> tf.Tensor:
        """In the precision of the arithmetic."""
        return tf.cast(self.weights[name], self.dtype)

    @abstractmethod
    def outputs(self, batch: Tensors, dropout: Dropout) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For each term of the loss: its label-smoothed loss, its float32 logits and its label."""

    @abstractmethod
    def flops(self, batch: Batch) -> float:
        """Of the matrix products in the forward and backward pass, padding left out."""


def smoothed_loss(logits: tf.Tensor, labels: tf.Tensor, label_lead: tf.Tensor, smoothing: float) -> tf.Tensor:
    """Cross-entropy against 1 - smoothing on the label and the rest spread evenly, less that target's own entropy.

    `label_lead` is the label's logit minus the mean logit. With it no dense target is needed.
    """
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    if smoothing == 0:
        return loss
    classes = logits.shape[-1]
    on_each_other = smoothing / (classes - 1)
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(on_each_other)
    return loss + on_each_other * classes * label_lead - entropy
