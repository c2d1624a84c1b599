"""The stock kernels, fused by XLA. This is the path for GPUs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hvbench.kernels.stock import Kernels


class XlaKernels(Kernels):
    name = "xla"
    logit_rows = 4096
    compiles_each_shape = True

    def stage(self, function: Callable[..., Any], *tensors: Any) -> Any:
        """Compiles each stage apart, forward and backward. In one piece, all gradients would appear only at the end."""
        return tf.function(function, jit_compile=True, autograph=False)(*tensors)
