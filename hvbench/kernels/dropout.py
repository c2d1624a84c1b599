"""Dropout masks as a hash of each value's index: cheap to draw, never stored, and the same in every kernel."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

_KEY_STEPS = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)


@dataclass(frozen=True)
class Mask:
    """Which values one use of dropout keeps. `keys` is two uint32 that seed the hash."""

    keys: tf.Tensor | np.ndarray
    rate: float

    @property
    def threshold(self) -> np.uint32:
        return np.uint32(self.rate * 2**32)

    @property
    def kept_scale(self) -> float:
        return 1 / (1 - self.rate)

    def apply(self, values: tf.Tensor, indices: tf.Tensor | None = None) -> tf.Tensor:
        """Zeroes the dropped values and scales up the others. cpu/numbers.h has the same hash.

        `indices` gives each value the number that is hashed. By default, values are numbered as they lie in memory.
        """
        if self.rate == 0:
            return values
        if indices is None:  # As int32 they would be made on the host, and copied to the GPU.
            indices = tf.reshape(tf.range(tf.size(values, tf.int64)), tf.shape(values))
        bits = _xor_shifted(tf.cast(indices, tf.uint32) + self.keys[0], 16) * np.uint32(0x85EBCA6B)
        bits = (_xor_shifted(bits, 13) ^ self.keys[1]) * np.uint32(0xC2B2AE35)
        kept = _xor_shifted(bits, 16) * np.uint32(0x9E3779B1) >= self.threshold
        return tf.cast(tf.cast(values, tf.float32) * tf.where(kept, self.kept_scale, 0.0), values.dtype)


def _xor_shifted(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return bits ^ tf.bitwise.right_shift(bits, np.uint32(shift))


KEEP_ALL = Mask(np.zeros(2, np.uint32), 0.0)


class Dropout:
    """Hands out the masks of one pass, which depend only on two uint32 `keys` and the order of calls.

    With None for `keys`, as in evaluation, nothing is dropped.
    """

    def __init__(self, keys: tf.Tensor | None) -> None:
        self.keys = keys
        self._calls = 0

    def mask(self, rate: float) -> Mask:
        if self.keys is None or rate == 0:
            return KEEP_ALL
        self._calls += 1
        return Mask(self.keys + _KEY_STEPS * np.uint32(self._calls), rate)


def dropout_keys(*numbers: int) -> np.ndarray:
    """The two keys for a pass, derived from numbers such as the seed, the step and the rank."""
    return np.random.SeedSequence(numbers).generate_state(2)
