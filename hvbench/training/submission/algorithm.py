"""A step by a submission's functions, called as AlgoPerf calls them."""

import contextlib
import dataclasses
import enum
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.data.batching import StepInput
from hvbench.errors import RunFailed, UserError
from hvbench.probe.step_timer import StepTimer
from hvbench.spec import TrainingCompleteError
from hvbench.training.evaluation.scores import Scores
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.exchange.rule_ranks import total
from hvbench.training.feed import Feed
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.replicas import checksums
from hvbench.training.state import TrainingState
from hvbench.training.step import StepFunctions
from hvbench.training.step_result import StepResult
from hvbench.training.submission.code import StepSkipped, SubmissionCode
from hvbench.training.submission.gradients import GradientSource, SubmissionBatch
from hvbench.training.submission.state import SubmissionState
from hvbench.training.submission.workload import SubmissionWorkload
from hvbench.training.target import TargetTracker
from hvbench.workloads.base import SingleLabelWorkload

_METRICS = ("loss", "cross_entropy", "accuracy", "bleu")


class _Call(enum.IntEnum):
    """Each function of a submission gets a random seed of its own. These numbers go into it."""

    INIT = 0
    SELECT = 1
    UPDATE = 2
    PREPARE = 3


class SubmissionFailed(Exception):
    """A submission's mistake during a step. Unlike a UserError, it may be raised on one rank alone."""


