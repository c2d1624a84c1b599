"""Muon's shortcuts, and how the ranks share its work."""

import numpy as np
import pytest
import tensorflow as tf

from hvbench.optim.muon import dealt_out
from hvbench.optim.orthogonalise import orthogonalised

LAYER = {"attention": (512, 1536), "output": (512, 512), "up": (512, 2048), "down": (2048, 512)}
TRANSFORMER = {f"{layer}/{name}": shape for layer in range(3) for name, shape in LAYER.items()}
DEEP_MNIST = {"conv1": (25, 32), "conv2": (800, 64), "hidden": (3136, 1024), "output": (1024, 10)}


def in_float64(matrix):
    matrix = matrix / np.linalg.norm(matrix)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.7750 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix


@pytest.mark.parametrize("rank", [1, 20, 512])
@pytest.mark.parametrize("is_tall", [False, True])
def test_the_shortcuts_keep_three_digits_even_of_a_matrix_of_low_rank(rank, is_tall):
    dice = np.random.RandomState(0)
    matrix = dice.normal(size=(512, rank)) / np.arange(1, rank + 1) @ dice.normal(size=(rank, 1100))
    expected = in_float64(matrix)
    if is_tall:
        matrix = matrix.T
        expected = expected.T
    result = orthogonalised(tf.constant(matrix, tf.float32), has_exact_products=True)
    assert np.linalg.norm(result - expected) < 1e-3 * np.linalg.norm(expected)


def test_like_matrices_are_dealt_out_evenly_and_each_once():
    hands = dealt_out(TRANSFORMER, 3)
    assert sorted(name for hand in hands for name in hand) == sorted(TRANSFORMER)
    assert [len(hand) for hand in hands] == [4, 4, 4]


def test_nothing_is_dealt_where_it_would_save_nothing():
    assert dealt_out(DEEP_MNIST, 2) == []
    assert dealt_out(TRANSFORMER, 1) == []


def test_a_matrix_that_costs_more_to_send_than_it_saves_stays_with_all():
    hands = dealt_out(TRANSFORMER | {"huge": (16384, 16384)}, 2)
    assert not any("huge" in hand for hand in hands)
    assert all(hands)
