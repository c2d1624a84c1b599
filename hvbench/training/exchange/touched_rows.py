"""Gradients that are 0 in most rows travel as their factors, where that is cheaper than the whole matrix."""

import itertools
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.splits import Split
from hvbench.training.state import TrainingState

_SAMPLED_EXAMPLES = 256


def cheaper_as_factors(config: RunConfig, state: TrainingState, train: Split, ranks: int) -> list[str]:
    """The names of the weights whose gradients should travel as factors.

    A ring sends a matrix about twice, and factors once for each example of the global batch.
    """
    if not state.rule.is_lazy or config.optimizer.clip_norm:  # Factors do not show the gradient's norm.
        return []
    examples = config.batch.global_amount(ranks)
    weights = state.workload.weights
    sample = train.batch(np.linspace(0, len(train) - 1, _SAMPLED_EXAMPLES, dtype=np.int64))
    sizes = state.workload.factor_sizes(sample)
    return [name for name, size in sizes.items() if examples * size < 2 * weights[name].shape.num_elements()]


class Gathered:
    """Tensors from each pass of each rank, joined end to end. All ranks get them in the same order."""

    def __init__(self) -> None:
        self._passes: list[Any] = []
        self.exchanged_bytes = 0
        """The size of an allreduce that would have the traffic of the last `finish`."""

    def add(self, tensors: dict[str, Any]) -> None:
        self._passes.append(tf.nest.map_structure(np.asarray, tensors))

    def finish(self) -> dict[str, Any]:
        """Joins what all ranks have added since the last call. Collective, unless nothing was added."""
        passes = self._passes
        self._passes = []
        if not passes:
            return {}
        if hvd.size() > 1:
            passes = list(itertools.chain.from_iterable(hvd.allgather_object(passes, name="touched_rows")))
            self.exchanged_bytes = sum(array.nbytes for array in tf.nest.flatten(passes)) // 2
        if len(passes) == 1:
            return passes[0]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *passes)


def any_length(tensors: Any) -> Any:
    """The specification of what `Gathered` makes of such tensors: the same, with any first dimension."""
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype), tensors)
