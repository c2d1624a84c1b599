"""Local steps with an outer update by Nesterov's momentum (DiLoCo; Douillard and others, 2023).

Each rank trains by itself, with an update rule's state of its own. When a round ends, the ranks' mean move is taken as
the gradient of the outer weights, from which all start the next round.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf

from hvbench.checkpoints.roles import OWN_OPTIMIZER, OWN_WEIGHTS
from hvbench.config.run import ExchangeConfig
from hvbench.optim.base import UpdateRule, is_embedding
from hvbench.probe.step_timer import StepTimer
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES
from hvbench.training.exchange.allreduce import SIGNALS_SPEC, Exchange, Signals, Sums, summed
from hvbench.training.exchange.buckets import Bucket, Gradients
from hvbench.training.exchange.memory import ExchangeMemory
from hvbench.training.graphs import traced, wait_for

# Half of float16's range, which leaves room for the rounding of the sums.
_LARGEST_IN_FLOAT16 = 2.0**15
_LEAST_BOUND = 1e-30


class Rounds(ExchangeMemory):
    """The outer weights and their momentum."""

    def __init__(self, config: ExchangeConfig, rule: UpdateRule[Any]) -> None:
        super().__init__()
        self._config = config
        self._weights = rule.weights
        self._outer = {name: tf.Variable(weight) for name, weight in self._weights.items()}
        self._momentum = {name: tf.Variable(tf.zeros_like(weight)) for name, weight in self._weights.items()}
        self.shared = {f"outer_weights/{name}": weight for name, weight in self._outer.items()}
        self.shared |= {f"outer_momentum/{name}": momentum for name, momentum in self._momentum.items()}
        self.of_this_rank = {OWN_WEIGHTS + name: weight for name, weight in self._weights.items()}
        self.of_this_rank |= {OWN_OPTIMIZER + name: variable for name, variable in rule.state.items()}
        self._are_apart = False
        self._set_aside: Gradients = {}
        """This rank's own weights, while the model holds the common ones."""

        self._bucket = Bucket({name: weight.shape for name, weight in self._weights.items()})
        # Under a linear rule, the ranks' mean move already is that of their mean gradient.
        has_gain = config.embedding_gain and not rule.is_linear
        self._rows_with_gain = {
            name: weight.shape[0] for name, weight in self._weights.items() if has_gain and is_embedding(name)
        }
        self._wire_dtype = tf.float16 if config.compression == "fp16" else tf.float32
        self._bytes_per_round = self._bucket.size * self._wire_dtype.size
        self._bytes_per_round += sum(self._rows_with_gain.values()) * FLOAT32_BYTES
        vector = tf.TensorSpec([self._bucket.size])
        squares = {name: tf.TensorSpec([rows]) for name, rows in self._rows_with_gain.items()}
        self._move = traced(self._move_graph)
        self._sum = traced(self._sum_graph, vector)
        self._update = traced(self._update_graph, vector, squares)

    def begin(self) -> None:
        for name, weight in self._weights.items():
            self._outer[name].assign(weight)

    def after_step(self, steps_done: int, timer: StepTimer) -> int:
        """Ends the round if that is due, and returns the bytes that were exchanged. Collective."""
        self._are_apart = steps_done % self._config.every_steps != 0
        if self._are_apart:
            return 0
        move = self._move()
        wait_for(move)
        with timer.exchanging(after="update_s"):
            moves, row_squares = self._sum(move)
            wait_for(moves)
        float(self._update(moves, row_squares))
        return self._bytes_per_round if hvd.size() > 1 else 0

    def values_of_this_rank(self) -> dict[str, tf.Tensor]:
        return super().values_of_this_rank() | {OWN_WEIGHTS + name: own for name, own in self._set_aside.items()}

    @contextlib.contextmanager
    def common_weights(self) -> Iterator[None]:
        """In the middle of a round, these are the mean of the ranks' weights. Training goes on as if never asked."""
        if not self._are_apart or self._set_aside:
            yield
            return
        self._set_aside = {name: tf.identity(weight) for name, weight in self._weights.items()}
        moves, _ = self._sum(self._move())
        mean_moves = self._bucket.parted(moves / hvd.size())
        for name, weight in self._weights.items():
            weight.assign(self._outer[name] + mean_moves[name], read_value=False)
        try:
            yield
        finally:
            for name, weight in self._weights.items():
                weight.assign(self._set_aside[name], read_value=False)
            self._set_aside = {}

    def after_restore(self) -> None:
        self._are_apart = True

    def _move_graph(self) -> tf.Tensor:
        """How far this rank has moved in the round."""
        return self._bucket.joined({name: weight - self._outer[name] for name, weight in self._weights.items()})

    def _sum_graph(self, move: tf.Tensor) -> tuple[tf.Tensor, Gradients]:
        """The sums of the ranks' moves, and of the squared lengths of their rows that get a gain."""
        by_weight = self._bucket.parted(move)
        row_squares = {name: summed(_row_squares(by_weight[name]), f"rows_of_{name}") for name in self._rows_with_gain}
        return self._summed_moves(move), row_squares

    def _summed_moves(self, move: tf.Tensor) -> tf.Tensor:
        if self._wire_dtype == tf.float32:
            return summed(move, "moves")
        # Moves shrink with the learning rate. Scaled by a bound on their sum, they neither vanish nor overflow.
        bound = summed(tf.reduce_max(tf.abs(move))[None], "largest_moves")
        scale = _LARGEST_IN_FLOAT16 / tf.maximum(bound, _LEAST_BOUND)
        return tf.cast(summed(tf.cast(move * scale, tf.float16), "moves"), tf.float32) / scale

    def _update_graph(self, summed_moves: tf.Tensor, row_squares: Gradients) -> tf.Tensor:
        decay = self._config.outer_momentum
        moves = self._bucket.parted(summed_moves / hvd.size())
        for name, squares in row_squares.items():
            moves[name] = with_row_gain(moves[name], squares / hvd.size(), hvd.size())
        for name, move in moves.items():
            momentum = self._momentum[name].assign(decay * self._momentum[name] + move)
            outer = self._outer[name].assign_add(self._config.outer_learning_rate * (move + decay * momentum))
            self._weights[name].assign(outer, read_value=False)
        return summed_moves[0]


