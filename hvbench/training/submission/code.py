"""A submission's code: loading it, calling it, and saying where it failed."""

import collections
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

import tensorflow as tf

from hvbench.config.optimizers import SubmissionConfig
from hvbench.config.run import BatchConfig, RunConfig
from hvbench.errors import RunFailed, UserError
from hvbench.install.keras_on_demand import import_keras
from hvbench.spec import TrainingCompleteError

# AlgoPerf's name comes last, so that a file that knows only those trains every model.
_WORKLOAD_NAMES = {
    "mnist_mlp": ["mnist"],
    "deep_mnist": ["deep_mnist", "mnist"],
    "small_cnn": ["small_cnn", "mnist"],
    "resnet18": ["cifar"],
    "transformer": ["transformer", "wmt"],
}


class StepSkipped(BaseException):
    """The gradients are not finite, on all ranks alike. A submission's `except Exception` must not hide that."""


class SubmissionCode:
    """A submission's module. Constructing it runs `source`, which is rank 0's text of the file."""

    def __init__(self, config: SubmissionConfig, source: str) -> None:
        self.config = config
        self.source = source
        self._module = types.ModuleType("submission")
        self._module.__file__ = config.file
        sys.modules["submission"] = self._module
        sys.path.append(str(Path(config.file).parent))
        given = config.hyperparameters
        self.hyperparameters = collections.namedtuple("Hyperparameters", given)(**given) if given else None
        import_keras()  # So that the code finds Keras as any Horovod program does.
        self._guarded(exec, compile(source, config.file, "exec"), vars(self._module))

    def has(self, function: str) -> bool:
        return hasattr(self._module, function)

    def takes(self, function: str, parameter: str) -> bool:
        return self.has(function) and parameter in inspect.signature(getattr(self._module, function)).parameters

    def call(self, function: str, *arguments: object, **named: object) -> Any:
        if not self.has(function):
            raise UserError(f"{self.config.file} lacks {function}.")
        return self._guarded(getattr(self._module, function), *arguments, **named)

    def _guarded(self, function: Any, *arguments: object, **named: object) -> Any:
        """Calls the submission's code. Its own errors become one message with the line at fault."""
        try:
            return function(*arguments, **named)
        except (TrainingCompleteError, UserError, MemoryError, tf.errors.ResourceExhaustedError):
            raise
        except Exception as error:
            if isinstance(error, tf.errors.OpError) and "horovod" in error.message.lower():
                raise
            raise RunFailed(self._explain(error)) from error

    def _explain(self, error: Exception) -> str:
        file = self.config.file
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else file
        hint = ""
        if isinstance(error, AttributeError) and error.name and error.obj is self.hyperparameters:
            hint = f" Give it with --set optimizer.hyperparameters.{error.name}=VALUE, or in a search space."
        return f"{where}: {type(error).__name__}: {str(error).strip().rstrip('.')}.{hint}"

    def with_its_batches(self, config: RunConfig, ranks: int) -> RunConfig:
        """The config with the batch sizes that the submission asks for."""
        size = self._size_for_one_rank("get_batch_size", config.model.name, ranks)
        changes: dict[str, object] = {"batch": BatchConfig(size=size, cpu_pass_tokens=config.batch.cpu_pass_tokens)}
        if self.has("get_eval_batch_size"):
            size = self._size_for_one_rank("get_eval_batch_size", config.model.name, ranks)
            changes["eval"] = config.eval.model_copy(update={"batch_size": size})
        return config.model_copy(update=changes)

    def _size_for_one_rank(self, function: str, model: str, ranks: int) -> int:
        names = _WORKLOAD_NAMES[model]
        size = self._first_known_size(function, names)
        if not isinstance(size, int) or size < 1:
            raise UserError(f"{self.config.file}: {function}({names[-1]!r}) must give a whole number, not {size!r}.")
        if size % ranks:
            raise UserError(f"{self.config.file}: {function} gives {size}, which {ranks} ranks cannot share evenly.")
        return size // ranks

    def _first_known_size(self, function: str, workload_names: list[str]) -> object:
        """What `function` gives for the first name that it knows. It must know the last."""
        for name in workload_names[:-1]:
            try:
                size = self.call(function, name)
            except RunFailed as error:
                if isinstance(error.__cause__, ValueError | KeyError):
                    continue
                raise
            if size:
                return size
        return self.call(function, workload_names[-1])
