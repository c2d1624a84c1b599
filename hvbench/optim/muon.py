"""Muon: a matrix moves along its momentum made nearly orthogonal. Everything else is AdamW's."""

import math

import tensorflow as tf

from hvbench.config.optimizers import MuonConfig
from hvbench.optim.adam import AdamW
from hvbench.optim.base import Gradients, UpdateRule, as_matrix, l2_norm

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (l2_norm(matrix) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = first * matrix + (third * gram + fifth * (gram @ gram)) @ matrix
    return matrix


class Muon(UpdateRule[MuonConfig]):
    def _make_state(self) -> None:
        others = {name: weight for name, weight in self.weights.items() if len(weight.shape) < 2 or "embedding" in name}
        self._adamw = AdamW(self.config, others, self.kernels)
        self._matrices = {name: weight for name, weight in self.weights.items() if name not in others}
        self.state = dict(self._adamw.state)
        for name, weight in self._matrices.items():
            self.state[f"m/{name}"] = tf.Variable(tf.zeros_like(weight))

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        self._adamw.apply(gradients, learning_rate * config.adamw_rate_factor)
        for name, weight in self._matrices.items():
            direction = self._move_mean(f"m/{name}", gradients[name], config.beta1)
            if config.nesterov:
                direction = config.beta1 * direction + (1 - config.beta1) * gradients[name]
            matrix = as_matrix(direction)
            scale = max(1.0, math.sqrt(matrix.shape[1] / matrix.shape[0]))
            step = scale * tf.reshape(orthogonalised(matrix), weight.shape) + config.weight_decay * weight
            weight.assign_sub(learning_rate * step, read_value=False)
