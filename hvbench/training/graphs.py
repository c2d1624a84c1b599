"""Turning a function into one graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *signature: object) -> Any:
    """Traced now, so that the time counts as start-up and no step is ever traced again."""
    return tf.function(function, autograph=False).get_concrete_function(*signature)