class SubmissionAlgorithm:
    """Takes the loop's steps in place of an update rule. Constructing it calls `init_optimizer_state`."""

    def __init__(
        self,
        code: SubmissionCode,
        state: TrainingState,
        group: HorovodRanks,
        *,
        seed: int,
        train_examples: int,
        global_batch: int,
    ) -> None:
        assert isinstance(state.rule, SubmissionState)
        assert isinstance(state.workload, SingleLabelWorkload)
        assert code.config.step_hint
        self.code = code
        self._state = state
        self._optimizer_state = state.rule
        self._group = group
        self._seed = seed
        self._source = GradientSource(state.workload)
        self._workload = SubmissionWorkload(self._source, code.config.step_hint, train_examples, global_batch)
        self._params = dict(state.workload.weights)
        self._model_state = dict(state.workload.statistics)
        self._wants_train_state = code.takes("update_params", "train_state")
        self._last_drawn: StepInput | None = None
        self._input_queue = self._batches()
        first_state = code.call(
            "init_optimizer_state",
            self._workload,
            self._params,
            self._model_state,
            code.hyperparameters,
            self._rng(_Call.INIT),
        )
        self._optimizer_state.begin_with(first_state, state.model_variables().values())

    @property
    def has_differentiated_model_fn(self) -> bool:
        """Whether it has taken a gradient outside the kernels' stages, which are all that XLA compiles."""
        return self._source.has_differentiated_model_fn

    def begin(self, functions: StepFunctions, timer: StepTimer, target: TargetTracker) -> None:
        """Call it before the first step."""
        self._source.begin(functions, timer)
        self._timer = timer
        self._target = target
        self._clock_s = target.spent_s
        self._evaluated_s = max(0, target.earlier.evaluated_s)
        self._eval_results = [_eval_result(row["step"], row) for row in target.earlier.validations]

    def step(self, feed: Feed, signals_for: Callable[[float], Signals]) -> StepResult:
        """`signals_for` gives what this rank has to tell the others, from its summed loss."""
        self._source.begin_step()
        self._feed = feed
        account = self._source.account
        with _blamed_on_the_submission():
            is_done_here = self._select_and_update()
            inputs = account.computed[0] if account.computed else self._last_drawn
            if inputs is None:
                raise UserError(f"{self.code.config.file}: data_selection must take its batches from input_queue.")
        self._source.functions.end_step(account.is_finite)
        self._timer.lap("update_s")

        mean_loss = self._source.mean_loss()
        loss_sum = None if mean_loss is None else mean_loss * inputs.loss_terms
        # All ranks get rank 0's clock, so that code which goes by it does the same on all.
        clock_s = self._target.spent_s + self._timer.step_s if self._group.is_chief else 0.0
        news = np.array([is_done_here, clock_s, *dataclasses.astuple(signals_for(loss_sum or 0.0))], np.float64)
        if self._group.size > 1:
            news = total(news, "of_a_submission").numpy()
        ranks_done, self._clock_s, *signals = news.tolist()
        self._timer.lap("wait_s")
        return StepResult(
            inputs=inputs,
            computed=account.computed,
            loss_sum=loss_sum,
            signals=Signals(*signals),
            skipped=not account.is_finite,
            exchanged_bytes=account.exchanged_bytes,
            overlap=account.overlap,
            loss_scale=account.loss_scale,
            gradient_norm=account.gradient_norm,
            ends_run=bool(ranks_done),
        )

    def _batches(self) -> Iterator[SubmissionBatch]:
        while True:
            self._last_drawn = self._feed.take()
            yield self._source.batch_of(self._last_drawn)

    def _select_and_update(self) -> bool:
        """Calls `data_selection` and `update_params`. Returns whether the submission has ended the run."""
        try:
            batch = self.code.call(
                "data_selection",
                self._workload,
                self._input_queue,
                self._optimizer_state.value,
                self._params,
                self._model_state,
                self.code.hyperparameters,
                self._state.counters.step,
                self._rng(_Call.SELECT),
            )
            self._timer.lap("input_s")
            optional = {"train_state": self._train_state()} if self._wants_train_state else {}
            self._call_and_adopt("update_params", _Call.UPDATE, batch=batch, **optional)
        except StepSkipped:
            pass
        except TrainingCompleteError:
            return True
        return False

    def prepare_for_evaluation(self) -> None:
        if self.code.has("prepare_for_eval"):
            with _blamed_on_the_submission():
                self._call_and_adopt("prepare_for_eval", _Call.PREPARE)
            self._source.functions.statistics.update_means(counts=True)

    def require_same_weights_on_all_ranks(self) -> None:
        if self._group.size > 1 and self._group.first_difference(checksums(self._params)):
            raise RunFailed(
                f"{self.code.config.file} has left the ranks with different weights. Update only by the "
                "workload's gradients, by `rng` and by `train_state`, which are the same on all ranks."
            )

    def note_validation(self, scores: Scores) -> None:
        self._eval_results.append(_eval_result(self._state.counters.step, dataclasses.asdict(scores)))
        self._evaluated_s = self._clock_s

    def _call_and_adopt(self, function: str, call: _Call, **more: object) -> None:
        """Calls `update_params` or `prepare_for_eval`, and takes over the state and weights that it returns."""
        returned = self.code.call(
            function,
            workload=self._workload,
            current_param_container=self._params,
            current_params_types=self._workload.model_params_types,
            model_state=self._model_state,
            hyperparameters=self.code.hyperparameters,
            loss_type=self._workload.loss_type,
            optimizer_state=self._optimizer_state.value,
            eval_results=self._eval_results,
            global_step=self._state.counters.step,
            rng=self._rng(call),
            **more,
        )
        must_return = f"{self.code.config.file}: {function} must return"
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise UserError(f"{must_return} (optimizer_state, params, model_state).")
        self._optimizer_state.value, params, model_state = returned
        workload = self._state.workload
        _assign(workload.weights, params, must_return)
        _assign(workload.statistics, model_state or workload.statistics, must_return)
        self._params = dict(workload.weights)
        self._model_state = dict(workload.statistics)

    def _train_state(self) -> types.MappingProxyType[str, object]:
        return types.MappingProxyType(
            {
                "validation_goal_reached": "validation" in self._target.reached,
                "test_goal_reached": "test" in self._target.reached,
                "accumulated_submission_time": self._clock_s,
                "last_eval_time": self._evaluated_s,
                "is_time_remaining": True,
                "training_complete": False,
            }
        )

    def _rng(self, call: _Call) -> np.ndarray:
        """A seed for TensorFlow's stateless random ops."""
        step = 0 if call is _Call.INIT else self._state.counters.step
        return np.random.SeedSequence([self._seed, step, call.value]).generate_state(2).astype(np.int64)


def _assign(variables: dict[str, tf.Variable], values: Any, must_return: str) -> None:
    """Gives each variable the value that a submission returned for it, unless that is the variable itself."""
    if not isinstance(values, dict) or values.keys() != variables.keys():
        raise UserError(f"{must_return} params and model_state as it got them: dicts with the same names.")
    for name, variable in variables.items():
        if values[name] is variable:
            continue
        if tuple(np.shape(values[name])) != tuple(variable.shape):
            raise UserError(f"{must_return} {name} with the shape {tuple(variable.shape)}.")
        variable.assign(tf.cast(values[name], tf.float32), read_value=False)


def _eval_result(step: int, scores: dict[str, Any]) -> tuple[int, dict[str, float]]:
    """A validation as an item of AlgoPerf's `eval_results`."""
    known = [name for name in _METRICS if scores[name] is not None and not math.isnan(scores[name])]
    return int(step), {f"validation/{name}": scores[name] for name in known}


@contextlib.contextmanager
def _blamed_on_the_submission() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise SubmissionFailed(str(error)) from error
