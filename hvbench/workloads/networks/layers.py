"""A fully connected layer. Its input, its output or both may be sparse."""

from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.config.networks import Layer
from hvbench.kernels.factors import Factors, Vectors
from hvbench.kernels.hash_tables import Choice, HashTables
from hvbench.kernels.sparse import KeepFactors, SparseProducts
from hvbench.workloads.base import Workload

ACTIVATIONS = {"relu": tf.nn.relu, "softmax": tf.nn.softmax, "linear": tf.identity}
_INITIAL_DEVIATION = 0.01


def add_normal_weight(model: Workload, name: str, shape: tuple[int, ...]) -> None:
    """Gives the model a weight that is initialised as in Bolt."""
    values = model.random.standard_normal(shape, np.float32)
    values *= _INITIAL_DEVIATION
    model.add_weight(name, values)


def factor_keeper(model: Workload, name: str) -> KeepFactors:
    """A function that stores the gradient of the weight `name` in the model's `factors`."""

    def keep(factors: Factors) -> None:
        model.factors[name] = factors

    return keep


class FullyConnected:
    """One layer, whose weights belong to `model`. `ops` is the library of compiled kernels."""

    def __init__(self, model: Workload, ops: Any, name: str, inputs: int, config: Layer) -> None:
        self._model = model
        self._products = SparseProducts(ops)
        self.input_width = inputs
        self.config = config
        self.sampling = config.sampling
        self.kernel_name = f"{name}/kernel"
        self._bias_name = f"{name}/bias"
        self._keep_factors = factor_keeper(model, self.kernel_name)
        # What a step takes only a few of must be the rows: a sparse layer's neurons, or else the inputs.
        kernel_shape = (config.dim, inputs) if self.sampling else (inputs, config.dim)
        add_normal_weight(model, self.kernel_name, kernel_shape)
        add_normal_weight(model, self._bias_name, (config.dim,))
        kernel = model.weights[self.kernel_name]
        self.tables = HashTables(ops, self.sampling, kernel) if self.sampling else None

    def of_active(self, inputs: Vectors, choice: Choice) -> tf.Tensor:
        """The values of the chosen neurons before the activation, as [examples, active neurons]."""
        kernel = self._model.weight(self.kernel_name)
        dots = self._products.row_dots(kernel, choice.active, inputs, self._keep_factors)
        return dots + _gathered(self._model.weight(self._bias_name), choice.active)

    def of_all(self, inputs: Vectors) -> tf.Tensor:
        """The values of all neurons before the activation, as [examples, neurons]."""
        kernel = self._model.weight(self.kernel_name)
        bias = self._model.weight(self._bias_name)
        if inputs.is_dense:
            return tf.nn.bias_add(tf.matmul(inputs.values, kernel, transpose_b=bool(self.sampling)), bias)
        if not self.sampling:
            return tf.nn.bias_add(self._products.row_sums(kernel, inputs, self._keep_factors), bias)
        # Only in evaluation. One product over the inputs that the batch has is far faster than one for each example.
        present, places = tf.unique(inputs.ids)
        shape = [tf.size(inputs.lengths), tf.size(present)]
        matrix = tf.scatter_nd(tf.stack([inputs.example_of_entry, places], axis=1), inputs.values, shape)
        return tf.nn.bias_add(tf.matmul(matrix, tf.gather(kernel, present, axis=1), transpose_b=True), bias)

    def draw_tables(self, random: np.random.RandomState, with_new_hashes: bool) -> None:
        """Fills a sparse layer's tables anew. A dense layer has none."""
        if self.tables:
            if with_new_hashes:
                self.tables.draw_hashes(random)
            self.tables.fill(random)


def _gathered(vector: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """tf.gather with a dense gradient."""

    @tf.custom_gradient
    def gather(vector: tf.Tensor) -> object:
        return tf.gather(vector, ids), lambda upstream: tf.math.unsorted_segment_sum(upstream, ids, vector.shape[0])

    return gather(vector)
