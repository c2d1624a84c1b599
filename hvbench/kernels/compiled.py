"""The kernels in cpu/, for float32 and bfloat16. Each passes over memory once, where stock ops pass many times."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from hvbench.kernels.dropout import Mask
from hvbench.kernels.factors import Factors, Vectors
from hvbench.kernels.packing import Packing
from hvbench.kernels.stock import NORM_EPSILON, Kernels

WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], Any]]
# As in cpu/pooling.h.
_FILTER_ROW_UNIT = 32
# As in cpu/winograd.h.
_CHANNEL_UNIT = 32


class CompiledKernels(Kernels):
    name = "compiled"
    takes_factors = True
    has_exact_products = True

    def __init__(self, library: Path) -> None:
        self.ops = tf.load_op_library(str(library))

    def layer_norm(self, values: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def kernel(values: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> WithGradient:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                d_values, d_scale, d_bias = self.ops.hvbench_layer_norm_backward(upstream, values, scale, NORM_EPSILON)
                return [_shaped(d_values, values.shape), _added_up(d_scale, scale.shape), _added_up(d_bias, bias.shape)]

            return _shaped(self.ops.hvbench_layer_norm(values, scale, bias, NORM_EPSILON), values.shape), backward

        return kernel(values, scale, bias)

    def relu_dropout(self, values: tf.Tensor, bias: tf.Tensor, mask: Mask) -> tf.Tensor:
        @tf.custom_gradient
        def kernel(values: tf.Tensor, bias: tf.Tensor) -> WithGradient:
            result = _shaped(self.ops.hvbench_relu_dropout(values, bias, *_mask_arguments(mask)), values.shape)

            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                d_values, d_bias = self.ops.hvbench_relu_dropout_backward(upstream, result, mask.kept_scale)
                return [_shaped(d_values, values.shape), _added_up(d_bias, bias.shape)]

            return result, backward

        return kernel(values, bias)

    def dropout_add(self, values: tf.Tensor, bias: tf.Tensor, residual: tf.Tensor, mask: Mask) -> tf.Tensor:
        @tf.custom_gradient
        def kernel(values: tf.Tensor, bias: tf.Tensor, residual: tf.Tensor) -> WithGradient:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                d_values, d_bias = self.ops.hvbench_dropout_add_backward(upstream, *_mask_arguments(mask))
                return [_shaped(d_values, values.shape), _added_up(d_bias, bias.shape), upstream]

            result = self.ops.hvbench_dropout_add(values, bias, residual, *_mask_arguments(mask))
            return _shaped(result, values.shape), backward

        return kernel(values, bias, residual)

    def attend(
        self, projections: list[tf.Tensor], queries: Packing, keys: Packing, heads: int, causal: bool, mask: Mask
    ) -> tf.Tensor:
        settings = (queries.starts, keys.starts, heads, causal, *_mask_arguments(mask))
        rows, width = projections[0].shape

        @tf.custom_gradient
        def kernel(*projections: tf.Tensor) -> WithGradient:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                gradients = self.ops.hvbench_attend_backward(*settings, projections, upstream)
                return [
                    _shaped(gradient, projection.shape)
                    for gradient, projection in zip(gradients, projections, strict=True)
                ]

            result = self.ops.hvbench_attend(*settings, projections)
            # A single projection holds queries, keys and values side by side.
            query_width = width // 3 if len(projections) == 1 else width
            return _shaped(result, [rows, query_width]), backward

        return kernel(*projections)

    def cross_entropy(
        self, logits: tf.Tensor, labels: tf.Tensor, on_label: float, on_others: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        d_logits, losses = self.ops.hvbench_cross_entropy(logits, labels, on_label, on_others)
        return _shaped(d_logits, logits.shape), _shaped(losses, labels.shape)

    def convolve_pool(self, images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        side, _, inputs, channels = kernel.shape
        pooled_shape = [images.shape[0], images.shape[1] // 2, images.shape[2] // 2, channels]

        @tf.custom_gradient
        def fused(images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> WithGradient:
            pooled, winners = self.ops.hvbench_relu_pool(self._convolved(images, kernel), bias)

            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                row = side * inputs
                filters = tf.transpose(tf.reshape(kernel, [side, row, channels]), [2, 0, 1])
                filters = tf.pad(filters, [[0, 0], [0, 0], [0, -row % _FILTER_ROW_UNIT]])
                saved = (upstream, pooled, winners, images)
                # Two ops, so that the graph drops the second for a first layer, whose images need no gradient.
                d_filters, d_bias = self.ops.hvbench_convolve_pool_filters_backward(*saved)
                d_images = self.ops.hvbench_convolve_pool_images_backward(*saved, filters)
                d_kernel = tf.transpose(_added_up(d_filters, filters.shape)[:, :, :row], [1, 2, 0])
                d_kernel = tf.reshape(d_kernel, kernel.shape)
                return [_shaped(d_images, images.shape), d_kernel, _added_up(d_bias, bias.shape)]

            return _shaped(pooled, pooled_shape), backward

        return fused(images, kernel, bias)

    def _convolved(self, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Winograd's method saves over half of the products, but oneDNN's instructions for bfloat16 save as much."""
        _, _, inputs, channels = kernel.shape
        if images.dtype == tf.float32 and inputs % _CHANNEL_UNIT == 0 and channels % _CHANNEL_UNIT == 0:
            return self.ops.hvbench_convolve(images, kernel)
        return tf.nn.conv2d(images, tf.cast(kernel, images.dtype), strides=1, padding="SAME")

    def dense(self, values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        if values.dtype != tf.float32:  # Only oneDNN has the CPU's instructions for bfloat16.
            return super().dense(values, weight)

        @tf.custom_gradient
        def kernel(values: tf.Tensor, weight: tf.Tensor) -> WithGradient:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                d_weight = self.multiplied_out(Factors(Vectors.dense(values), Vectors.dense(upstream)))
                d_values = self.ops.hvbench_dense_backward(upstream, weight)
                return [_shaped(d_values, values.shape), _shaped(d_weight, weight.shape)]

            return _shaped(self.ops.hvbench_dense(values, weight), [values.shape[0], weight.shape[1]]), backward

        return kernel(values, weight)

    def multiplied_out(self, factors: Factors) -> tf.Tensor:
        inputs = factors.rows.values
        errors = factors.columns.values
        return _shaped(self.ops.hvbench_multiply_factors(inputs, errors), [inputs.shape[1], errors.shape[1]])

    def adam(
        self,
        variables: Sequence[tf.Variable],
        gradient: tf.Tensor | Factors,
        step_size: tf.Tensor,
        beta1: float,
        beta2: float,
        epsilon: float,
    ) -> None:
        handles = [variable.handle for variable in variables]
        rates = (step_size, beta1, beta2, epsilon)
        if isinstance(gradient, Factors):
            self.ops.hvbench_adam_on_factors(gradient.rows.values, gradient.columns.values, *handles, *rates)
        else:
            self.ops.hvbench_adam(*handles, gradient, *rates)

    def lazy_adam(self, variables: Sequence[tf.Variable], gradient: tf.Tensor | Factors, *rates: Any) -> None:
        handles = [variable.handle for variable in variables]
        if not isinstance(gradient, Factors):
            self.ops.hvbench_lazy_adam(gradient, *handles, *rates)
        elif gradient.is_dense:
            self.ops.hvbench_lazy_adam(self.multiplied_out(gradient), *handles, *rates)
        else:
            self.ops.hvbench_lazy_adam_on_rows(variables[0].shape, *gradient.rows, *gradient.columns, *handles, *rates)


def _mask_arguments(mask: Mask) -> tuple[Any, ...]:
    """The arguments by which a compiled op takes a dropout mask."""
    return mask.keys, mask.threshold, mask.kept_scale


def _shaped(tensor: tf.Tensor, shape: Any) -> tf.Tensor:
    """Gives an op's result its static shape, which the compiled ops do not declare."""
    tensor.set_shape(shape)
    return tensor


def _added_up(parts: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """The sum of a gradient that an op returned in parts, along the first axis."""
    return _shaped(tf.reduce_sum(parts, axis=0), shape)
