"""The compiled kernels against the stock ones, at sizes that are no multiple of a vector."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from hvbench.host.hardware import cpu_flags
from hvbench.install.kernels import BUILDS, build_for_this_cpu, library_path
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.dropout import Dropout, Mask, dropout_keys
from hvbench.kernels.packing import pack
from hvbench.kernels.stock import Kernels
from tests.support.launch import run

MASK = Mask(dropout_keys(1), 0.3)
LABELS = np.array([0, 1002, -1, 7, 7], np.int32)


def packed(*lengths):
    return pack((np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int32))


TARGET, SOURCE = packed(1, 37, 16, 5), packed(20, 1, 33, 2)
# name: (call, the inputs' shapes)
CASES = {
    "layer norm": (lambda k, *x: k.layer_norm(*x), [(67, 50), (50,), (50,)]),
    "ReLU": (lambda k, *x: k.relu_dropout(*x, MASK), [(67, 50), (50,)]),
    "residual": (lambda k, *x: k.dropout_add(*x, MASK), [(3, 50), (50,), (3, 50)]),
    "self-attention": (lambda k, x: k.attend([x], TARGET, TARGET, 2, False, MASK), [(59, 3 * 42)]),
    "causal attention": (lambda k, x: k.attend([x], TARGET, TARGET, 3, True, MASK), [(59, 3 * 42)]),
    "source attention": (lambda k, *x: k.attend(list(x), TARGET, SOURCE, 1, False, MASK), [(59, 42), (56, 84)]),
    "one input channel": (lambda k, *x: k.convolve_pool(*x), [(19, 6, 6, 1), (5, 5, 1, 21), (21,)]),
    "many input channels": (lambda k, *x: k.convolve_pool(*x), [(3, 10, 10, 7), (5, 5, 7, 9), (9,)]),
    # The kernel is scaled as a layer's is, so that the results are about 1.
    "Winograd": (lambda k, x, w, b: k.convolve_pool(x, w / 30, b), [(3, 10, 10, 32), (5, 5, 32, 96), (96,)]),
}


@pytest.fixture(scope="module")
def compiled():
    return CompiledKernels(library_path(os.environ.get("HVBENCH_TEST_KERNEL_BUILD") or build_for_this_cpu()))


def random_inputs(name):
    dice = np.random.RandomState(0)
    return [dice.normal(size=shape).astype("f4") for shape in CASES[name][1]]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_same(compiled, name):
    def results(kernels):
        inputs = list(map(tf.constant, random_inputs(name)))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = CASES[name][0](kernels, *inputs)
        return [result, *tape.gradient(result, inputs, tf.random.stateless_normal(result.shape, [1, 2]))]

    for ours, expected in zip(results(compiled), results(Kernels()), strict=True):
        assert ours.numpy() == pytest.approx(expected.numpy(), rel=1e-4, abs=1e-4)


def test_cross_entropy_is_the_same_for_huge_logits_too(compiled):
    logits = tf.random.stateless_normal([5, 1003], [1, 2]) * [[1], [10], [1], [1000], [0]]
    both = (kernels.cross_entropy(logits, LABELS, 0.9, 0.1 / 1002) for kernels in (compiled, Kernels()))
    for ours, expected in zip(*both, strict=True):
        assert ours.numpy() == pytest.approx(expected.numpy(), rel=1e-4, abs=1e-7)
        assert not ours.numpy()[2].any()


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_no_kernel_hides_a_nan(compiled, name, dtype):
    first, *others = random_inputs(name)
    first[0] = np.nan
    others = [tf.cast(other, dtype) if other.ndim == 2 else other for other in others]
    assert np.isnan(tf.cast(CASES[name][0](compiled, tf.cast(first, dtype), *others), tf.float32)).any()


def test_inputs_that_do_not_fit_are_refused_and_not_read(compiled):
    for misuse in (
        lambda: compiled.layer_norm(tf.zeros([4, 8]), tf.zeros([7]), tf.zeros([8])),
        lambda: compiled.attend([tf.zeros([58, 12])], TARGET, TARGET, 2, False, MASK),
        lambda: compiled.cross_entropy(tf.zeros([5, 1002]), LABELS, 1.0, 0.0),
        lambda: compiled.ops.hvbench_convolve(tf.zeros([1, 4, 4, 32]), tf.zeros([3, 3, 32, 32])),
        lambda: compiled.ops.hvbench_convolve(tf.zeros([1, 4, 4, 8]), tf.zeros([5, 5, 8, 32])),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            misuse()


def test_adam_gives_these_bits_on_every_cpu(compiled):
    """Or ranks on different CPUs would drift apart. A float64 product of float32s is exact, as a fused one is."""
    weight, m, v, gradient = np.random.RandomState(0).random_sample((4, 1001)).astype("f4")
    variables = list(map(tf.Variable, (weight, m, v)))
    compiled.adam(variables, gradient, 0.125, 0.875, 0.75, 2.0**-20)
    m = ((gradient - m).astype("f8") / 8 + m).astype("f4")
    v = ((gradient.astype("f8") ** 2 - v).astype("f4").astype("f8") / 4 + v).astype("f4")
    assert (variables[0].numpy() == weight - m / 8 / (np.sqrt(v) + np.float32(2.0**-20))).all()


@pytest.mark.launch
@pytest.mark.parametrize("build", [build for build in BUILDS if build != build_for_this_cpu()])
def test_the_other_builds_pass_too(build):
    if not cpu_flags().issuperset(BUILDS[build]):
        pytest.skip("this CPU cannot run that build")
    files = [__file__, Path(__file__).with_name("test_factors.py")]
    run(sys.executable, "-m", "pytest", *files, "-k", "not other_builds", env={"HVBENCH_TEST_KERNEL_BUILD": build})


def test_masks_keep_the_right_share_and_are_independent():
    ones, steps = tf.ones([500, 512]), [Dropout(tf.constant(dropout_keys(1, step))) for step in (0, 1)]
    masks = np.array([dropout.mask(0.2).apply(ones).numpy().ravel() for dropout in (steps[0], steps[0], steps[1])])
    assert set(np.unique(masks)) == {0, 1.25}
    assert masks.mean(axis=1) == pytest.approx(1, abs=0.004)
    shifted = [np.roll(masks[0], places) for places in (1, 2, 512, 4096)]
    assert np.abs(np.corrcoef([*masks, *shifted]) - np.eye(7)).max() < 0.008
