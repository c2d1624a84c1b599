"""What the loop has done in each step: by one of our update rules, or by a user's submission."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hvbench.config.run import RunConfig
from hvbench.data.batching import StepInput
from hvbench.recording.stopwatch import Stopwatch
from hvbench.training.evaluation.scores import Scores
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.feed import Feed
from hvbench.training.hash_table_refresh import HashTableRefresh
from hvbench.training.state import TrainingState
from hvbench.training.step import StepFunctions


@dataclass(frozen=True)
class StepResult:
    inputs: list[StepInput]
    """Once for each gradient that was taken."""
    loss_sum: float
    signals: Signals
    """Of all ranks, with the loss of the first gradient."""
    skipped: bool
    columns: dict[str, float | None]
    """Further ones, for the table of steps."""


class Algorithm(ABC):
    functions: StepFunctions
    is_done = False
    bypasses_stages = False
    """Whether it has taken a gradient outside the kernels' stages, which are all that XLA compiles."""

    @abstractmethod
    def step(self, feed: Feed, watch: Stopwatch, own_signals: Callable[[float], Signals]) -> StepResult:
        """Laps `watch` after each phase but the last, which is the update."""

    @abstractmethod
    @contextmanager
    def evaluating(self) -> Iterator[None]: ...

    def prepare_for_evaluation(self) -> None:
        """On the clock."""

    def evaluated(self, scores: Scores) -> None:
        """With those of a validation."""


class RuleAlgorithm(Algorithm):
    def __init__(
        self,
        functions: StepFunctions,
        config: RunConfig,
        state: TrainingState,
        ranks: int,
        table_refresh: HashTableRefresh | None = None,
    ) -> None:
        self.functions, self._table_refresh = functions, table_refresh
        self._schedule, self._state, self._global_batch = config.schedule, state, config.batch.global_amount(ranks)

    def step(self, feed: Feed, watch: Stopwatch, own_signals: Callable[[float], Signals]) -> StepResult:
        functions, rule, inputs = self.functions, self._state.rule, feed.take()
        watch.lap("input_s")
        loss_sum = functions.compute(inputs)
        watch.lap("compute_s")
        sums, signals = functions.exchange.finish(own_signals(loss_sum))
        gathered = functions.gathered.finish()
        watch.lap("wait_s")
        columns: dict[str, float | None] = {**functions.exchange.overlap()}
        if rule.takes_second_gradient:
            functions.ascend(sums)
            watch.lap("update_s")
            functions.compute(inputs, measures=False)
            watch.lap("compute_s")
            sums, _ = functions.exchange.finish(Signals())
            functions.gathered.finish()
            watch.lap("wait_s")
            columns = {key: value + (columns[key] or 0) for key, value in functions.exchange.overlap().items()}
        columns["learning_rate"] = rate = self._schedule.rate(self._state.counters.step, self._global_batch)
        columns["loss_scale"] = functions.loss_scale
        norm = functions.update(sums, rate, gathered.get("factors"))
        columns["gradient_norm"] = None if "factors" in gathered else norm
        if self._table_refresh:
            counters = self._state.counters
            self._table_refresh.after_update(
                counters.step + 1, counters.data_position, gathered.get("missed_labels", [])
            )
        taken = [inputs] * (1 + rule.takes_second_gradient)
        columns["exchanged_bytes"] = len(taken) * (
            functions.exchange.bytes_per_step + functions.gathered.exchanged_bytes
        )
        return StepResult(taken, loss_sum, signals, not math.isfinite(norm), columns)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self._state.rule.use_result()
        yield
        self._state.rule.use_training_weights()
