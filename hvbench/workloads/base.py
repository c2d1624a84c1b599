"""What the training loop needs from a model."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.data.splits import Batch
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.factors import Factors
from hvbench.kernels.packing import PaddedSize, exact_size
from hvbench.kernels.stock import Kernels

Inputs = dict[str, Any]
ThroughTables = Literal["hidden", "all"]


class Product(NamedTuple):
    inputs: tf.Tensor
    outputs: tf.Tensor


class Workload(ABC):
    """A model: its variables, its loss for training, and its terms for evaluation."""

    config: Any
    statistics_decay = 0.9
    one_row_an_example: tuple[str, ...] = ()
    """The matrices that `product` uses once a pass, with a row for each example. Their factors may be worth sending."""

    def __init__(self, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        self.dtype = dtype
        self.kernels = kernels
        self.weights: dict[str, tf.Variable] = {}
        """Plain float32 variables: Horovod cannot handle Keras 3's."""
        self.statistics: dict[str, tf.Variable] = {}
        """Running means, such as batch norm's. They are saved with the weights."""
        self.measured: dict[str, tf.Tensor] = {}
        """The values of `statistics` in the forward pass that was built last."""
        self.tables: dict[str, tf.Variable] = {}
        """Sparse layers' hash tables. They are saved beside the weights."""
        self.factors: dict[str, Factors] = {}
        """The gradients that also exist as factors, by weight, from the backward pass that was built last."""
        self.dense_products: dict[str, Product] = {}
        """The products with the matrices of `one_row_an_example`, from the forward pass that was built last."""
        self.training_terms: dict[str, tf.Tensor] = {}
        """Like `score_terms`, from the training pass that was built last."""
        self.missed_labels: list[tf.Tensor] = []
        """For sparse inference, from the training pass built last: the buckets that lacked a label, and the labels."""
        self.infers_sparsely = False
        """Whether a network's `sparse_inference_epoch` has ended. The tables' upkeep sets it."""
        self.random = np.random.default_rng(seed)

    @property
    @abstractmethod
    def input_spec(self) -> Inputs:
        """The shapes and types of what `inputs` returns."""

    @property
    def parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values())

    @property
    def through_tables(self) -> ThroughTables | None:
        """Which sparse layers `score_terms` now computes through their tables. None where it computes every neuron."""
        return None

    def add_weight(self, name: str, initial: np.ndarray) -> None:
        self.weights[name] = tf.Variable(initial.astype(np.float32, copy=False), name=name)

    def weight(self, name: str) -> tf.Tensor:
        """A weight as a tensor. Gather from this: after a gather, TensorFlow copies a variable at every read."""
        return tf.convert_to_tensor(self.weights[name])

    def product(self, values: tf.Tensor, name: str) -> tf.Tensor:
        """`values` times the weight `name`, in the model's precision."""
        if name not in self.one_row_an_example:
            return values @ tf.cast(self.weights[name], self.dtype)
        outputs = self.kernels.dense(values, self.weight(name))
        self.dense_products[name] = Product(values, outputs)
        return outputs

    def inputs(self, batch: Batch, padded_size: PaddedSize = exact_size) -> Inputs:
        """The batch as `input_spec` describes it. Only `loss_sum` takes inputs that were padded."""
        return batch

    @abstractmethod
    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        """The label-smoothed training loss, summed over its terms."""

    @abstractmethod
    def score_terms(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        """Each term's `loss` in evaluation, and whatever else a score can be made of, such as `correct`."""

    @abstractmethod
    def flops(self, batch: Batch) -> float:
        """The floating-point operations of the matrix products in a forward and backward pass, without padding."""

    def factor_sizes(self, batch: Batch) -> dict[str, float]:
        """How many numbers one example adds to each gradient in `factors`."""
        return {}


class SingleLabelWorkload(Workload):
    """A model whose loss has one right class for each term. A term is an image, or a target token."""

    def __init__(self, dtype: tf.DType, seed: int, kernels: Kernels, target: "SmoothedTarget") -> None:
        super().__init__(dtype, seed, kernels)
        self.target = target

    @abstractmethod
    def predictions(self, inputs: Inputs, dropout: Dropout | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Each term's float32 logits, and its label. Without `dropout`, as in evaluation."""

    def score_terms(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        logits, labels = self.predictions(inputs)
        return {
            "loss": self.target.losses(logits, labels),
            "cross_entropy": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
            "correct": tf.argmax(logits, axis=1, output_type=tf.int32) == labels,
        }


class SmoothedTarget:
    """A target with 1 - smoothing on the label, and the rest spread evenly over the other classes.

    The loss is the cross-entropy less the target's entropy, so that a perfect prediction scores 0.
    """

    def __init__(self, classes: int, smoothing: float) -> None:
        self.classes = classes
        self.on_label = 1 - smoothing
        self.on_others = smoothing / (classes - 1)
        self.entropy = -self.on_label * math.log(self.on_label)
        if self.on_others:
            self.entropy -= smoothing * math.log(self.on_others)

    def losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        log_probs = tf.nn.log_softmax(logits)
        on_label = tf.gather(log_probs, labels, batch_dims=1)
        on_all = tf.reduce_sum(log_probs, axis=1)
        return -(self.on_label - self.on_others) * on_label - self.on_others * on_all - self.entropy
