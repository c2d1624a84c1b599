"""The three parts of a step: compute, exchange, update.

Each ends by reading a value back, so that on a GPU its kernels have finished when the loop reads the clock.
"""

from dataclasses import dataclass

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.batching import StepInput
from hvbench.training.state import TrainingState
from hvbench.workloads.base import Dropout, Tensors


@dataclass(frozen=True)
class Signals:
    """What rides along with the gradients, summed over the ranks, so that all decide alike at no extra round trip."""

    loss_sum: float
    stop: float
    ship_records: float


class StepFunctions:
    def __init__(self, config: RunConfig, state: TrainingState, rank: int) -> None:
        self._config, self._state, self._rank = config, state, rank
        self._weights = state.workload.weights
        self._scales_loss = state.workload.dtype == tf.float16
        if not self._scales_loss:
            state.counters.loss_scale = 1.0
        elif state.counters.step == 0:
            state.counters.loss_scale = config.loss_scale.initial
        self.gradient_bytes = state.workload.parameters * tf.float32.size if hvd.size() > 1 else 0
        scalar, seed = tf.TensorSpec([], tf.float32), tf.TensorSpec([2], tf.int64)
        gradients = [tf.TensorSpec(weight.shape, tf.float32) for weight in self._weights.values()]
        self._compute = _traced(self._compute_graph, state.workload.batch_spec, scalar, seed)
        self._exchange = _traced(self._exchange_graph, gradients, tf.TensorSpec([3], tf.float32))
        self._update = _traced(self._update_graph, gradients, scalar, scalar)

    @property
    def loss_scale(self) -> float | None:
        return self._state.counters.loss_scale if self._scales_loss else None

    def compute(self, inputs: StepInput) -> tuple[list[tf.Tensor], float]:
        """This rank's part of the gradient of the global mean loss, and its summed loss.

        Dividing by the global count, not each rank's own, makes N ranks equal to one when their sentences differ.
        """
        counters = self._state.counters
        factor = np.float32(counters.loss_scale / inputs.global_loss_terms)
        total: list[tf.Tensor] = []
        loss_sum = 0.0
        for number, batch in enumerate(inputs.passes):
            # Dropout counts its calls in the lowest 20 bits.
            seed = np.array([self._config.seed << 32 | counters.step, self._rank << 40 | number << 20])
            gradients, loss = self._compute(batch, factor, seed)
            for index, earlier in enumerate(total):
                gradients[index] += earlier
            total = gradients
            loss_sum += float(loss)
        return total, loss_sum

    def exchange(self, gradients: list[tf.Tensor], own: Signals) -> tuple[list[tf.Tensor], Signals]:
        if hvd.size() == 1:
            return gradients, own
        *summed, signals = self._exchange(gradients, np.array([own.loss_sum, own.stop, own.ship_records], np.float32))
        return summed, Signals(*signals.numpy().tolist())

    def update(self, gradients: list[tf.Tensor], learning_rate: float) -> float:
        """Returns the gradient's norm. If it is not finite, nothing was changed; all ranks see the same."""
        counters, scaling = self._state.counters, self._config.loss_scale
        norm = float(self._update(gradients, np.float32(learning_rate), np.float32(1 / counters.loss_scale)))
        if self._scales_loss and not np.isfinite(norm):
            counters.loss_scale, counters.steps_since_overflow = max(1.0, counters.loss_scale / 2), 0
        elif self._scales_loss:
            counters.steps_since_overflow += 1
            if counters.steps_since_overflow % scaling.growth_steps == 0:
                counters.loss_scale = min(scaling.initial, counters.loss_scale * 2)
        return norm

    def _compute_graph(self, batch: Tensors, factor: tf.Tensor, seed: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        with tf.GradientTape() as tape:
            loss_sum = tf.reduce_sum(self._state.workload.outputs(batch, Dropout(seed))[0])
            scaled = loss_sum * factor
        return tape.gradient(scaled, list(self._weights.values())), loss_sum

    def _exchange_graph(self, gradients: list[tf.Tensor], signals: tf.Tensor) -> list[tf.Tensor]:
        return hvd.grouped_allreduce([*gradients, signals], op=hvd.Sum, name="gradients")

    def _update_graph(self, gradients: list[tf.Tensor], learning_rate: tf.Tensor, unscale: tf.Tensor) -> tf.Tensor:
        clip_norm = self._config.optimizer.clip_norm
        norm = tf.linalg.global_norm(gradients) * unscale
        factor = unscale * (clip_norm / tf.maximum(norm, clip_norm) if clip_norm else 1.0)

        def apply() -> tf.Tensor:
            adjusted = [gradient * factor for gradient in gradients] if clip_norm or self._scales_loss else gradients
            self._state.rule.apply(dict(zip(self._weights, adjusted, strict=True)), learning_rate)
            return tf.identity(norm)

        return tf.cond(tf.math.is_finite(norm), apply, lambda: norm)


def _traced(function: object, *signature: object) -> tf.types.experimental.ConcreteFunction:
    """Traced now, so that the time counts as start-up and no step is ever traced again."""
    return tf.function(function, autograph=False).get_concrete_function(*signature)
