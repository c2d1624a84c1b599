"""Shampoo on blocks, with the length of RMSProp's step. Every rank keeps all statistics; they share out the roots."""

import math

import numpy as np
import tensorflow as tf

from hvbench.config.optimizers import ShampooConfig
from hvbench.optim.base import Gradients, Ranks, UpdateRule, as_matrix, length


class _Blocks:
    """A weight as a matrix, cut into equal blocks and padded with zeros, so that one batched product serves all."""

    def __init__(self, shape: tf.TensorShape, largest: int) -> None:
        self._shape = shape
        self._matrix = (math.prod(shape[:-1]), shape[-1])
        self._counts = [math.ceil(size / largest) for size in self._matrix]
        self._block = [math.ceil(size / count) for size, count in zip(self._matrix, self._counts, strict=True)]
        self.count = math.prod(self._counts)
        # A vector is one row, and has only a right side.
        self.sides = {side: size for side, size in zip(("left", "right"), self._block, strict=True) if size > 1}

    def cut(self, values: tf.Tensor) -> tf.Tensor:
        (down, across) = self._counts
        (height, width) = self._block
        (rows, columns) = self._matrix
        padded = tf.pad(as_matrix(values), [[0, down * height - rows], [0, across * width - columns]])
        return tf.reshape(
            tf.transpose(tf.reshape(padded, [down, height, across, width]), [0, 2, 1, 3]), [-1, *self._block]
        )

    def joined(self, blocks: tf.Tensor) -> tf.Tensor:
        (down, across) = self._counts
        (height, width) = self._block
        (rows, columns) = self._matrix
        padded = tf.transpose(tf.reshape(blocks, [down, across, height, width]), [0, 2, 1, 3])
        return tf.reshape(tf.reshape(padded, [down * height, across * width])[:rows, :columns], self._shape)


def inverse_root(statistic: np.ndarray, degree: int, damping: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(statistic.astype(np.float64))
    if not values[-1] > 0:  # The block has had no gradient yet.
        return np.eye(len(statistic))
    return (vectors * (values.clip(min=0) + damping * values[-1]) ** (-1 / degree)) @ vectors.T


class Shampoo(UpdateRule[ShampooConfig]):
    def _make_state(self) -> None:
        self._add_slots("m", "v")
        self._blocks = {name: _Blocks(weight.shape, self.config.block_size) for name, weight in self.weights.items()}
        for name, blocks in self._blocks.items():
            for side, size in blocks.sides.items():
                self.state[f"{side}/{name}"] = tf.Variable(tf.zeros([blocks.count, size, size]))
                self.state[f"{side}_root/{name}"] = tf.Variable(tf.eye(size, batch_shape=[blocks.count]))

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        has_roots = self._count_update() > max(1, config.graft_steps)
        for name, weight in self.weights.items():
            unit = gradients[name] * tf.math.divide_no_nan(1.0, length(gradients[name]))
            graft = unit / (tf.sqrt(self._move_mean(f"v/{name}", tf.square(unit), config.beta2)) + config.epsilon)
            direction = self._preconditioned(name, gradients[name])
            direction *= tf.math.divide_no_nan(length(graft), length(direction))
            step = tf.where(has_roots, direction, graft) + config.weight_decay * weight
            step = config.beta1 * self._move_mean(f"m/{name}", step, config.beta1) + (1 - config.beta1) * step
            weight.assign_sub(learning_rate * step, read_value=False)

    def _preconditioned(self, name: str, gradient: tf.Tensor) -> tf.Tensor:
        """Also adds the gradient to the statistics."""
        blocks = self._blocks[name]
        cut = result = blocks.cut(gradient)
        if "left" in blocks.sides:
            self._move_mean(f"left/{name}", tf.matmul(cut, cut, transpose_b=True), self.config.beta2)
            result = tf.matmul(self.state[f"left_root/{name}"], result)
        if "right" in blocks.sides:
            self._move_mean(f"right/{name}", tf.matmul(cut, cut, transpose_a=True), self.config.beta2)
            result = tf.matmul(result, self.state[f"right_root/{name}"])
        return blocks.joined(result)

    def after_update(self, ranks: Ranks) -> None:
        since = int(self.state["updates"]) - max(1, self.config.graft_steps)
        if since < 0 or since % self.config.root_every_steps:
            return
        # All compute before any waits. The largest come first, so that dealing them in turn evens out the work.
        stacks = sorted((-size, name, side) for name, own in self._blocks.items() for side, size in own.sides.items())
        roots = {}
        dealt = 0
        for _, name, side in stacks:
            statistics = self.state[f"{side}/{name}"].numpy()
            degree = 2 * len(self._blocks[name].sides)
            own = roots[f"{side}_root/{name}"] = np.zeros_like(statistics)
            for block in range((ranks.own - dealt) % ranks.count, len(statistics), ranks.count):
                own[block] = inverse_root(statistics[block], degree, self.config.damping)
            dealt += len(statistics)
        for slot, own in roots.items():
            self.state[slot].assign(ranks.total(tf.constant(own)))
