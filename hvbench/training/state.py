"""Everything that changes during training, and so everything that a checkpoint must hold."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.checkpoints.roles import OWN_OPTIMIZER, OWN_TRAINING, OWN_WEIGHTS
from hvbench.config.run import RunConfig
from hvbench.kernels.stock import Kernels
from hvbench.optim.base import UpdateRule
from hvbench.optim.rules import RULES
from hvbench.training.exchange.local_steps import Rounds
from hvbench.training.exchange.memory import ExchangeMemory
from hvbench.training.exchange.power_sgd import PowerSgdMemory
from hvbench.training.saving.restore import table_variables, weight_variables
from hvbench.training.submission.state import SubmissionState
from hvbench.workloads import build_workload


@dataclass
class Counters:
    step: int = 0
    """Steps done."""
    data_position: int = 0
    """Examples taken from the stream, by all ranks."""
    loss_scale: float = 1.0
    steps_since_overflow: int = 0


@dataclass(frozen=True)
class Snapshot:
    """The state at one step, which another thread can save while training goes on."""

    step: int
    values: dict[str, Any]
    through_tables: str | None
    """How the workload is scored at this step."""


class TrainingState:
    """The model, the state of its update rule, and the counters. Variables go by their names in a checkpoint."""

    def __init__(self, config: RunConfig, precision: str, kernels: Kernels) -> None:
        self.workload = build_workload(config, precision, kernels)
        rule: Any = SubmissionState if config.optimizer.name == "submission" else RULES[config.optimizer.name]
        self.rule: UpdateRule[Any] = rule(config.optimizer, self.workload.weights, kernels)
        self.counters = Counters(loss_scale=config.loss_scale.initial)
        self.exchange_memory = ExchangeMemory()
        if config.exchange.compression == "power_sgd":
            self.exchange_memory = PowerSgdMemory(self.workload.weights, config.exchange.power_sgd_rank, config.seed)
        elif config.exchange.every_steps > 1:
            self.exchange_memory = Rounds(config.exchange, self.rule)

    def model_variables(self) -> dict[str, tf.Variable]:
        """The weights, and any others that the rule gives as its result, such as an average."""
        results = {OWN_WEIGHTS + name: variable for name, variable in self.rule.result.items()}
        return weight_variables(self.workload) | results

    def variables(self) -> dict[str, tf.Variable]:
        of_the_rule = {OWN_OPTIMIZER + name: variable for name, variable in self.rule.state.items()}
        return self.model_variables() | of_the_rule | table_variables(self.workload)

    def counter_values(self) -> dict[str, np.ndarray]:
        return {OWN_TRAINING + name: np.array(value) for name, value in dataclasses.asdict(self.counters).items()}

    def snapshot(self, of_the_exchange: dict[str, np.ndarray] | None = None) -> Snapshot:
        """The current state in host memory. On a CPU nothing is copied, unless an update comes while it is held.

        `of_the_exchange` is the memory of the exchange, which has to be gathered from all ranks.
        """
        self.rule.before_snapshot()
        with tf.device("CPU:0"):
            tensors = {name: tf.identity(variable) for name, variable in self.variables().items()}
        values = tensors | self.counter_values() | (of_the_exchange or {})
        return Snapshot(self.counters.step, values, self.workload.through_tables)


def broadcast(variables: dict[str, tf.Variable], root_rank: int = 0) -> None:
    """Gives all ranks the values of `root_rank`, one variable at a time, which needs no second copy of the model."""
    for variable in variables.values():
        variable.assign(hvd.broadcast(tf.convert_to_tensor(variable), root_rank=root_rank, name="state"))
