"""Every kernel in TensorFlow's own ops. These run anywhere, and define what the faster ones must compute.

Values may be in half precision. Weights are float32, and so is the arithmetic inside a kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from hvbench.kernels.dropout import KEEP_ALL, Mask
from hvbench.kernels.factors import Factors
from hvbench.kernels.packing import Packing, from_heads, to_heads

MASKED = -1e9
NORM_EPSILON = 1e-6
# How far apart the masks of two queries' attention weights are: the longest sentence that the config allows.
_MASK_STRIDE = 4096

Stage = Callable[..., Any]
"""`Kernels.stage` in training, and `directly` in evaluation, whose many shapes are not worth compiling."""


def directly(function: Callable[..., Any], *tensors: Any) -> Any:
    return function(*tensors)


class Kernels:
    name: ClassVar[str] = "stock"
    logit_rows: ClassVar[int] = 512
    """The loss makes logits for about this many tokens at a time."""
    compiles_each_shape: ClassVar[bool] = False
    """Whether every new shape is compiled anew. Training then pads its batches to one shape, not by `padded_size`."""
    takes_factors: ClassVar[bool] = False
    """Whether `adam` takes `Factors`, and `multiplied_out` gives the same bits on every host, as the ranks need."""
    has_exact_products: ClassVar[bool] = False
    """Whether matrix products in float32 are sure to keep all its bits. A GPU may round them to TF32."""

    def stage(self, function: Callable[..., Any], *tensors: Any) -> Any:
        """Calls one part of a training step, such as a layer or the update."""
        return function(*tensors)

    def padded_size(self, name: str, axis: str, needed: int) -> int:
        """Rounds rows up to a multiple of 16, because oneDNN generates code for each new shape of a matrix product."""
        if axis != "rows":
            return needed
        return math.ceil(needed / 16) * 16

    def layer_norm(self, values: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        exact = tf.cast(values, tf.float32)
        centred = exact - tf.reduce_mean(exact, axis=1, keepdims=True)
        normal = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + NORM_EPSILON)
        return tf.cast(normal * scale + bias, values.dtype)

    def relu_dropout(self, values: tf.Tensor, bias: tf.Tensor, mask: Mask) -> tf.Tensor:
        return tf.cast(mask.apply(tf.nn.relu(tf.cast(values, tf.float32) + bias)), values.dtype)

    def dropout_add(self, values: tf.Tensor, bias: tf.Tensor, residual: tf.Tensor, mask: Mask) -> tf.Tensor:
        return tf.cast(tf.cast(residual, tf.float32) + mask.apply(tf.cast(values, tf.float32) + bias), values.dtype)

    def attend(
        self, projections: list[tf.Tensor], queries: Packing, keys: Packing, heads: int, causal: bool, mask: Mask
    ) -> tf.Tensor:
        """Multi-head attention on packed rows.

        For self-attention, `projections` is one tensor with queries, keys and values side by side. Otherwise it is
        two: the queries, and the keys beside the values.
        """
        if len(projections) == 1:
            query, key, value = tf.split(to_heads(projections[0], queries, 3 * heads), 3, axis=1)
        else:
            query = to_heads(projections[0], queries, heads)
            key, value = tf.split(to_heads(projections[1], keys, 2 * heads), 2, axis=1)
        steps = tf.range(tf.shape(key)[2])
        bias = tf.where(steps[None, :] <= steps[:, None], 0.0, MASKED) if causal else padding_bias(keys)
        first_indices = (queries.rows[:, None, :, None] * heads + tf.range(heads)[:, None, None]) * _MASK_STRIDE
        indices = tf.cast(first_indices, tf.int64) + tf.cast(steps, tf.int64)
        return from_heads(attend_padded(query, key, value, bias, mask, indices), queries)

    def cross_entropy(
        self, logits: tf.Tensor, labels: tf.Tensor, on_label: float, on_others: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The gradient by the logits, and each row's cross-entropy. Both are 0 for a row whose label is negative.

        The target has the probability `on_label` for the label, and `on_others` for every other class.
        """
        log_probs = tf.nn.log_softmax(tf.cast(logits, tf.float32))
        target = tf.one_hot(labels, logits.shape[1], on_label, on_others)
        has_label = tf.cast(labels >= 0, tf.float32)
        d_logits = (tf.exp(log_probs) - target) * has_label[:, None]
        return tf.cast(d_logits, logits.dtype), -tf.reduce_sum(target * log_probs, axis=1) * has_label

    def convolve_pool(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """A 5 x 5 convolution, ReLU, and 2 x 2 max pooling."""
        values = tf.nn.conv2d(images, tf.cast(kernel, images.dtype), strides=1, padding="SAME")
        values = tf.nn.relu(tf.nn.bias_add(values, tf.cast(bias, images.dtype)))
        return tf.nn.max_pool2d(values, ksize=2, strides=2, padding="SAME")

    def dense(self, values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """The product of a dense layer that has one row of `values` for each example."""
        return values @ tf.cast(weight, values.dtype)

    def multiplied_out(self, factors: Factors) -> tf.Tensor:
        """The gradient of which these are the dense factors."""
        return tf.matmul(factors.rows.values, factors.columns.values, transpose_a=True)

    def adam(
        self,
        variables: Sequence[tf.Variable],
        gradient: tf.Tensor,
        step_size: tf.Tensor,
        beta1: float,
        beta2: float,
        epsilon: float,
    ) -> None:
        """One update by Adam. `variables` are the weight and its two moments; `step_size` has the bias correction."""
        weight, m, v = variables
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=m.handle,
            v=v.handle,
            lr=step_size,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            grad=gradient,
            beta1_power=0.0,
            beta2_power=0.0,
        )

    def lazy_adam(self, variables: Sequence[tf.Variable], gradient: tf.Tensor, *rates: Any) -> None:
        """An update with `adam`'s arguments, in which a weight whose gradient is 0 keeps its value and its moments."""
        weight, m, v = variables
        step_size, beta1, beta2, epsilon = rates
        touched = tf.cast(gradient != 0, tf.float32)
        mean = m.assign_add(touched * (1 - beta1) * (gradient - m))
        square = v.assign_add(touched * (1 - beta2) * (tf.square(gradient) - v))
        weight.assign_sub(touched * step_size * mean / (tf.sqrt(square) + epsilon), read_value=False)


def padding_bias(keys: Packing) -> tf.Tensor:
    """What to add to attention scores so that no query attends to padding."""
    return tf.where(keys.rows >= 0, 0.0, MASKED)[:, None, None, :]


def attend_padded(
    query: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    bias: tf.Tensor | float,
    mask: Mask = KEEP_ALL,
    mask_indices: tf.Tensor | None = None,
) -> tf.Tensor:
    """Scaled dot-product attention on tensors of [sentences, heads, length, width]."""
    scores = tf.matmul(query * query.shape[3] ** -0.5, keys, transpose_b=True)
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
    return tf.cast(mask.apply(weights, mask_indices), values.dtype) @ values
