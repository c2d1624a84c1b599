"""How fast this rank's device multiplies matrices: the ceiling that a model's arithmetic is held against."""

import time

import tensorflow as tf

_FIRST_WIDTH = 256
_MAX_WIDTH = 4096
# A product that takes this long is large enough to show the device's speed.
_LONG_ENOUGH_S = 0.005
_TRIAL_S = 0.15


def matmul_flops_per_s(dtype: tf.DType) -> float:
    """Call on all ranks at once, so that they compete for cores and power as they do in training."""
    width = _FIRST_WIDTH
    while width < _MAX_WIDTH:
        best_of_two_s = min(_seconds_each(width, dtype, repeats=1) for _ in range(2))
        if best_of_two_s >= _LONG_ENOUGH_S:
            break
        width *= 2
    repeats = max(1, round(_TRIAL_S / _seconds_each(width, dtype, repeats=1)))
    return 2 * width**3 / _seconds_each(width, dtype, repeats)


def _seconds_each(width: int, dtype: tf.DType, repeats: int) -> float:
    # Real values: a GPU multiplies zeros on less power, and so at a higher clock.
    matrix = tf.cast(tf.random.stateless_uniform([width, width], [0, 0], -1, 1), dtype)
    float(matrix[0, 0])  # Reading a value back waits for a GPU.
    started_s = time.perf_counter()
    for _ in range(repeats):
        product = tf.matmul(matrix, matrix)
    float(product[0, 0])
    return (time.perf_counter() - started_s) / repeats
