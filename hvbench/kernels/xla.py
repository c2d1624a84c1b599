"""The stock kernels, fused by XLA. This is the path for GPUs."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from hvbench.kernels.stock import Kernels

_HEADROOM = 1.02
# Tensor cores want multiples of 8.
_SIZE_UNIT = 8


class XlaKernels(Kernels):
    name = "xla"
    logit_rows = 4096
    steps_to_foresee = 50

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str], int] = {}

    def stage(self, function: Callable[..., Any], *tensors: tf.Tensor) -> Any:
        """Each is compiled apart, forward and backward. Compiled as one, all gradients would appear only at the end."""
        return tf.function(function, jit_compile=True, autograph=False)(*tensors)

    def padded_size(self, name: str, axis: str, needed: int) -> int:
        """XLA compiles again for each new shape, so there is one, which grows only when a batch does not fit."""
        if needed > self._sizes.get((name, axis), 0):
            self._sizes[name, axis] = math.ceil(needed * _HEADROOM / _SIZE_UNIT) * _SIZE_UNIT
        return self._sizes[name, axis]
