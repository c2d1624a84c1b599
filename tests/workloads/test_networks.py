"""The sparse networks against dense arithmetic with a mask, which TensorFlow differentiates by itself."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score
from sklearn.utils import murmurhash3_32

from hvbench.config.load import load_config
from hvbench.data.feature_rows import FeatureRows
from hvbench.data.features import synthetic_features
from hvbench.errors import UserError
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.hash_tables import HashTables
from hvbench.training.evaluation.scores import Scores, Tally, scores_of
from hvbench.training.hash_table_refresh import HashTableRefresh, require_room_beside_labels
from hvbench.training.state import Counters, TrainingState
from hvbench.workloads.networks.dlrm import EMBEDDING, murmur_hash
from hvbench.workloads.networks.layers import FullyConnected
from tests.support.kernels import KERNELS

COUNT = 9


def layers(*specifications):
    return [dict(zip(("dim", "activation", "sparsity"), own, strict=False)) for own in specifications]


DLRM = {"log_embedding_block_size": 6, "bottom_layers": layers((40, "relu", 0.2), (5, "relu"))}
CASES = {
    "dense": ("delicious", {"layers": layers((11, "relu"), (130, "softmax"))}),
    "sparse output": ("delicious", {"layers": layers((19, "relu"), (130, "softmax", 0.1))}),
    "more labels than places": ("delicious", {"layers": layers((19, "relu"), (130, "softmax", 0.03))}),
    "all sparse": ("delicious", {"input_dim": 3000, "layers": layers((400, "relu", 0.05), (130, "softmax", 0.1))}),
    "larger than a cache": ("delicious", {"layers": layers((45, "relu"), (200_000, "softmax", 0.1))}),
    "csv": ("delicious", {"format": "csv", "layers": layers((50, "softmax", 0.2), (9, "linear"), (7, "softmax"))}),
    "mse": ("delicious", {"loss": "mse", "layers": layers((19, "relu"), (130, "softmax", 0.1))}),
    "wmape": ("delicious", {"loss": "wmape", "layers": layers((19, "relu"), (130, "relu"))}),
    "dlrm": ("criteo-dlrm", DLRM),
    "regression": ("criteo-dlrm", DLRM | {"loss": "mse", "layers": layers((9, "relu"), (1, "linear"))}),
}


def made(case, **more):
    preset, model = CASES[case]
    config = load_config(preset, {f"model.{key}": value for key, value in (model | more).items()})
    state = TrainingState(config, "float32", KERNELS["compiled"]())
    for weight in state.workload.weights.values():
        weight.assign(weight * 20)
    (upkeep := HashTableRefresh(state.workload, config, 1280, 1)).begin(Counters(), has_tables=False)
    batch = synthetic_features(config.model).splits["test"].batch(np.arange(COUNT))
    if config.model.format == "svm":  # The last example loses its labels.
        batch["labels"] = batch["labels"][: -batch["labels_lengths"][-1]]
        batch["labels_lengths"][-1] = 0
    return state, batch, upkeep


def spread(lengths, ids, values, width):
    matrix = np.zeros((COUNT, width), "f4")
    np.add.at(matrix, (np.repeat(np.arange(COUNT), lengths), ids.astype(int)), values)
    return matrix


def plain(network, batch, active=()):
    """Each example's loss, its outputs and its targets. `active` has the neurons of each sparse layer."""
    config, weights, active = network.config, network.weights, list(active)
    values = batch["values"].reshape(COUNT, -1)
    if config.format == "svm":
        values = spread(batch["ids_lengths"], batch["ids"], batch["values"], config.input_dim)
    for name, (_, layer) in config.all_layers.items():
        if name == "top_0":
            lookups, counts = config.num_embedding_lookups, np.zeros((COUNT, config.embedding_width, 72), "f4")
            for (example, _), token in np.ndenumerate(batch["ids"].reshape(COUNT, -1)):
                for lookup, place in np.ndindex(lookups, 8):
                    key = ((int(token) * lookups + lookup) % 2**32).to_bytes(4, "little")
                    counts[example, 8 * lookup + place, (murmurhash3_32(key, 1, positive=True) >> 26) + place] += 1
            values = tf.concat([values, (counts @ weights[EMBEDDING])[..., 0]], axis=1)
        logits = tf.matmul(values, weights[f"{name}/kernel"], transpose_b=layer.sparsity < 1) + weights[f"{name}/bias"]
        mask = np.ones(logits.shape, "f4")
        if layer.sparsity < 1 and active:
            mask = spread(layer.sampling.active, active.pop(0).numpy().ravel(), 1, layer.dim)
        logits = tf.where(mask > 0, logits, -1e9 if layer.activation == "softmax" else 0)
        values = {"relu": tf.nn.relu, "softmax": tf.nn.softmax, "linear": tf.identity}[layer.activation](logits)
    targets = batch["labels"][:, None].astype("f4")
    if config.classes:
        targets = spread(batch["labels_lengths"], batch["labels"], 1, config.classes) * mask
        targets /= np.maximum(1, targets.sum(axis=1, keepdims=True))
    squares = tf.reduce_sum((values - targets) ** 2, axis=1)
    cross_entropy = -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=1)
    return {"cross_entropy": cross_entropy, "mse": squares, "wmape": squares**0.5}[config.loss], values, targets


