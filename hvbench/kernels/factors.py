"""A matrix's gradient as the two factors whose product it is. They are often far smaller than the matrix."""

from typing import NamedTuple, Self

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

    def in_float32(self) -> Self:
        return self._replace(values=tf.cast(self.values, tf.float32))


class Factors(NamedTuple):
    """A matrix's gradient: the sum over the examples of `rows` times `columns`. It is 0 in all other rows.

    For a dense layer, `rows` are its inputs and `columns` the errors of its outputs.
    """

    rows: Vectors
    columns: Vectors

    @property
    def is_dense(self) -> bool:
        return self.rows.is_dense and self.columns.is_dense

    @property
    def norm(self) -> tf.Tensor:
        """The norm of the gradient. Sparse factors give only an upper bound on it."""
        rows = self.rows.values
        columns = self.columns.values
        if not self.is_dense:
            return tf.norm(rows) * tf.norm(columns)
        # The squared norm of a sum of outer products is the sum of all their dot products with each other.
        dots = tf.matmul(rows, rows, transpose_b=True) * tf.matmul(columns, columns, transpose_b=True)
        return tf.sqrt(tf.abs(tf.reduce_sum(dots)))

    def in_float32(self) -> Self:
        return self._replace(rows=self.rows.in_float32(), columns=self.columns.in_float32())

    def times(self, factor: tf.Tensor) -> Self:
        return self._replace(rows=self.rows._replace(values=self.rows.values * factor))
