"""A step by a submission's functions, called as AlgoPerf calls them."""

import contextlib
import dataclasses
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.data.batching import StepInput
from hvbench.errors import RunFailed, UserError
from hvbench.recording.stopwatch import Stopwatch
from hvbench.spec import TrainingCompleteError
from hvbench.training.algorithm import Algorithm, StepResult
from hvbench.training.evaluation.scores import Scores
from hvbench.training.exchange.allreduce import Signals
from hvbench.training.feed import Feed
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.replicas import checksums
from hvbench.training.state import TrainingState
from hvbench.training.step import StepFunctions, total
from hvbench.training.submission.code import StepSkipped, SubmissionCode
from hvbench.training.submission.gradients import GradientSource, SubmissionBatch
from hvbench.training.submission.state import SubmissionState
from hvbench.training.submission.workload import SubmissionWorkload
from hvbench.training.target import TargetTracker
from hvbench.workloads.base import SingleLabelWorkload

_METRICS = ("loss", "cross_entropy", "accuracy", "bleu")
_INIT, _SELECT, _UPDATE, _PREPARE = range(4)


class SubmissionFailed(Exception):
    """Unlike a UserError in a step, perhaps on one rank alone."""


def _eval_result(step: int, scores: dict[str, Any]) -> tuple[int, dict[str, float]]:
    known = (name for name in _METRICS if scores[name] is not None and not math.isnan(scores[name]))
    return int(step), {f"validation/{name}": scores[name] for name in known}


