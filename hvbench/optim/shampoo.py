"""Shampoo on blocks, with the length of RMSProp's step. Every rank keeps all statistics; they share out the roots."""

import math

import numpy as np
import tensorflow as tf

from hvbench.config.optimizers import ShampooConfig
from hvbench.optim.base import Gradients, Ranks, UpdateRule, as_matrix, l2_norm


class _Blocks:
    """A weight as a matrix, cut into equal blocks and padded with zeros, so that one batched product serves all."""

    def __init__(self, shape: tf.TensorShape, largest_side: int) -> None:
        self._shape = shape
        self._rows = math.prod(shape[:-1])
        self._columns = shape[-1]
        self._down = math.ceil(self._rows / largest_side)
        self._across = math.ceil(self._columns / largest_side)
        self._height = math.ceil(self._rows / self._down)
        self._width = math.ceil(self._columns / self._across)
        self.count = self._down * self._across
        # A vector is one row, and has only a right side.
        sizes = {"left": self._height, "right": self._width}
        self.sides = {side: size for side, size in sizes.items() if size > 1}

    def cut(self, values: tf.Tensor) -> tf.Tensor:
        """From the weight's shape to [blocks, height, width]."""
        spare_rows = self._down * self._height - self._rows
        spare_columns = self._across * self._width - self._columns
        padded = tf.pad(as_matrix(values), [[0, spare_rows], [0, spare_columns]])
        grid = tf.reshape(padded, [self._down, self._height, self._across, self._width])
        return tf.reshape(tf.transpose(grid, [0, 2, 1, 3]), [-1, self._height, self._width])

    def joined(self, blocks: tf.Tensor) -> tf.Tensor:
        """From [blocks, height, width] to the weight's shape."""
        grid = tf.reshape(blocks, [self._down, self._across, self._height, self._width])
        padded = tf.reshape(tf.transpose(grid, [0, 2, 1, 3]), [self._down * self._height, self._across * self._width])
        return tf.reshape(padded[: self._rows, : self._columns], self._shape)


def inverse_root(statistic: np.ndarray, degree: int, damping: float) -> np.ndarray:
    """A symmetric matrix to the power -1 / `degree`, with `damping` times its largest eigenvalue added to each."""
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
            unit = gradients[name] * tf.math.divide_no_nan(1.0, l2_norm(gradients[name]))
            graft = unit / (tf.sqrt(self._move_mean(f"v/{name}", tf.square(unit), config.beta2)) + config.epsilon)
            direction = self._preconditioned(name, gradients[name])
            direction *= tf.math.divide_no_nan(l2_norm(graft), l2_norm(direction))
            step = tf.where(has_roots, direction, graft) + config.weight_decay * weight
            step = config.beta1 * self._move_mean(f"m/{name}", step, config.beta1) + (1 - config.beta1) * step
            weight.assign_sub(learning_rate * step, read_value=False)

    def _preconditioned(self, name: str, gradient: tf.Tensor) -> tf.Tensor:
        """Adds the gradient to the statistics, and returns it multiplied by the inverse roots on each side."""
        blocks = self._blocks[name]
        cut = blocks.cut(gradient)
        result = cut
        if "left" in blocks.sides:
            self._move_mean(f"left/{name}", tf.matmul(cut, cut, transpose_b=True), self.config.beta2)
            result = tf.matmul(self.state[f"left_root/{name}"], result)
        if "right" in blocks.sides:
            self._move_mean(f"right/{name}", tf.matmul(cut, cut, transpose_a=True), self.config.beta2)
            result = tf.matmul(result, self.state[f"right_root/{name}"])
        return blocks.joined(result)

    def after_update(self, ranks: Ranks) -> None:
        """Computes the inverse roots anew when they are due. The blocks are dealt to the ranks in turn."""
        since_first_roots = int(self.state["updates"]) - max(1, self.config.graft_steps)
        if since_first_roots < 0 or since_first_roots % self.config.root_every_steps != 0:
            return
        # All ranks compute before any waits. A rank leaves zeros for the others' blocks, and the sum fills them in.
        roots_by_slot = {}
        dealt = 0
        for name, side in self._sides_largest_first():
            statistics = self.state[f"{side}/{name}"].numpy()
            degree = 2 * len(self._blocks[name].sides)
            roots = np.zeros_like(statistics)
            first_block = (ranks.rank - dealt) % ranks.count
            for block in range(first_block, len(statistics), ranks.count):
                roots[block] = inverse_root(statistics[block], degree, self.config.damping)
            roots_by_slot[f"{side}_root/{name}"] = roots
            dealt += len(statistics)
        for slot, roots in roots_by_slot.items():
            self.state[slot].assign(ranks.total(tf.constant(roots)))

    def _sides_largest_first(self) -> list[tuple[str, str]]:
        """Each weight's name with each of its sides, in the order that evens out the ranks' work."""
        sides = []
        for name, blocks in self._blocks.items():
            for side, size in blocks.sides.items():
                sides.append((-size, name, side))
        return [(name, side) for _, name, side in sorted(sides)]