def with_row_gain(mean_move: tf.Tensor, mean_squares: tf.Tensor, ranks: int) -> tf.Tensor:
    """An embedding's move: in each row the ranks' mean where they agree, and their sum where they are unrelated.

    Adam moves a row equally far whether one rank saw its token or all did, so the plain mean would slow rare tokens.
    The factor is AdaScale's gain (Johnson and others, 2020). `mean_squares` is the mean of the rows' squared lengths.
    """
    gain = tf.math.divide_no_nan(mean_squares, _row_squares(mean_move))
    return mean_move * tf.clip_by_value(gain, 1.0, ranks)[:, None]


def _row_squares(matrix: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(matrix), axis=1)


class LocalExchange(Exchange):
    """Leaves each rank its own gradient. Only the signals travel, so that all ranks still stop and skip together."""

    def __init__(self, buckets: list[Bucket]) -> None:
        super().__init__(buckets, wait_free=False)
        self.bytes_per_step = 0
        vectors = [tf.TensorSpec([bucket.size]) for bucket in buckets]
        self._meet = traced(self._meet_graph, vectors, SIGNALS_SPEC)

    def finish(self, signals: Signals, timer: StepTimer) -> Sums:
        vectors = self._take_late()
        summed_signals, summed_norms = self._meet(vectors, signals.as_array())
        if not math.isfinite(summed_norms):  # Some rank's gradient overflowed, so all skip their update.
            vectors[0] = vectors[0] * math.nan
        return Sums(vectors, Signals.of(summed_signals), exchanged_bytes=0)

    def _meet_graph(self, vectors: list[tf.Tensor], signals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sums = self._summed_signals(tf.concat([signals, [tf.linalg.global_norm(vectors)]], axis=0))
        return sums[:-1], sums[-1]