class SubmissionAlgorithm(Algorithm):
    def __init__(
        self, code: SubmissionCode, state: TrainingState, group: HorovodRanks, seed: int, examples: int, batch: int
    ) -> None:
        assert isinstance(state.rule, SubmissionState)
        assert code.config.step_hint
        self._code, self._state, self._own, self._group, self._seed = code, state, state.rule, group, seed
        assert isinstance(state.workload, SingleLabelWorkload)
        self._source = GradientSource(state.workload)
        self._workload = SubmissionWorkload(self._source, code.config.step_hint, examples, batch)
        self._params, self._model_state = dict(state.workload.weights), dict(state.workload.statistics)
        self._wants_train_state = code.takes("update_params", "train_state")
        self._drawn: StepInput | None = None
        self._queue = self._batches()
        given = (self._workload, self._params, self._model_state, code.hyperparameters, self._rng(_INIT))
        self._own.begin_with(code.call("init_optimizer_state", *given), state.model_variables().values())

    def begin(self, functions: StepFunctions, target: TargetTracker) -> None:
        self.functions = self._source.functions = functions
        self._target, self._clock_s, self._evaluated_s = target, target.spent_s, max(0, target.so_far.evaluated_s)
        self._history = [_eval_result(row["step"], row) for row in target.so_far.validations]

    def step(self, feed: Feed, watch: Stopwatch, own_signals: Callable[[float], Signals]) -> StepResult:
        stage, group = self._source, self._group
        stage.begin_step(watch)
        self._feed = feed
        with _blamed_on_the_submission():
            is_done = self._select_and_update(watch)
            if (inputs := next(iter(stage.computed), self._drawn)) is None:
                raise UserError(f"{self._code.config.file}: data_selection must take its batches from input_queue.")
        self.functions.end_step(stage.was_finite)
        self.bypasses_stages = stage.has_differentiated_model_fn
        watch.lap("update_s")

        loss = stage.mean_loss()
        loss_sum = (loss or 0) * inputs.loss_terms
        # All ranks get rank 0's clock, so that code which goes by it does the same on all.
        clock_s = (self._target.spent_s + watch.row["step_s"]) * group.is_chief
        own = np.array([is_done, clock_s, *dataclasses.astuple(own_signals(loss_sum))], np.float64)
        done, self._clock_s, *signals = (total(own, "of_a_submission").numpy() if group.size > 1 else own).tolist()
        watch.lap("wait_s")
        self.is_done = bool(done)
        unknown = [*["flops"] * (not stage.computed), *["loss", "global_loss"] * (loss is None)]
        columns = stage.columns | dict.fromkeys(unknown)
        return StepResult(stage.computed or [inputs], loss_sum, Signals(*signals), not stage.was_finite, columns)

    def _batches(self) -> Iterator[SubmissionBatch]:
        while True:
            self._drawn = self._feed.take()
            yield self._source.batch_of(self._drawn)

    def _select_and_update(self, watch: Stopwatch) -> bool:
        """Whether the submission has ended the run."""
        code, step = self._code, self._state.counters.step
        model = (self._own.value, self._params, self._model_state, code.hyperparameters)
        try:
            batch = code.call("data_selection", self._workload, self._queue, *model, step, self._rng(_SELECT))
            watch.lap("input_s")
            more = {"train_state": self._train_state()} if self._wants_train_state else {}
            self._call_by_keyword("update_params", _UPDATE, batch=batch, **more)
        except StepSkipped:
            pass
        except TrainingCompleteError:
            return True
        return False

    def prepare_for_evaluation(self) -> None:
        if self._code.has("prepare_for_eval"):
            with _blamed_on_the_submission():
                self._call_by_keyword("prepare_for_eval", _PREPARE)
            self.functions.statistics.update_means(True)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        if self._group.size > 1 and self._group.first_difference(checksums(self._params)):
            raise RunFailed(
                f"{self._code.config.file} has left the ranks with different weights. Update only by the "
                "workload's gradients, by `rng` and by `train_state`, which are the same on all ranks."
            )
        yield

    def evaluated(self, scores: Scores) -> None:
        self._history.append(_eval_result(self._state.counters.step, dataclasses.asdict(scores)))
        self._evaluated_s = self._clock_s

    def _call_by_keyword(self, function: str, use: int, **more: object) -> None:
        returned = self._code.call(
            function,
            workload=self._workload,
            current_param_container=self._params,
            current_params_types=self._workload.model_params_types,
            model_state=self._model_state,
            hyperparameters=self._code.hyperparameters,
            loss_type=self._workload.loss_type,
            optimizer_state=self._own.value,
            eval_results=self._history,
            global_step=self._state.counters.step,
            rng=self._rng(use),
            **more,
        )
        where = f"{self._code.config.file}: {function} must return"
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise UserError(f"{where} (optimizer_state, params, model_state).")
        self._own.value, params, model_state = returned
        workload = self._state.workload
        for variables, values in (
            (workload.weights, params),
            (workload.statistics, model_state or workload.statistics),
        ):
            if not isinstance(values, dict) or values.keys() != variables.keys():
                raise UserError(f"{where} params and model_state as it got them: dicts with the same names.")
            for name in (name for name in variables if values[name] is not variables[name]):
                if tuple(np.shape(values[name])) != tuple(variables[name].shape):
                    raise UserError(f"{where} {name} with the shape {tuple(variables[name].shape)}.")
                variables[name].assign(tf.cast(values[name], tf.float32), read_value=False)
        self._params, self._model_state = dict(workload.weights), dict(workload.statistics)

    def _train_state(self) -> types.MappingProxyType[str, object]:
        reached = {f"{split}_goal_reached": split in self._target.reached for split in ("validation", "test")}
        clock = {"accumulated_submission_time": self._clock_s, "last_eval_time": self._evaluated_s}
        return types.MappingProxyType(reached | clock | {"is_time_remaining": True, "training_complete": False})

    def _rng(self, use: int) -> np.ndarray:
        """A seed for TensorFlow's stateless random ops."""
        step = 0 if use == _INIT else self._state.counters.step
        return np.random.SeedSequence([self._seed, step, use]).generate_state(2).astype(np.int64)


@contextlib.contextmanager
def _blamed_on_the_submission() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise SubmissionFailed(str(error)) from error
