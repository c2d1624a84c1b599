"""The two uses of a matrix that is both embedding and output projection, with no more passes over it than needed."""

from collections.abc import Callable

import tensorflow as tf

from hvbench.kernels.stock import Kernels


def look_up(table: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the rows `ids` of the table, and a stand-in for the table that the output projection must use.

    The rows' gradients are added in place to the projection's, so the table's gradient is dense. Horovod would
    allgather a sparse one, which does not scale.
    """

    @tf.custom_gradient
    def both(table: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable[..., tf.Tensor]]:
        def backward(d_rows: tf.Tensor, d_table: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_add(d_table, ids[:, None], d_rows)

        return (tf.gather(table, ids), tf.identity(table)), backward

    return both(table)


def projected_cross_entropy(
    kernels: Kernels, features: tf.Tensor, table: tf.Tensor, labels: tf.Tensor, on_label: float, on_others: float
) -> tf.Tensor:
    """The cross-entropy of `features` projected by `table`, summed over the rows whose label is not negative.

    Logits are made for a few rows at a time and turned into gradients at once, so a batch's logits never exist.
    """

    def in_chunks(features: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rows = tf.shape(features)[0]
        width = features.shape[1]
        table = tf.cast(table, features.dtype)
        chunks = (rows - 1) // kernels.logit_rows + 1
        spare = -rows % chunks
        chunked_features = tf.reshape(tf.pad(features, [[0, spare], [0, 0]]), [chunks, -1, width])
        chunked_labels = tf.reshape(tf.pad(labels, [[0, spare]], constant_values=-1), [chunks, -1])

        def chunk(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            logits = tf.matmul(chunked_features[number], table, transpose_b=True)
            d_logits, losses = kernels.cross_entropy(logits, chunked_labels[number], on_label, on_others)
            d_table = tf.cast(tf.matmul(d_logits, chunked_features[number], transpose_a=True), tf.float32)
            return tf.reduce_sum(losses), d_logits @ table, d_table

        def add_chunk(number: tf.Tensor, loss: tf.Tensor, d_features: tf.TensorArray, d_table: tf.Tensor) -> tuple:
            chunk_loss, chunk_d_features, chunk_d_table = chunk(number)
            return number + 1, loss + chunk_loss, d_features.write(number, chunk_d_features), d_table + chunk_d_table

        loss, first_d_features, d_table = chunk(0)
        start = (1, loss, tf.TensorArray(features.dtype, chunks).write(0, first_d_features), d_table)
        _, loss, d_features, d_table = tf.while_loop(lambda n, *_: n < chunks, add_chunk, start, parallel_iterations=1)
        return loss, tf.reshape(d_features.stack(), [-1, width])[:rows], d_table

    @tf.custom_gradient
    def summed(features: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple]]:
        loss, d_features, d_table = kernels.stage(in_chunks, features, table)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.cast(tf.cast(d_features, tf.float32) * upstream, features.dtype), d_table * upstream

        return loss, backward

    return summed(features, table)
