"""Products of each example with a few rows of a matrix. They exist only compiled, for CPUs in float32."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hvbench.kernels.factors import Factors, Vectors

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
