"""A dense layer's gradient as its two factors."""

import os

import numpy as np
import pytest
import tensorflow as tf

from hvbench.install.kernels import build_for_this_cpu, library_path
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.factors import Factors, Vectors

SHAPES = [(1, 1, 1), (5, 7, 3), (9, 12, 64), (33, 50, 131), (0, 4, 4)]


@pytest.fixture(scope="module")
def compiled():
    return CompiledKernels(library_path(os.environ.get("HVBENCH_TEST_KERNEL_BUILD") or build_for_this_cpu()))


def drawn(examples, rows, columns):
    dice = np.random.RandomState(0)
    inputs = dice.normal(size=(examples, rows)).astype("f4")
    errors = dice.normal(size=(examples, columns)).astype("f4")
    return inputs, errors


def factors_of(inputs, errors):
    return Factors(Vectors.dense(tf.constant(inputs)), Vectors.dense(tf.constant(errors)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_product_has_these_bits_on_every_cpu(compiled, shape):
    """Or ranks on different CPUs would drift apart. A float64 product of float32s is exact, as a fused one is."""
    inputs, errors = drawn(*shape)
    expected = np.zeros(shape[1:], "f4")
    for row, column in zip(inputs, errors, strict=True):
        expected = (expected + np.outer(row.astype("f8"), column)).astype("f4")
    assert np.array_equal(compiled.multiplied_out(factors_of(inputs, errors)), expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("kernel", ["adam", "lazy_adam"])
def test_adam_on_factors_equals_adam_on_their_product(compiled, shape, kernel):
    factors = factors_of(*drawn(*shape))
    start = np.random.RandomState(1).random_sample((3, *shape[1:])).astype("f4")
    ends = []
    for gradient in (factors, compiled.multiplied_out(factors)):
        variables = [tf.Variable(values) for values in start]
        getattr(compiled, kernel)(variables, gradient, 0.1, 0.9, 0.99, 1e-6)
        ends.append([variable.numpy() for variable in variables])
    assert np.array_equal(*ends)


def test_the_norm_needs_no_matrix_and_shows_what_is_not_finite():
    inputs, errors = drawn(33, 50, 131)
    assert float(factors_of(inputs, errors).norm) == pytest.approx(np.linalg.norm(inputs.T @ errors), rel=1e-5)
    for spoiled in (np.nan, np.inf):
        errors[3, 4] = spoiled
        assert not np.isfinite(factors_of(inputs, errors).norm)


def test_factors_of_different_examples_are_refused(compiled):
    inputs, errors = drawn(5, 7, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit"):
        compiled.multiplied_out(factors_of(inputs, errors[:4]))
