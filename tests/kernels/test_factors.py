"""A dense layer's products, and its gradient as two factors."""

import os

import numpy as np
import pytest
import tensorflow as tf

from hvbench.install.kernels import build_for_this_cpu, library_path
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.factors import Factors, Vectors

SHAPES = [(1, 1, 1), (5, 7, 3), (9, 12, 64), (33, 50, 131), (0, 4, 4), (107, 131, 1100)]


@pytest.fixture(scope="module")
def compiled():
    return CompiledKernels(library_path(os.environ.get("HVBENCH_TEST_KERNEL_BUILD") or build_for_this_cpu()))


def drawn(examples, rows, columns):
    dice = np.random.RandomState(0)
    inputs = dice.normal(size=(examples, rows)).astype("f4")
    errors = dice.normal(size=(examples, columns)).astype("f4")
    # As after ReLU. The kernels skip such errors.
    errors[dice.random_sample(errors.shape) > 0.6] = 0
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


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_dense_layer_and_its_gradients_are_the_plain_products(compiled, shape):
    inputs, errors = drawn(*shape)
    weight = np.random.RandomState(1).normal(size=shape[1:]).astype("f4")
    sources = [tf.constant(inputs), tf.constant(weight)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = compiled.dense(*sources)
    d_inputs, d_weight = tape.gradient(outputs, sources, tf.constant(errors))
    np.testing.assert_allclose(outputs, inputs.astype("f8") @ weight, atol=2e-4)
    np.testing.assert_allclose(d_inputs, errors.astype("f8") @ weight.T, atol=2e-4)
    np.testing.assert_allclose(d_weight, inputs.astype("f8").T @ errors, atol=2e-4)


def test_an_error_that_is_not_a_number_spoils_only_its_own_column_and_example(compiled):
    inputs, errors = drawn(9, 12, 64)
    errors[3, 4] = np.nan
    gradient = compiled.multiplied_out(factors_of(inputs, errors))
    d_inputs = compiled.ops.hvbench_dense_backward(errors, np.ones((12, 64), "f4"))
    assert np.array_equal(np.isnan(gradient), np.tile(np.arange(64) == 4, (12, 1)))
    assert np.array_equal(np.isnan(d_inputs).T, np.tile(np.arange(9) == 3, (12, 1)))


def test_a_weight_that_does_not_fit_the_values_is_refused(compiled):
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit"):
        compiled.dense(tf.ones([5, 7]), tf.ones([8, 3]))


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
