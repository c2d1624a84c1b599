"""Muon: a matrix moves along its momentum made nearly orthogonal. Everything else is AdamW's."""

import math

import tensorflow as tf

from hvbench.config.optimizers import MuonConfig
from hvbench.optim.adam import AdamW
from hvbench.optim.base import Gradients, Ranks, UpdateRule, as_matrix, is_embedding
from hvbench.optim.orthogonalise import orthogonalised, orthogonalising_flops
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES
from hvbench.rundir.matrices import FLOPS_WORTH_A_BYTE, LEAST_SAVED_BYTES


def dealt_out(shapes: dict[str, tuple[int, int]], ranks: int) -> list[list[str]]:
    """The matrices that each rank orthogonalises for all. One that no hand has is worked on by every rank.

    That is so for one that would keep the others waiting, and for all if sending the results costs more than it saves.
    """
    flops = {name: orthogonalising_flops(*shape) for name, shape in shapes.items()}
    dearest_first = sorted(flops, key=lambda name: (-flops[name], name))
    best_hands: list[list[str]] = []
    best_gain_flops = float(FLOPS_WORTH_A_BYTE * LEAST_SAVED_BYTES)
    for left_out in range(len(dearest_first)):
        hands: list[list[str]] = [[] for _ in range(ranks)]
        loads = [0.0] * ranks
        sent_bytes = 0
        for name in dearest_first[left_out:]:
            idlest = loads.index(min(loads))
            hands[idlest].append(name)
            loads[idlest] += flops[name]
            sent_bytes += math.prod(shapes[name]) * FLOAT32_BYTES
        gain_flops = sum(loads) - max(loads) - FLOPS_WORTH_A_BYTE * sent_bytes
        if gain_flops > best_gain_flops:
            best_hands = hands
            best_gain_flops = gain_flops
    return best_hands


class Muon(UpdateRule[MuonConfig]):
    def _make_state(self) -> None:
        others = {name: weight for name, weight in self.weights.items() if len(weight.shape) < 2 or is_embedding(name)}
        self._adamw = AdamW(self.config, others, self.kernels)
        self._matrices = {name: weight for name, weight in self.weights.items() if name not in others}
        self.state = dict(self._adamw.state)
        for name, weight in self._matrices.items():
            self.state[f"m/{name}"] = tf.Variable(tf.zeros_like(weight))
        self._dealt: list[str] = []
        """The matrices of all ranks' hands, in the ranks' order."""
        self._steps_for_all: dict[str, tf.Variable] = {}
        """The steps of this rank's hand, from `apply` until `after_update`."""
        self._learning_rate = tf.Variable(0.0)

    def share_work(self, ranks: Ranks) -> None:
        if self.kernels.name != "compiled":  # The price of a byte in arithmetic is known only for CPUs.
            return
        shapes = {name: (math.prod(weight.shape[:-1]), weight.shape[-1]) for name, weight in self._matrices.items()}
        hands = dealt_out(shapes, ranks.count)
        if not hands:
            return
        self._dealt = [name for hand in hands for name in hand]
        self._steps_for_all = {name: tf.Variable(tf.zeros_like(self._matrices[name])) for name in hands[ranks.rank]}
        self._own_steps = tf.function(self._own_steps_graph, autograph=False)
        self._take_steps = tf.function(self._take_steps_graph, autograph=False)

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        self._adamw.apply(gradients, learning_rate * config.adamw_rate_factor)
        if self._dealt:
            self._learning_rate.assign(learning_rate, read_value=False)
        for name in self._matrices:
            direction = self._move_mean(f"m/{name}", gradients[name], config.beta1)
            if config.nesterov:
                direction = config.beta1 * direction + (1 - config.beta1) * gradients[name]
            if name in self._steps_for_all:
                self._steps_for_all[name].assign(self._step(direction), read_value=False)
            elif name not in self._dealt:
                self._move(name, self._step(direction), learning_rate)

    def after_update(self, ranks: Ranks) -> None:
        if self._dealt:
            self._take_steps(ranks.joined(self._own_steps()))

    def _step(self, direction: tf.Tensor) -> tf.Tensor:
        matrix = as_matrix(direction)
        scale = max(1.0, math.sqrt(matrix.shape[1] / matrix.shape[0]))
        return scale * tf.reshape(orthogonalised(matrix, self.kernels.has_exact_products), direction.shape)

    def _move(self, name: str, step: tf.Tensor, learning_rate: tf.Tensor) -> None:
        weight = self._matrices[name]
        weight.assign_sub(learning_rate * (step + self.config.weight_decay * weight), read_value=False)

    def _own_steps_graph(self) -> tf.Tensor:
        # With more ranks than matrices, a hand may be empty.
        return tf.concat([tf.zeros([0]), *(tf.reshape(step, [-1]) for step in self._steps_for_all.values())], axis=0)

    def _take_steps_graph(self, steps: tf.Tensor) -> None:
        shapes = [self._matrices[name].shape for name in self._dealt]
        parts = tf.split(steps, [shape.num_elements() for shape in shapes])
        for name, shape, part in zip(self._dealt, shapes, parts, strict=True):
            self._move(name, tf.reshape(part, shape), self._learning_rate)
