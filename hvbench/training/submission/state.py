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
_IS_WHOLE = "is_whole"
_DEEPEST_IN_AN_OBJECT = 4


class SubmissionState(UpdateRule[SubmissionConfig]):
    """The submission's own variables are saved as they are. Each of its other values has a variable as its shadow."""

    def _make_state(self) -> None:
        self.value: Any = None
        self._layout: list[tuple[str, tuple[int, ...]]] = []

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        """`update_params` does it."""

    def begin_with(self, value: Any, others: Iterable[tf.Variable]) -> None:
        self.value = value
        for leaf in tf.nest.flatten(value):
            if hasattr(leaf, "apply_gradients") and not leaf.built:  # Keras would make its slots in the first step.
                leaf.build(list(self.weights.values()))
        self._layout = self._current_layout()
        self.state = {_IS_WHOLE: tf.Variable(1)}
        # A variable that has another use too may later be replaced here, and must not be given its successor's value.
        taken = set(map(id, others))
        for name, leaf in self._leaves():
            is_its_own = isinstance(leaf, tf.Variable) and id(leaf) not in taken
            self.state[name] = leaf if is_its_own else tf.Variable(_as_array(leaf))
            taken.add(id(leaf))
        self._saved_ids = taken
        self._first_unsaved = self._unsaved_checksums()

    def before_snapshot(self) -> None:
        is_whole = self._current_layout() == self._layout and self._unsaved_checksums() == self._first_unsaved
        self.state[_IS_WHOLE].assign(int(is_whole))
        for name, leaf in self._leaves() if is_whole else ():
            if (own := self.state[name]) is not leaf:
                own.assign(tf.cast(_as_array(leaf), own.dtype))

    def after_restore(self) -> None:
        if not int(self.state[_IS_WHOLE]):
            raise UserError(
                "Cannot resume: the submission's optimizer state gained, lost or reshaped values in training, or "
                "changed some inside an object, so only the weights were saved. Make all of them in "
                "init_optimizer_state, and keep them in dicts, lists, tuples or a tf.Module."
            )

        def restored(path: tuple[object, ...], leaf: Any) -> Any:
            if not isinstance(leaf, (tf.Variable, *_VALUES)):
                return leaf
            saved = self.state[_name(path)].numpy()
            if isinstance(leaf, tf.Variable):
                return leaf if np.array_equal(leaf, saved, equal_nan=True) else tf.constant(saved)
            if isinstance(leaf, tf.Tensor | np.ndarray | np.generic):
                return tf.constant(saved) if isinstance(leaf, tf.Tensor) else saved
            # A sum that begins as 0 may since have become a fraction.
            return type(leaf)(saved) if float(saved).is_integer() else float(saved)

        leaves = [restored(path, leaf) for path, leaf in _with_paths(self.value)]
        self.value = tf.nest.pack_sequence_as(self.value, leaves)

    def _leaves(self) -> Iterator[tuple[str, Any]]:
        for path, leaf in _with_paths(self.value):
            if isinstance(leaf, (tf.Variable, *_VALUES)):
                yield _name(path), leaf
            for number, own in enumerate(getattr(leaf, "variables", ())):
                yield _name((*path, number)), own if isinstance(own, tf.Variable) else own.value

    def _unsaved_checksums(self) -> list[int]:
        """Of the arrays that objects of the submission's own classes hold. A resume would set them back."""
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
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(item, depth - 1)


def _name(path: tuple[object, ...]) -> str:
    return "/".join(map(str, ("state", *path)))


def _as_array(leaf: Any) -> Any:
    return np.float64(leaf) if isinstance(leaf, int | float) else leaf
