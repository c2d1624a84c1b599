import functools

import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.load import load_config
from hvbench.data.digits import synthetic_digits
from hvbench.data.pass_shape import PassShape
from hvbench.data.token_pairs import pad_sentences, synthetic_pairs
from hvbench.kernels.dropout import Dropout, dropout_keys
from hvbench.kernels.stock import Kernels
from hvbench.training.graphs import traced
from hvbench.training.padding import FixedPadding, Padding
from hvbench.workloads import WORKLOADS, build_workload
from hvbench.workloads.base import SingleLabelWorkload
from hvbench.workloads.resnet import augmented
from tests.support.kernels import KERNELS
from tests.support.plain_models import plain_results
from tests.support.toy_data import MICRO_TRANSFORMER

# On one worker, because the tests share cached passes.
pytestmark = pytest.mark.xdist_group("workloads")


def small(name, kernels="compiled", precision="float32"):
    """A model with no weight at its tidy first value, and a batch whose loss takes several chunks."""
    if name == "deep_mnist":
        config, dataset = load_config("deep-mnist", {"model.label_smoothing": 0.1}), synthetic_digits()
    elif name == "small_cnn":
        settings = {"model.label_smoothing": 0.1, "model.dropout": 0.3, "model.side": 20}
        config, dataset = load_config("small-cnn", settings), synthetic_digits(20)
    elif name == "mnist_mlp":
        config, dataset = (
            load_config("mnist-mlp", {"model.label_smoothing": 0.1, "model.dropout": 0.3}),
            synthetic_digits(),
        )
    elif name == "resnet18":
        settings = {"model.label_smoothing": 0.1, "model.width": 4, "model.augment": False}
        config, dataset = load_config("cifar-resnet18", settings), synthetic_digits(32, (3,))
    else:
        rates = {"model.attention_dropout": 0.3, "model.relu_dropout": 0.1}
        config = load_config("transformer-tiny", MICRO_TRANSFORMER | rates | {"model.layers": 2})
        dataset = synthetic_pairs(config, 128)
    workload, dice = build_workload(config, precision, KERNELS[kernels]()), np.random.RandomState(0)
    workload.kernels.logit_rows = 25
    for weight in workload.weights.values():
        weight.assign_add(dice.normal(0, 0.02, weight.shape).astype("f4"))
    return workload, dataset.splits["train"].batch(np.arange(5))


@functools.cache
def one_training_pass(name, kernels, precision, seed):
    """The summed loss, its gradients and the measured statistics, from a graph and padded inputs as in training."""
    workload, batch = small(name, kernels, precision)

    def graph(inputs):
        loss = workload.loss_sum(inputs, Dropout(seed and tf.constant(dropout_keys(seed))))
        return loss, tf.gradients(loss, list(workload.weights.values())), workload.measured

    padding = Padding(workload)
    if kernels == "xla":
        shape = PassShape(sentences=7, length=56, source_rows=136, target_rows=144)
        padding = FixedPadding(workload, batch, shape if name == "transformer" else None)
    (one_pass,) = padding.passes(batch)
    loss, gradients, measured = traced(graph, one_pass.spec)(one_pass.inputs)
    assert all(isinstance(gradient, tf.Tensor) for gradient in gradients)
    by_name = {name: gradient.numpy() for name, gradient in zip(workload.weights, gradients, strict=True)}
    return float(loss), by_name, measured


def trained(name, kernels, precision="float32", seed=None):
    return one_training_pass(name, kernels, precision, seed)[:2]


@functools.cache
def plain(name):
    return plain_results(*small(name))


def assert_close(gradients, expected, share):
    for name, gradient in expected.items():
        assert np.linalg.norm(gradients[name] - gradient) <= share * np.linalg.norm(gradient), name


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [
        ("transformer-base", 60_880_896),
        ("transformer-big", 209_842_176),
        ("transformer-tiny", 2_343_424),
        ("deep-mnist", 3_274_634),
        ("small-cnn", 448_437),
        ("mnist-mlp", 101_770),
        ("cifar-resnet18", 11_173_962),
    ],
)
def test_parameter_counts(preset, parameters):
    assert build_workload(load_config(preset), "float32", Kernels()).parameters == parameters


