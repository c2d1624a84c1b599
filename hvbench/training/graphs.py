"""Turning a function into one graph, and waiting for its result."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Traced:
    """A function's graph, for arguments that are tensors or arrays in any nesting of lists, tuples and dicts."""

    def __init__(self, function: Callable[..., Any], signature: tuple[object, ...]) -> None:
        self._function = tf.function(function, autograph=False).get_concrete_function(*signature)
        self._specs = tf.nest.flatten(signature)
        self.graph = self._function.graph

    def __call__(self, *arguments: object) -> Any:
        # TensorFlow's own way of binding nested arguments takes a millisecond, which is much of a small model's step.
        tensors = []
        for value, spec in zip(tf.nest.flatten(arguments), self._specs, strict=True):
            tensor = tf.convert_to_tensor(value, spec.dtype)
            spec.shape.assert_is_compatible_with(tensor.shape)
            tensors.append(tensor)
        return self._function._call_flat(tensors, self._function.captured_inputs)


def traced(function: Callable[..., Any], *signature: object) -> Any:
    """The function's graph. It is traced now, so that the time counts as start-up and no step traces it again."""
    return Traced(function, signature)


def wait_for(vector: tf.Tensor) -> None:
    """Reads a value back from a GPU, so that the work has finished when the clock is read."""
    if "CPU" not in vector.backing_device:
        vector[:1].numpy()