def constants(network, batch):
    return tf.nest.map_structure(tf.constant, network.inputs(batch))


def trained(network, batch):
    """The loss and the gradients, and the neurons that each sparse layer chose."""
    active, of_active = [], FullyConnected.of_active
    with pytest.MonkeyPatch.context() as patch, tf.GradientTape() as tape:
        patch.setattr(FullyConnected, "of_active", lambda *own: active.append(own[2].active) or of_active(*own))
        loss = network.loss_sum(constants(network, batch), Dropout(None))
    return loss, tape.gradient(loss, network.weights), active


@pytest.mark.parametrize("case", CASES)
class TestEveryNetwork:
    def test_loss_and_gradients(self, case):
        state, batch, _ = made(case)
        loss, gradients, active = trained(state.workload, batch)
        with tf.GradientTape() as tape:
            expected_loss = tf.reduce_sum(plain(state.workload, batch, active)[0])
        assert float(loss) == pytest.approx(float(expected_loss), rel=1e-4)
        for name, expected in tape.gradient(expected_loss, state.workload.weights).items():
            assert np.abs(gradients[name] - expected).max() < 1e-4 * np.abs(expected).max(), name

    def test_the_dense_scores_are_those_of_a_plain_network(self, case):
        state, batch, _ = made(case, test_metrics=["wmape"] + ["auc"] * (CASES[case][0] == "criteo-dlrm"))
        (tally := Tally()).add(COUNT, COUNT, state.workload.score_terms(constants(state.workload, batch)))
        scores, (losses, outputs, targets) = scores_of([tally]), map(np.asarray, plain(state.workload, batch))
        if state.workload.through_tables:
            scores = Scores(
                COUNT, scores.dense_loss, None, scores.dense_accuracy, auc=scores.dense_auc, wmape=scores.dense_wmape
            )
        assert scores.loss == pytest.approx(losses.mean(), rel=1e-4)
        norms = [np.linalg.norm(own, axis=1).sum() for own in (outputs - targets, targets)]
        assert scores.wmape == pytest.approx(norms[0] / norms[1], rel=1e-4)
        hits = targets[np.arange(COUNT), outputs.argmax(axis=1)] > 0
        assert scores.accuracy == (None if case == "regression" else pytest.approx(hits.mean()))
        if CASES[case][0] == "criteo-dlrm":
            assert scores.auc == pytest.approx(roc_auc_score(batch["labels"], outputs[:, -1]))

    def test_factors_update_as_the_whole_gradient_does_and_touch_nothing_else(self, case):
        (state, batch, _), (twin, *_) = made(case), made(case)
        network, first = state.workload, {name: own.numpy() for name, own in state.workload.weights.items()}
        gradients = trained(network, batch)[1]
        assert network.factors.keys() == network.factor_sizes(batch).keys()
        for _ in range(2):
            state.rule.apply(gradients | network.factors, tf.constant(0.01))
            twin.rule.apply(gradients, tf.constant(0.01))
        for name, weight in network.weights.items():
            assert np.abs(weight - twin.workload.weights[name]).max() < 1e-6
            assert (weight.numpy() == first[name])[gradients[name] == 0].all()
            assert (weight.numpy() != first[name]).any()


def test_random_neurons_stand_for_all_that_are_not_active():
    def partition_sums(random_share):
        last = {"dim": 130, "activation": "softmax", "sparsity": 0.2, "random_share": random_share}
        state, batch, upkeep = made("dense", layers=[*layers((11, "relu")), last])
        exact = plain(state.workload, batch)[0].numpy()[:-1]
        sampled = []
        for step in range(60):
            upkeep.begin(Counters(step), has_tables=True)
            inputs = constants(state.workload, batch)
            outputs, _ = state.workload._sparse_outputs(inputs, state.workload._last_inputs(inputs, True), True)
            sampled.append(np.exp(outputs.losses().numpy()[:-1] - exact))
        return np.mean(sampled, axis=0)

    assert partition_sums(0.5) == pytest.approx(1, abs=0.1)
    assert (partition_sums(0) < 0.5).all()


