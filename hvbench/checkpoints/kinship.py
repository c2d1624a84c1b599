"""Whether two checkpoints come from one training, where only their weights can tell.

Training moves weights away from a random start, but they stay correlated with their earlier values. Networks that
began apart give their hidden units different jobs, so their weights are not correlated, however alike they score.
"""

import math

import numpy as np

from hvbench.checkpoints.model import Checkpoint

RELATED_CORRELATION = 0.2
_FEWEST_VALUES = 256
_MOST_ROWS = 1024
_MOST_COLUMNS = 1024


def correlation(first: Checkpoint, second: Checkpoint) -> float | None:
    """The mean correlation of two checkpoints' weight matrices, weighted by size. None if too few values vary."""
    shapes = {tensor.name: tensor.shape for tensor in second.with_role("weights")}
    total = 0.0
    count = 0
    # Biases and scales are left out: they start at one value in every run, and drift alike.
    for tensor in first.with_role("weights"):
        if len(tensor.shape) < 2 or not tensor.size or shapes.get(tensor.name) != tensor.shape:
            continue
        with np.errstate(all="ignore"):
            left = _pattern(first.read(tensor.name))
            right = _pattern(second.read(tensor.name))
        if left is not None and right is not None:
            total += left.size * float(np.sum(left * right))
            count += left.size
    return total / count if count >= _FEWEST_VALUES else None


def _pattern(weights: np.ndarray) -> np.ndarray | None:
    """A sample of the values, with a length of 1, and without the means of rows and columns, which runs share."""
    matrix = weights.reshape(-1, weights.shape[-1])
    rows, columns = matrix.shape
    row_stride = math.ceil(rows / _MOST_ROWS)
    column_stride = math.ceil(columns / _MOST_COLUMNS)
    sample = matrix[::row_stride, ::column_stride].real.astype(np.float64)
    length_before = np.linalg.norm(sample)
    for axis in (0, 1):
        if sample.shape[axis] > 1:
            sample -= sample.mean(axis, keepdims=True)
    length = np.linalg.norm(sample)
    # What is left of equal values is rounding. NaN fails this test too.
    return sample / length if length > 1e-5 * length_before else None


def why_unrelated(first: Checkpoint, second: Checkpoint) -> str | None:
    """Why their weights show that two checkpoints come from different trainings, or None if they do not show it."""
    found = correlation(first, second)
    if found is None or found >= RELATED_CORRELATION:
        return None
    return f"their weights have a correlation of {found:.2f}, and {RELATED_CORRELATION} is the least for one training"


def have_equal_weights(first: Checkpoint, second: Checkpoint) -> bool:
    names = {tensor.name for tensor in first.with_role("weights")}
    if names != {tensor.name for tensor in second.with_role("weights")}:
        return False
    return all(first.read(name).tobytes() == second.read(name).tobytes() for name in names)
