import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from hvbench.config.load import load_config
from hvbench.data.digits import synthetic_digits
from hvbench.data.token_pairs import pad_sentences, synthetic_pairs
from hvbench.data.vocabulary import EOS, START
from hvbench.workloads import WORKLOADS, build_workload
from hvbench.workloads.base import Dropout
from tests.support.toy_data import MICRO_TRANSFORMER


def small(name, precision="float32"):
    if name == "deep_mnist":
        config, dataset = load_config("deep-mnist", {"model.label_smoothing": 0.1}), synthetic_digits()
    else:
        config = load_config("transformer-tiny", MICRO_TRANSFORMER | {"model.layers": 2})
        dataset = synthetic_pairs(config, 128)
    return build_workload(config, precision), dataset.splits["train"]


def outputs(workload, batch, seed=None):
    return workload.outputs(
        {k: tf.constant(v) for k, v in batch.items()}, Dropout(seed and tf.constant(seed, tf.int64))
    )


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [
        ("transformer-base", 60_880_896),
        ("transformer-big", 209_842_176),
        ("transformer-tiny", 2_343_424),
        ("deep-mnist", 3_274_634),
    ],
)
def test_parameter_counts(preset, parameters):
    assert build_workload(load_config(preset), "float32").parameters == parameters


@pytest.mark.parametrize("name", WORKLOADS)
class TestEveryWorkload:
    def test_the_loss_is_the_divergence_from_a_dense_smoothed_target(self, name):
        workload, split = small(name)
        losses, logits, labels = (value.numpy() for value in outputs(workload, split.batch(np.arange(5))))
        target = np.full(logits.shape, 0.1 / (logits.shape[1] - 1))
        target[np.arange(len(labels)), labels] = 0.9
        assert len(losses) == split.loss_terms(np.arange(5)).sum()
        assert losses == pytest.approx((target * (np.log(target) - log_softmax(logits, axis=1))).sum(axis=1), abs=1e-4)

    def test_gradients_are_dense_and_match_finite_differences(self, name):
        workload, split = small(name)
        batch, weights = split.batch(np.arange(3)), list(workload.weights.values())
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(outputs(workload, batch)[0])
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            assert isinstance(gradient, tf.Tensor), weight.name
            start, slope, ends = weight.numpy(), float(tf.norm(gradient)), []
            for sign in (1, -1):
                weight.assign(start + sign * 2e-3 * gradient / slope)
                ends.append(outputs(workload, batch)[0].numpy().astype(float).sum())
            weight.assign(start)
            assert (ends[0] - ends[1]) / 4e-3 == pytest.approx(slope, rel=0.05, abs=0.01), weight.name

    def test_an_example_scores_the_same_alone_and_in_a_batch(self, name):
        workload, split = small(name)
        alone = np.concatenate([outputs(workload, split.batch(np.array([number])))[0] for number in range(4)])
        assert outputs(workload, split.batch(np.arange(4)))[0].numpy() == pytest.approx(alone, abs=1e-4)

    def test_dropout_depends_on_the_seed_alone(self, name):
        workload, split = small(name)
        first, again, other = (outputs(workload, split.batch(np.arange(4)), [s, 0])[0].numpy() for s in (1, 1, 2))
        assert (first == again).all() and (first != other).any()

    @pytest.mark.parametrize("precision", ["bfloat16", "float16"])
    def test_half_precision_stays_close(self, name, precision):
        (exact, split), (half, _) = small(name), small(name, precision)
        losses = [outputs(workload, split.batch(np.arange(8)))[0].numpy().mean() for workload in (exact, half)]
        assert losses[1] == pytest.approx(losses[0], rel=0.02) and losses[1] != losses[0]


def plain_transformer_logits(weights, source, target, heads):
    """One sentence, in NumPy, straight from the model's description."""
    width = weights["embedding"].shape[1]

    def embed(ids):
        angles = np.outer(np.arange(len(ids)), 1e4 ** (-np.arange(width // 2) / (width // 2 - 1)))
        return weights["embedding"][ids] * width**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def norm(block, x):
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return normal * weights[f"{block}/norm/scale"] + weights[f"{block}/norm/bias"]

    def attend(block, query, keys, values, mask=0):
        parts = zip(*(np.hsplit(matrix, heads) for matrix in (query, keys, values)), strict=True)
        joined = np.hstack([softmax(q @ k.T / (width / heads) ** 0.5 + mask, axis=1) @ v for q, k, v in parts])
        return joined @ weights[f"{block}/output"]

    def stack(name, x, memory=None):
        mask = 0 if memory is None else np.triu(np.full((len(x), len(x)), -np.inf), 1)
        for layer in (f"{name}/layer_0", f"{name}/layer_1"):
            block = f"{layer}/self_attention"
            x = x + attend(block, *np.hsplit(norm(block, x) @ weights[f"{block}/query_key_value"], 3), mask)
            if memory is not None:
                block = f"{layer}/source_attention"
                query = norm(block, x) @ weights[f"{block}/query"]
                x = x + attend(block, query, *np.hsplit(memory @ weights[f"{block}/key_value"], 2))
            block = f"{layer}/feed_forward"
            hidden = np.maximum(norm(block, x) @ weights[f"{block}/hidden/kernel"] + weights[f"{block}/hidden/bias"], 0)
            x = x + hidden @ weights[f"{block}/output/kernel"] + weights[f"{block}/output/bias"]
        return norm(name, x)

    return stack("decoder", embed([START, *target]), stack("encoder", embed([*source, EOS]))) @ weights["embedding"].T


def test_the_packed_transformer_equals_a_plain_one():
    model, dice = small("transformer")[0], np.random.RandomState(0)
    for weight in model.weights.values():
        weight.assign_add(dice.normal(0, 0.05, weight.shape).astype("f4"))
    sources, targets = [[5, 6, 7, 8, 9], [10]], [[11, 12], [13, 14, 15, 16]]
    logits = outputs(model, {"source": pad_sentences(sources, 56), "target": pad_sentences(targets, 56)})[1]
    weights = {name: weight.numpy().astype(float) for name, weight in model.weights.items()}
    expected = np.vstack([plain_transformer_logits(weights, s, t, 2) for s, t in zip(sources, targets, strict=True)])
    assert logits.numpy() == pytest.approx(expected, abs=1e-4)


def test_flops_are_six_per_weight_and_token_plus_attention():
    model = small("transformer")[0]
    matrices = sum(np.prod(weight.shape) for weight in model.weights.values() if len(weight.shape) == 2)
    batch = {side: pad_sentences([[5, 6, 7]], 56) for side in ("source", "target")}
    assert model.flops(batch) == 6 * (4 * matrices + 2 * 3 * 2 * 4 * 4 * 32)
