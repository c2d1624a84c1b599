"""A rank's wait for the gradients has two parts: the wait for the slowest rank, and then the exchange itself."""

import numpy as np


def exchange_seconds(step_s: np.ndarray, slowest_work_s: np.ndarray) -> np.ndarray:
    """The exchange in each step: what is left of rank 0's step after the slowest rank's work.

    A rank's work is its step without its wait.
    """
    return (step_s - slowest_work_s).clip(min=0)


def straggler_seconds(wait_s: float, exchange_s: float) -> float:
    """The part of a mean rank's wait that was not the exchange, and so was for slower ranks."""
    return float(np.maximum(wait_s - exchange_s, 0))
