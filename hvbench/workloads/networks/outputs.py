"""A network's last layer against the labels: its losses and metrics, for each example."""

from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from hvbench.config.networks import NetworkConfig
from hvbench.kernels.hash_tables import Choice
from hvbench.kernels.sparse import Vectors
from hvbench.kernels.stock import Kernels
from hvbench.workloads.networks.layers import ACTIVATIONS


@dataclass(frozen=True)
class Outputs:
    config: NetworkConfig
    kernels: Kernels
    logits: tf.Tensor
    """[examples, columns], before the activation."""
    targets: Vectors
    """By column, and 0 in all others."""

    def losses(self) -> tf.Tensor:
        if self.config.loss == "cross_entropy":
            return self._cross_entropy()
        return self._squared_errors if self.config.loss == "mse" else self.error_norms()

    def error_norms(self) -> tf.Tensor:
        # The root has no gradient at 0.
        return tf.sqrt(tf.maximum(self._squared_errors, 1e-30))

    def is_correct(self) -> tf.Tensor:
        top = tf.gather(tf.argmax(self.logits, axis=1, output_type=tf.int32), self._examples)
        return self._per_example(tf.cast(top == self.targets.ids, tf.float32))

    def _cross_entropy(self) -> tf.Tensor:
        """The kernel takes one label for each example, in one pass over the logits. The others are put right after."""
        lengths = self.targets.lengths
        count = tf.shape(self.logits)[0]
        first = tf.where(
            lengths > 0, tf.gather(tf.pad(self.targets.ids, [[0, 1]]), tf.cumsum(lengths, exclusive=True)), -1
        )
        shares = tf.cast(self.targets.ids == tf.gather(first, self._examples), tf.float32) - self.targets.values

        @tf.custom_gradient
        def losses(logits: tf.Tensor) -> object:
            corrections = self._per_example(shares * tf.gather_nd(logits, self._places))
            with tf.control_dependencies([corrections]):  # So that the kernel may write over the logits.
                d_logits, of_first = self.kernels.cross_entropy(logits, first, 1.0, 0.0)

            def backward(upstream: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_add(d_logits, self._places, shares) * upstream[:, None]

            return tf.reshape(of_first + corrections, [count]), backward

        return losses(self.logits)

    @cached_property
    def _squared_errors(self) -> tf.Tensor:
        outputs = ACTIVATIONS[self.config.layers[-1].activation](self.logits)
        return tf.reduce_sum(tf.square(tf.tensor_scatter_nd_sub(outputs, self._places, self.targets.values)), axis=1)

    @cached_property
    def _examples(self) -> tf.Tensor:
        return self.targets.example_of_entry

    @cached_property
    def _places(self) -> tf.Tensor:
        return tf.stack([self._examples, self.targets.ids], axis=1)

    def _per_example(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self._examples, tf.size(self.targets.lengths))


def targets_among(active: tf.Tensor, targets: Vectors) -> Vectors:
    """By place among each example's `active` neurons. Those that are not there are left out."""
    examples = targets.example_of_entry
    matches = tf.gather(active, examples) == targets.ids[:, None]
    is_there = tf.reduce_any(matches, axis=1)
    places = tf.argmax(matches, axis=1, output_type=tf.int32)
    lengths = tf.math.unsorted_segment_sum(tf.cast(is_there, tf.int32), examples, tf.size(targets.lengths))
    return Vectors(lengths, tf.boolean_mask(places, is_there), tf.boolean_mask(targets.values, is_there))


def forced_targets(active: tf.Tensor, targets: Vectors) -> Vectors:
    """The same where the labels were put first. Of more labels than places, those that fit share the target."""
    lengths = tf.minimum(targets.lengths, active.shape[1])
    places = tf.ragged.range(lengths, row_splits_dtype=tf.int32).flat_values
    return Vectors(lengths, places, tf.repeat(1 / tf.cast(lengths, tf.float32), lengths))


def log_weights(choice: Choice, neurons: int) -> tf.Tensor:
    """Added to the logits, they make the softmax's sum an unbiased estimate of the sum over all neurons."""
    size = choice.active.shape[1]
    drawn = choice.drawn[:, None]
    each_stands_for = tf.cast((neurons - size + drawn) / tf.maximum(drawn, 1), tf.float32)
    return tf.where(tf.range(size) >= size - drawn, tf.math.log(each_stands_for), 0.0)
