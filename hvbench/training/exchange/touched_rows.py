"""Gradients that are 0 in most rows travel as their factors, where that is cheaper than the whole matrix."""

from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.data.splits import Split
from hvbench.training.state import TrainingState

_SAMPLED_EXAMPLES = 256


def cheaper_as_factors(config: RunConfig, state: TrainingState, train: Split, ranks: int) -> list[str]:
    """A ring sends a matrix about twice, and factors once for each example of the global batch."""
    if not state.rule.is_lazy or config.optimizer.clip_norm:  # Factors do not show the gradient's norm.
        return []
    examples, weights = config.batch.global_amount(ranks), state.workload.weights
    sizes = state.workload.factor_sizes(train.batch(np.linspace(0, len(train) - 1, _SAMPLED_EXAMPLES, dtype=np.int64)))
    return [name for name, size in sizes.items() if examples * size < 2 * weights[name].shape.num_elements()]


class Gathered:
    """Tensors from each pass of each rank, joined end to end. All ranks get them in the same order."""

    def __init__(self) -> None:
        self._passes: list[Any] = []
        self.exchanged_bytes = 0
        """Of the last step: as much as an allreduce with the same traffic would carry."""

    def add(self, tensors: dict[str, Any]) -> None:
        self._passes.append(tf.nest.map_structure(np.asarray, tensors))

    def finish(self) -> dict[str, Any]:
        passes, self._passes = self._passes, []
        if not passes:
            return {}
        if hvd.size() > 1:
            passes = [own for of_rank in hvd.allgather_object(passes, name="touched_rows") for own in of_rank]
            self.exchanged_bytes = sum(array.nbytes for array in tf.nest.flatten(passes)) // 2
        return passes[0] if len(passes) == 1 else tf.nest.map_structure(lambda *parts: np.concatenate(parts), *passes)


def any_length(tensors: Any) -> Any:
    """The specification of such tensors, joined."""
    return tf.nest.map_structure(lambda own: tf.TensorSpec([None, *own.shape[1:]], own.dtype), tensors)
