"""What an inexact exchange remembers from step to step. Part of it differs from rank to rank."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


class ExchangeMemory:
    """The memory of an exact exchange, which is empty. The others derive from it.

    A run that resumes on another number of ranks gives each the mean of what the earlier ranks had.
    """

    def __init__(self) -> None:
        self.shared: dict[str, tf.Variable] = {}
        """The variables that are the same on all ranks, by their names in a checkpoint."""
        self.of_this_rank: dict[str, tf.Variable] = {}

    def begin(self) -> None:
        """Starts with no memory, from the weights that all ranks have now."""

    def values_of_this_rank(self) -> dict[str, tf.Tensor]:
        """The values of `of_this_rank` with which training goes on, also inside `common_weights`."""
        return {name: tf.convert_to_tensor(variable) for name, variable in self.of_this_rank.items()}

    @contextlib.contextmanager
    def common_weights(self) -> Iterator[None]:
        """Inside the block all ranks have the same weights, to be scored or saved. Collective."""
        yield

    def after_restore(self) -> None:
        """Follows the reading of the variables from a checkpoint."""
