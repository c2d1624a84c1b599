"""A fully connected layer. Its input, its output or both may be sparse."""

from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from hvbench.config.networks import Layer
from hvbench.kernels.hash_tables import Choice, HashTables
from hvbench.kernels.sparse import Vectors

if TYPE_CHECKING:
    from hvbench.workloads.networks.network import Network

ACTIVATIONS = {"relu": tf.nn.relu, "softmax": tf.nn.softmax, "linear": tf.identity}


class FullyConnected:
    def __init__(self, network: "Network", name: str, inputs: int, config: Layer) -> None:
        self._network = network
        self.config = config
        self.sampling = config.sampling
        self.kernel_name = f"{name}/kernel"
        self._bias_name = f"{name}/bias"
        # What a step takes only a few of must be the rows: a sparse layer's neurons, or else the inputs.
        network.add_normal(self.kernel_name, (config.dim, inputs) if self.sampling else (inputs, config.dim))
        network.add_normal(self._bias_name, (config.dim,))
        kernel = network.weights[self.kernel_name]
        self.tables = HashTables(network.ops, self.sampling, kernel) if self.sampling else None

    def of_active(self, inputs: Vectors, choice: Choice) -> tf.Tensor:
        """Before the activation: [examples, active neurons]."""
        network = self._network
        dots = network.products.row_dots(
            network.weight(self.kernel_name), choice.active, inputs, network.keeper(self.kernel_name)
        )
        return dots + _gathered(network.weight(self._bias_name), choice.active)

    def of_all(self, inputs: Vectors) -> tf.Tensor:
        """Before the activation: [examples, neurons]."""
        network = self._network
        kernel = network.weight(self.kernel_name)
        bias = network.weight(self._bias_name)
        if inputs.is_dense:
            return tf.nn.bias_add(tf.matmul(inputs.values, kernel, transpose_b=bool(self.sampling)), bias)
        if not self.sampling:
            return tf.nn.bias_add(network.products.row_sums(kernel, inputs, network.keeper(self.kernel_name)), bias)
        # Only in evaluation. One product over the inputs that the batch has is far faster than one for each example.
        present, places = tf.unique(inputs.ids)
        shape = [tf.size(inputs.lengths), tf.size(present)]
        matrix = tf.scatter_nd(tf.stack([inputs.example_of_entry, places], axis=1), inputs.values, shape)
        return tf.nn.bias_add(tf.matmul(matrix, tf.gather(kernel, present, axis=1), transpose_b=True), bias)

    def draw_tables(self, random: np.random.RandomState, with_new_hashes: bool) -> None:
        if self.tables:
            if with_new_hashes:
                self.tables.draw_hashes(random)
            self.tables.fill(random)


def _gathered(vector: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """With a dense gradient."""

    @tf.custom_gradient
    def gather(vector: tf.Tensor) -> object:
        return tf.gather(vector, ids), lambda upstream: tf.math.unsorted_segment_sum(upstream, ids, vector.shape[0])

    return gather(vector)
