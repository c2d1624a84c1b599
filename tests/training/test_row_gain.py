"""How far a row of an embedding moves in a round of local steps."""

import numpy as np
import pytest

from hvbench.training.exchange.local_steps import with_row_gain


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([[1, 2], [1, 2], [1, 2]], [1, 2]),
        ([[3, 4], [0, 0], [0, 0]], [3, 4]),
        ([[3, 0], [0, 4], [0, 0]], [3, 4]),
        ([[5, 0], [-4, 0], [0, 0]], [1, 0]),
        ([[5, 0], [-5, 0], [0, 0]], [0, 0]),
        ([[0, 0], [0, 0], [0, 0]], [0, 0]),
    ],
    ids=["all agree", "one rank saw it", "unrelated", "opposed", "cancelling", "none saw it"],
)
def test_a_row_moves_by_at_least_the_ranks_mean_and_at_most_their_sum(moves, expected):
    moves = np.array(moves, np.float32)[:, None]
    moved = with_row_gain(moves.mean(axis=0), (moves**2).sum(axis=2).mean(axis=0), ranks=3)
    assert moved.numpy()[0] == pytest.approx(expected, rel=1e-6)
