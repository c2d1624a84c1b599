"""Products of each example with a few rows of a matrix. They exist only compiled, for CPUs in float32."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf


class Vectors(NamedTuple):
    """A vector for each example. Sparse vectors lie end to end; dense ones are a matrix, with no lengths or ids."""

    lengths: tf.Tensor
    ids: tf.Tensor
    values: tf.Tensor

    @classmethod
    def dense(cls, matrix: tf.Tensor) -> Self:
        return cls(tf.zeros([0], tf.int32), tf.zeros([0], tf.int32), matrix)

    @classmethod
    def of_equal_length(cls, ids: tf.Tensor, values: tf.Tensor) -> Self:
        """Sparse vectors from two [examples, entries] matrices."""
        lengths = tf.fill(tf.shape(ids)[:1], tf.shape(ids)[1])
        return cls(lengths, tf.reshape(ids, [-1]), tf.reshape(values, [-1]))

    @property
    def is_dense(self) -> bool:
        return len(self.values.shape) == 2

    @property
    def example_of_entry(self) -> tf.Tensor:
        """The example to which each entry of the sparse vectors belongs."""
        return tf.repeat(tf.range(tf.size(self.lengths)), self.lengths)


class Factors(NamedTuple):
    """A matrix's gradient: the sum over the examples of `rows` times `columns`. It is 0 in all other rows."""

    rows: Vectors
    columns: Vectors

    @property
    def norm_bound(self) -> tf.Tensor:
        """An upper bound on the norm of the gradient."""
        return tf.norm(self.rows.values) * tf.norm(self.columns.values)

    def times(self, factor: tf.Tensor) -> Self:
        return self._replace(rows=self.rows._replace(values=self.rows.values * factor))


KeepFactors = Callable[[Factors], None]


class SparseProducts:
    """Sparse products whose backward pass hands the matrix's gradient to `keep`, as factors.

    The gradient is also returned as a whole matrix, which a graph computes only if something uses it.
    """

    def __init__(self, ops: Any) -> None:
        self._ops = ops

    def row_dots(self, matrix: tf.Tensor, ids: tf.Tensor, columns: Vectors, keep: KeepFactors) -> tf.Tensor:
        """For each example, its vector times each of its rows. `ids` and the result are [examples, rows]."""

        @tf.custom_gradient
        def product(matrix: tf.Tensor, values: tf.Tensor) -> Any:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                factors = Factors(Vectors.of_equal_length(ids, upstream), columns)
                d_values = self._ops.hvbench_row_sums(matrix, *factors.rows, columns.lengths, columns.ids)
                return [self._whole_gradient(matrix, factors, keep), tf.reshape(d_values, tf.shape(values))]

            rows = Vectors.of_equal_length(ids, ids)  # The op takes no values for the rows.
            dots = self._ops.hvbench_row_dots(matrix, rows.lengths, rows.ids, columns.lengths, columns.ids, values)
            return tf.reshape(dots, [-1, ids.shape[1]]), backward

        return product(matrix, columns.values)

    def row_sums(self, matrix: tf.Tensor, rows: Vectors, keep: KeepFactors) -> tf.Tensor:
        """For each example, the sum of its rows, each times its value."""

        @tf.custom_gradient
        def product(matrix: tf.Tensor, values: tf.Tensor) -> Any:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                factors = Factors(rows, Vectors.dense(tf.ensure_shape(upstream, [None, matrix.shape[1]])))
                d_values = self._ops.hvbench_row_dots(matrix, rows.lengths, rows.ids, *factors.columns)
                return [self._whole_gradient(matrix, factors, keep), tf.reshape(d_values, [-1])]

            all_columns = Vectors.dense(None)
            sums = self._ops.hvbench_row_sums(
                matrix, rows.lengths, rows.ids, values, all_columns.lengths, all_columns.ids
            )
            return tf.reshape(sums, [-1, matrix.shape[1]]), backward

        return product(matrix, rows.values)

    def _whole_gradient(self, matrix: tf.Tensor, factors: Factors, keep: KeepFactors) -> tf.Tensor:
        keep(factors)
        return self._ops.hvbench_whole_gradient(matrix.shape, *factors.rows, *factors.columns)