def test_murmur_hash_is_scikit_learns():
    numbers = np.array([0, 1, 12345, -7], np.int32)
    assert murmur_hash(numbers.view(np.uint32), 9).tolist() == murmurhash3_32(numbers, 9, positive=True).tolist()


def test_auc_counts_a_tie_as_half_and_needs_both_classes():
    def auc(labels):
        (tally := Tally()).add(4, 4, {"loss": 0, "score": [1.0, 2, 2, 3], "is_positive": labels})
        return scores_of([tally, Tally()]).auc

    assert (auc([0, 0, 1, 1]), auc([1, 1, 1, 1])) == (0.875, None)


def test_rehash_keeps_the_hash_functions_and_rebuild_draws_new_ones(monkeypatch):
    _, _, upkeep = made("sparse output", rehash=3 * 128, rebuild=6 * 128 + 127)
    events = []
    for action in ("draw_hashes", "fill"):
        monkeypatch.setattr(HashTables, action, lambda *_, action=action: events.append((updates, action)))
    for updates in range(1, 10):
        upkeep.after_update(updates, 128 * updates, [])
    assert events == [(2, "fill"), (5, "draw_hashes"), (5, "fill"), (8, "fill")]


def test_sparse_inference_is_not_told_the_labels():
    state, _, upkeep = made("sparse output", sparse_inference_epoch=0, test_metrics=["wmape"])
    network, ones = state.workload, np.ones(COUNT, int)
    network.weights["layer_1/bias"][77].assign(100)
    rows = FeatureRows.of(labels=(ones, 77 * ones), ids=(ones, np.arange(COUNT)), values=(ones, ones))
    batch = rows.batch(np.arange(COUNT))

    def scored():
        terms = network.score_terms(constants(network, batch))
        return terms["correct"].numpy().mean(), terms["error_norm"].numpy().max()

    assert scored() == (1, pytest.approx(0, abs=1e-6))
    upkeep.begin(Counters(step=10, data_position=1280), has_tables=True)
    assert scored()[0] < 1 < scored()[1]
    trained(network, batch)
    before = scored()[0]
    upkeep.after_update(11, 1408, [own.numpy() for own in network.missed_labels])
    assert scored()[0] > before


def scores_on(network, batch):
    tally = Tally()
    tally.add(COUNT, COUNT, network.score_terms(constants(network, batch)))
    return scores_of([tally])


def test_sparse_hidden_layers_are_scored_as_they_were_trained_and_densely_beside_that():
    state, batch, _ = made("dlrm")
    network = state.workload
    scores = scores_on(network, batch)
    training_loss = float(network.loss_sum(constants(network, batch), None)) / COUNT
    assert network.through_tables == "hidden"
    assert scores.loss == pytest.approx(training_loss)
    assert scores.accuracy == scores.sparse_accuracy
    assert scores.dense_loss != pytest.approx(training_loss, rel=0.01)

    dense = made("dlrm", sparse=False)[0].workload
    for name, weight in network.weights.items():
        dense.weights[name].assign(weight if weight.shape == dense.weights[name].shape else tf.transpose(weight))
    dense_scores = scores_on(dense, batch)
    assert (scores.dense_loss, scores.dense_auc) == pytest.approx((dense_scores.loss, dense_scores.auc))
    assert dense_scores.dense_loss is None


@pytest.mark.parametrize(("case", "before"), [("sparse output", None), ("all sparse", "hidden")])
def test_the_last_layer_is_scored_through_its_tables_once_sparse_inference_begins(case, before):
    state, _, upkeep = made(case, sparse_inference_epoch=0)
    assert state.workload.through_tables == before
    upkeep.begin(Counters(step=10, data_position=1280), has_tables=True)
    assert state.workload.through_tables == "all"


def test_labels_that_fill_the_active_set_are_refused():
    network = made("more labels than places")[0].workload
    ones = np.ones(COUNT, int)

    def with_labels(count):
        labels = (count * ones, np.tile(np.arange(count), COUNT))
        return FeatureRows.of(labels=labels, ids=(ones, ones), values=(ones, ones))

    require_room_beside_labels(network, with_labels(2))
    with pytest.raises(UserError, match="3 active neurons, and a typical example has 3 labels"):
        require_room_beside_labels(network, with_labels(3))