@pytest.mark.parametrize("name", [name for name, own in WORKLOADS.items() if issubclass(own, SingleLabelWorkload)])
class TestEveryWorkload:
    @pytest.mark.parametrize("kernels", KERNELS)
    def test_loss_and_gradients_equal_a_plain_implementations(self, name, kernels):
        (loss, gradients), (_, losses, expected) = trained(name, kernels), plain(name)
        assert loss == pytest.approx(losses.sum(), rel=1e-5)
        assert_close(gradients, expected, 1e-4)

    def test_evaluation_equals_it_too(self, name):
        (workload, batch), (expected_logits, expected_losses, _) = small(name), plain(name)
        logits, labels = workload.predictions(tf.nest.map_structure(tf.constant, workload.inputs(batch)))
        assert logits.numpy() == pytest.approx(expected_logits, abs=2e-4)
        assert workload.target.losses(logits, labels).numpy() == pytest.approx(expected_losses, abs=2e-4)

    @pytest.mark.parametrize("kernels", ["compiled", "xla"])
    def test_with_dropout_all_kernels_draw_the_same_masks(self, name, kernels):
        (loss, gradients), (expected_loss, expected) = trained(name, kernels, seed=1), trained(name, "stock", seed=1)
        assert loss == pytest.approx(expected_loss, rel=1e-5)
        assert loss != pytest.approx(plain(name)[1].sum(), rel=1e-4)
        assert_close(gradients, expected, 1e-4)

    @pytest.mark.parametrize(
        ("kernels", "precision"), [("compiled", "bfloat16"), ("xla", "bfloat16"), ("xla", "float16")]
    )
    def test_half_precision_stays_close(self, name, kernels, precision):
        (loss, gradients), (_, losses, expected) = trained(name, kernels, precision), plain(name)
        assert loss == pytest.approx(losses.sum(), rel=0.02)
        assert loss != trained(name, kernels)[0]
        assert_close(gradients, expected, 0.2)


def test_in_training_batch_norm_is_over_the_batch():
    (loss, gradients), (_, losses, expected) = (
        trained("resnet18", "stock", seed=1),
        plain_results(*small("resnet18"), True),
    )
    assert loss == pytest.approx(losses.sum(), rel=1e-5)
    assert_close(gradients, expected, 1e-3)


def test_batch_norms_statistics_come_out_of_xlas_clusters():
    *_, measured = one_training_pass("resnet18", "xla", "float32", 1)
    *_, expected = one_training_pass("resnet18", "stock", "float32", 1)
    assert measured.keys() == small("resnet18")[0].statistics.keys()
    assert_close(measured, expected, 1e-4)


def test_augmentation_shifts_by_up_to_four_pixels_and_mirrors_half():
    image = np.zeros((32, 32, 3), "f4")
    image[10, 6] = 1
    images = augmented(tf.constant([image] * 3000), tf.constant(dropout_keys(1))).numpy()
    _, rows, columns = np.nonzero(images[..., 0])
    assert len(rows) == 3000
    assert np.mean(columns > 16) == pytest.approx(0.5, abs=0.03)
    assert len(set(zip(rows, columns, strict=True))) == 2 * 81
    assert (set(rows), set(columns)) == (set(range(6, 15)), {*range(2, 11), *range(21, 30)})


def test_xla_augments_as_the_other_kernels_do():
    images = tf.constant(np.random.RandomState(0).rand(50, 32, 32, 3), tf.float32)
    keys = tf.constant(dropout_keys(1))
    assert np.array_equal(KERNELS["xla"]().stage(augmented, images, keys), augmented(images, keys))


def test_flops_are_six_per_weight_and_token_plus_attention():
    model = small("transformer")[0]
    matrices = sum(np.prod(weight.shape) for weight in model.weights.values() if len(weight.shape) == 2)
    batch = {side: pad_sentences([[5, 6, 7]], 56) for side in ("source", "target")}
    assert model.flops(batch) == 6 * (4 * matrices + 2 * 3 * 2 * 4 * 4 * 32)
