"""Turning a function into one graph, and waiting for its result."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *signature: object) -> Any:
    """The function's graph. It is traced now, so that the time counts as start-up and no step traces it again."""
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def wait_for(vector: tf.Tensor) -> None:
    """Reads a value back from a GPU, so that the work has finished when the clock is read."""
    if "CPU" not in vector.backing_device:
        vector[:1].numpy()
