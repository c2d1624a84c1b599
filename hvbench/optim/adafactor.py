"""Adafactor: a matrix's second moment is kept as the means of its rows and columns."""

import tensorflow as tf

from hvbench.config.optimizers import AdafactorConfig
from hvbench.optim.base import Gradients, UpdateRule

_EPSILON = 1e-30


class Adafactor(UpdateRule[AdafactorConfig]):
    def _make_state(self) -> None:
        self._add_slots("m")
        for name, weight in self.weights.items():
            shape = list(weight.shape)
            if len(shape) > 1:
                self.state[f"rows/{name}"] = tf.Variable(tf.zeros(shape[:-1]))
                self.state[f"columns/{name}"] = tf.Variable(tf.zeros(shape[:-2] + shape[-1:]))
            else:
                self.state[f"v/{name}"] = tf.Variable(tf.zeros(shape))

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        updates = self._count_update()
        decay = config.beta2 * (1 - config.beta2 ** (updates - 1)) / (1 - config.beta2**updates)
        for name, weight in self.weights.items():
            direction = self._scaled(name, gradients[name], decay)
            direction *= learning_rate / tf.maximum(1.0, tf.sqrt(tf.reduce_mean(tf.square(direction))))
            step = self._move_mean(f"m/{name}", direction, config.beta1)
            weight.assign_sub(step + learning_rate * config.weight_decay * weight, read_value=False)

    def _scaled(self, name: str, gradient: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
        """Updates the second moment, and returns the gradient divided by its root."""
        square = tf.square(gradient) + _EPSILON
        if len(gradient.shape) < 2:
            return gradient * tf.math.rsqrt(self._move_mean(f"v/{name}", square, decay))
        rows = self._move_mean(f"rows/{name}", tf.reduce_mean(square, axis=-1), decay)
        columns = self._move_mean(f"columns/{name}", tf.reduce_mean(square, axis=-2), decay)
        # One factor after the other: their product may be too small for float32.
        by_rows = gradient * tf.math.rsqrt(rows / tf.reduce_mean(rows, axis=-1, keepdims=True))[..., None]
        return by_rows * tf.math.rsqrt(columns)[..., None, :]
