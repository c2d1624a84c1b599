"""A submission's optimizer state, as variables that a checkpoint can hold."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.config.optimizers import SubmissionConfig
from hvbench.errors import UserError
from hvbench.optim.base import Gradients, UpdateRule

_VALUES = (tf.Tensor, np.ndarray, np.generic, int, float)
# The name of a saved flag that says whether the checkpoint holds all of the state.
_IS_WHOLE = "is_whole"
_DEEPEST_IN_AN_OBJECT = 4


class SubmissionState(UpdateRule[SubmissionConfig]):
    """Lets checkpoints hold `value`, the optimizer state that a submission passes from step to step.

    Its variables are saved as they are. Each of its other values is copied into a variable before a save.
    """

    def _make_state(self) -> None:
        self.value: Any = None
        self._layout: list[tuple[str, tuple[int, ...]]] = []

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        """Does nothing, because the submission's `update_params` changes the weights."""

    def begin_with(self, value: Any, others: Iterable[tf.Variable]) -> None:
        """Takes the result of `init_optimizer_state`. `others` are the variables that are saved anyway."""
        self.value = value
        for leaf in tf.nest.flatten(value):
            if hasattr(leaf, "apply_gradients") and not leaf.built:  # Keras would make its slots in the first step.
                leaf.build(list(self.weights.values()))
        self._layout = self._current_layout()
        self.state = {_IS_WHOLE: tf.Variable(1)}
        # A variable that has another use too may later be replaced here, and must not be given its successor's value.
        taken = set(map(id, others))
        for name, leaf in self._leaves():
            has_no_other_use = isinstance(leaf, tf.Variable) and id(leaf) not in taken
            self.state[name] = leaf if has_no_other_use else tf.Variable(_as_array(leaf))
            taken.add(id(leaf))
        self._saved_ids = taken
        self._first_unsaved = self._unsaved_checksums()

    def before_snapshot(self) -> None:
        is_whole = self._current_layout() == self._layout and self._unsaved_checksums() == self._first_unsaved
        self.state[_IS_WHOLE].assign(int(is_whole))
        if not is_whole:
            return
        for name, leaf in self._leaves():
            variable = self.state[name]
            if variable is not leaf:
                variable.assign(tf.cast(_as_array(leaf), variable.dtype))

    def after_restore(self) -> None:
        if not int(self.state[_IS_WHOLE]):
            raise UserError(
                "Cannot resume: the submission's optimizer state gained, lost or reshaped values in training, or "
                "changed some inside an object, so only the weights were saved. Make all of them in "
                "init_optimizer_state, and keep them in dicts, lists, tuples or a tf.Module."
            )
        leaves = [self._restored(path, leaf) for path, leaf in _with_paths(self.value)]
        self.value = tf.nest.pack_sequence_as(self.value, leaves)

    def _restored(self, path: tuple[object, ...], leaf: Any) -> Any:
        """The saved value of a leaf, in the type that the leaf has."""
        if not isinstance(leaf, (tf.Variable, *_VALUES)):
            return leaf
        saved = self.state[_name(path)].numpy()
        if isinstance(leaf, tf.Variable):
            return leaf if np.array_equal(leaf, saved, equal_nan=True) else tf.constant(saved)
        if isinstance(leaf, tf.Tensor):
            return tf.constant(saved)
        if isinstance(leaf, np.ndarray | np.generic):
            return saved
        # A sum that begins as 0 may since have become a fraction.
        return type(leaf)(saved) if float(saved).is_integer() else float(saved)

    def _leaves(self) -> Iterator[tuple[str, Any]]:
        """Each value that can be saved, with its name in a checkpoint."""
        for path, leaf in _with_paths(self.value):
            if isinstance(leaf, (tf.Variable, *_VALUES)):
                yield _name(path), leaf
            for number, variable in enumerate(getattr(leaf, "variables", ())):
                # Keras 3 has variables of its own kind, each around one of TensorFlow's.
                inner = variable if isinstance(variable, tf.Variable) else variable.value
                yield _name((*path, number)), inner

    def _unsaved_checksums(self) -> list[int]:
        """Checksums of the arrays inside objects of the submission's own classes, which a resume would set back."""
        checksums = []
        for leaf in tf.nest.flatten(self.value):
            if isinstance(leaf, (tf.Variable, *_VALUES)) or hasattr(leaf, "variables"):
                continue
            for array in _arrays_in(getattr(leaf, "__dict__", {}), _DEEPEST_IN_AN_OBJECT):
                if id(array) not in self._saved_ids:
                    checksums.append(zlib.crc32(np.asarray(array).tobytes()))
        return checksums

    def _current_layout(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(name, tuple(getattr(leaf, "shape", ()))) for name, leaf in self._leaves()]


def _with_paths(value: Any) -> list[tuple[tuple[object, ...], Any]]:
    return list(zip(tf.__internal__.nest.yield_flat_paths(value), tf.nest.flatten(value), strict=True))


def _arrays_in(value: Any, depth: int) -> Iterator[Any]:
    # tf.nest would sort a dict's keys, and references to variables cannot be sorted.
    if isinstance(value, tf.Variable | tf.Tensor | np.ndarray):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _arrays_in(item, depth - 1)


def _name(path: tuple[object, ...]) -> str:
    return "/".join(map(str, ("state", *path)))


def _as_array(leaf: Any) -> Any:
    return np.float64(leaf) if isinstance(leaf, int | float) else leaf
