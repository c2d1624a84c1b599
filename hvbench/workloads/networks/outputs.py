"""A network's last layer against the labels: its losses and metrics, for each example."""

from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from hvbench.config.networks import NetworkConfig
from hvbench.kernels.factors import Vectors
from hvbench.kernels.hash_tables import Choice
from hvbench.kernels.stock import Kernels
from hvbench.workloads.networks.layers import ACTIVATIONS


@dataclass(frozen=True)
class Outputs:
    config: NetworkConfig
    kernels: Kernels
    logits: tf.Tensor
    """[examples, columns], before the activation."""
    targets: Vectors
    """The target of each example, whose ids are columns of `logits`. It is 0 in all other columns."""

    def losses(self) -> tf.Tensor:
        if self.config.loss == "cross_entropy":
            return self._cross_entropy()
        if self.config.loss == "mse":
            return self._squared_errors
        return self.error_norms()

    def error_norms(self) -> tf.Tensor:
        # The root has no gradient at 0.
        return tf.sqrt(tf.maximum(self._squared_errors, 1e-30))

    def is_correct(self) -> tf.Tensor:
        top = tf.gather(tf.argmax(self.logits, axis=1, output_type=tf.int32), self._examples)
        return self._per_example(tf.cast(top == self.targets.ids, tf.float32))

    def _cross_entropy(self) -> tf.Tensor:
        """The cross-entropy of examples that may have several labels.

        The kernel takes each example's first label, in one pass over the logits. A correction for the difference
        between that target and the true one is added afterwards.
        """
        lengths = self.targets.lengths
        count = tf.shape(self.logits)[0]
        starts = tf.cumsum(lengths, exclusive=True)
        padded_ids = tf.pad(self.targets.ids, [[0, 1]])  # A last example without labels starts past the end.
        first_labels = tf.where(lengths > 0, tf.gather(padded_ids, starts), -1)
        is_first = self.targets.ids == tf.gather(first_labels, self._examples)
        target_errors = tf.cast(is_first, tf.float32) - self.targets.values

        @tf.custom_gradient
        def losses(logits: tf.Tensor) -> object:
            corrections = self._per_example(target_errors * tf.gather_nd(logits, self._places))
            with tf.control_dependencies([corrections]):  # So that the kernel may write over the logits.
                d_logits, first_label_losses = self.kernels.cross_entropy(logits, first_labels, 1.0, 0.0)

            def backward(upstream: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_add(d_logits, self._places, target_errors) * upstream[:, None]

            return tf.reshape(first_label_losses + corrections, [count]), backward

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
    """The targets, with each id replaced by its place among the example's `active` neurons, or left out if absent."""
    examples = targets.example_of_entry
    matches = tf.gather(active, examples) == targets.ids[:, None]
    is_there = tf.reduce_any(matches, axis=1)
    places = tf.argmax(matches, axis=1, output_type=tf.int32)
    lengths = tf.math.unsorted_segment_sum(tf.cast(is_there, tf.int32), examples, tf.size(targets.lengths))
    return Vectors(lengths, tf.boolean_mask(places, is_there), tf.boolean_mask(targets.values, is_there))


def forced_targets(active: tf.Tensor, targets: Vectors) -> Vectors:
    """The targets by place among `active` neurons that begin with the labels.

    If an example has more labels than places, those that fit share the target.
    """
    lengths = tf.minimum(targets.lengths, active.shape[1])
    places = tf.ragged.range(lengths, row_splits_dtype=tf.int32).flat_values
    return Vectors(lengths, places, tf.repeat(1 / tf.cast(lengths, tf.float32), lengths))


def log_weights(choice: Choice, neurons: int) -> tf.Tensor:
    """Terms for the active logits that make their softmax's sum an unbiased estimate of the sum over all neurons."""
    size = choice.active.shape[1]
    drawn = choice.drawn[:, None]
    each_stands_for = tf.cast((neurons - size + drawn) / tf.maximum(drawn, 1), tf.float32)
    return tf.where(tf.range(size) >= size - drawn, tf.math.log(each_stands_for), 0.0)
