"""Gradients travel as their factors wherever that is cheaper than the whole matrix."""

import math
from dataclasses import dataclass, field

import numpy as np

from hvbench.config.run import RunConfig
from hvbench.data.splits import Split
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES
from hvbench.rundir.matrices import Matrix
from hvbench.training.state import TrainingState

_SAMPLED_EXAMPLES = 256


@dataclass(frozen=True)
class FactorChoice:
    """Which gradients never become matrices on their way."""

    matrices: list[Matrix] = field(default_factory=list)
    """All of the model's. Those of dense layers may be marked `as_factors`."""
    touched_rows: list[str] = field(default_factory=list)
    """The weights of sparse layers that travel as factors."""

    @property
    def dense(self) -> list[str]:
        return [matrix.name for matrix in self.matrices if matrix.as_factors]

    @property
    def names(self) -> list[str]:
        return self.dense + self.touched_rows


def choose_factors(config: RunConfig, state: TrainingState, train: Split, ranks: int) -> FactorChoice:
    """Chooses for each matrix. All ranks, and all launches with the same settings, come to the same choice."""
    workload = state.workload
    is_wanted = config.exchange.factors and config.exchange.is_exact
    is_possible = workload.kernels.takes_factors and config.optimizer.name != "submission"
    examples = config.batch.global_amount(ranks)
    value_bytes = FLOAT32_BYTES // 2 if config.exchange.compression == "fp16" else FLOAT32_BYTES
    matrices = []
    for name, weight in workload.weights.items():
        if len(weight.shape) < 2:
            continue
        rows = math.prod(weight.shape[:-1])
        columns = weight.shape[-1]
        factor_bytes = None
        if is_possible and name in workload.one_row_an_example:
            factor_bytes = (rows + columns) * workload.dtype.size
        matrix = Matrix(name=name, rows=rows, columns=columns, factor_bytes=factor_bytes)
        pays = matrix.pays_as_factors(examples, ranks, value_bytes)
        matrices.append(matrix.model_copy(update={"as_factors": is_wanted and pays}))
    touched_rows = _cheaper_as_touched_rows(config, state, train, examples) if is_wanted else []
    return FactorChoice(matrices, touched_rows)


def _cheaper_as_touched_rows(config: RunConfig, state: TrainingState, train: Split, examples: int) -> list[str]:
    """A ring sends a matrix about twice, and factors once for each example. A lazy rule adds no arithmetic for them."""
    if not state.rule.is_lazy or config.optimizer.clip_norm:  # Sparse factors do not show the gradient's norm.
        return []
    weights = state.workload.weights
    sample = train.batch(np.linspace(0, len(train) - 1, _SAMPLED_EXAMPLES, dtype=np.int64))
    sizes = state.workload.factor_sizes(sample)
    return [name for name, size in sizes.items() if examples * size < 2 * weights[name].shape.num_elements()]
