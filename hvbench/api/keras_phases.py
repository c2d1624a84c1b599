"""Laps inside Keras's step, which fetches a batch, computes, exchanges and updates in one call."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from hvbench.api.tensorflow_phases import TensorFlowPhases
from hvbench.errors import UserError
from hvbench.probe.identity import is_elastic

Logs = dict[str, Any] | None


def distributed_optimizer(model: Any, ranks: int) -> Any:
    """The `hvd.DistributedOptimizer` whose exchange joins all ranks in each step of `model`."""
    if is_elastic():
        raise UserError("KerasCallback cannot record an elastic job. Take it out, or start a fixed number of ranks.")
    if not tf.executing_eagerly():
        raise UserError("KerasCallback cannot record several ranks once eager execution is disabled. Take it out.")
    optimizer = model.optimizer
    if not hasattr(optimizer, "around_exchange"):
        raise UserError(
            "On several ranks, KerasCallback needs a model that is compiled with hvd.DistributedOptimizer, from the "
            "Horovod that `hvbench setup` builds. Record a loop that exchanges gradients itself with hvbench.record."
        )
    if optimizer.process_set.size() != ranks:
        raise UserError("KerasCallback cannot record an optimizer whose process_set leaves ranks out. Take it out.")
    return optimizer


def forget_traced_step(model: Any, ranks: int) -> None:
    """Makes Keras trace its step anew. It would keep the graph of the last `fit`, with or without our laps in it."""
    if ranks > 1 or _is_tf_keras(model):
        model.train_function = None


def _is_tf_keras(model: Any) -> bool:
    return not isinstance(model, keras.Model)


class KerasHooks:
    """Makes a model's steps lap a timer until `remove`. `optimizer` is Horovod's, or None in one process."""

    def __init__(self, model: Any, optimizer: Any, phases: TensorFlowPhases) -> None:
        self._model = model
        self._optimizer = optimizer
        self._phases = phases
        self._timer = phases.timer
        self._is_tf_keras = _is_tf_keras(model)
        self._train_function: Callable[[Any], Logs] = model.train_function
        if optimizer is not None:
            optimizer.around_exchange = phases.time_exchange

    def remove(self) -> None:
        if self._optimizer is not None:
            self._optimizer.around_exchange = None

    def time_next_batch(self) -> None:
        """Puts a timed function in place of the model's `train_function`, for one call."""
        is_on_tensorflow = self._is_tf_keras or keras.backend.backend() == "tensorflow"
        if is_on_tensorflow and self._model.train_function != self._timed_train_function:
            self._train_function = self._model.train_function
            self._model.train_function = self._timed_train_function

    def _timed_train_function(self, iterator: Any) -> Logs:
        self._model.train_function = self._train_function  # At once, because `fit` may raise without telling us.
        if not hasattr(iterator, "get_next_as_optional"):  # `train_on_batch` passes a generator.
            return self._train_function(iterator)
        self._timer.lap("other_s")
        timed_fetch = self._fetch_timed_in_graph() if self._is_tf_keras else self._fetch_timed(iterator)
        with timed_fetch:
            logs = self._train_function(iterator)
        if logs and "loss" in logs:
            float(logs["loss"])  # This waits for a GPU.
        self._phases.book_work()
        return logs

    @contextlib.contextmanager
    def _fetch_timed(self, iterator: Any) -> Iterator[None]:
        """Keras 3 fetches a batch before it calls the step's graph, unless that graph takes several steps."""
        fetch = iterator.get_next_as_optional

        def timed_fetch() -> Any:
            batch = fetch()
            if tf.executing_eagerly():
                self._timer.lap("input_s")
            return batch

        with _replaced(iterator, "get_next_as_optional", timed_fetch):
            yield

    def _fetch_timed_in_graph(self) -> contextlib.AbstractContextManager[None]:
        """tf_keras fetches a batch inside the graph, so the lap is traced into the start of `train_step`."""
        model = self._model
        # XLA cannot call Python. With several steps in a graph, one's update would count as the next one's input.
        if model.jit_compile or model.steps_per_execution.numpy() > 1:
            return contextlib.nullcontext()
        train_step = model.train_step

        @functools.wraps(train_step)
        def timed_train_step(batch: Any) -> Logs:
            return train_step(self._phases.lap_when_ready("input_s", batch))

        return _replaced(model, "train_step", timed_train_step)


@contextlib.contextmanager
def _replaced(owner: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Replaces a method of one object for a while, past Keras's tracking of attributes."""
    attributes = vars(owner)
    before = attributes.get(name)
    attributes[name] = method
    try:
        yield
    finally:
        if before is None:
            del attributes[name]
        else:
            attributes[name] = before
