import re

import pytest

from hvbench.config.load import load_config
from hvbench.config.networks import Layer, Sampling
from hvbench.errors import UserError
from tests.support.bolt_files import DLRM, SPARSE


def loaded(folder, text, settings=None):
    (folder / "config.txt").write_bytes(text.encode())
    return load_config(str(folder / "config.txt"), settings)


@pytest.mark.parametrize("text", [SPARSE, "\ufeff" + SPARSE.replace("\n", "\r\n").replace("ReLU", "RELU")], ids=[0, 1])
def test_each_key_arrives(tmp_path, text):
    config = loaded(tmp_path, text)
    assert (config.epochs, config.batch.size, config.schedule.rate(9, 16), config.optimizer.epsilon) == (
        3,
        16,
        0.02,
        1e-7,
    )
    assert (config.eval.max_test_batches, config.tracking.job, config.data.shuffle) == (2, "Toy tags", False)
    assert [layer.sampling for layer in config.model.layers] == [None, Sampling(40, 2, 32, 16)]
    assert (config.model.periods(640, 16), config.model.layers[0].activation) == ((8, 40), "relu")


def test_dlrm_joins_the_bottom_network_and_the_embedding(tmp_path):
    model = loaded(tmp_path, DLRM).model
    assert {name: inputs for name, (inputs, _) in model.all_layers.items()} == {
        "bottom_0": 2,
        "bottom_1": 50,
        "top_0": 4 + 8,
        "top_1": 16,
    }
    assert model.test_metrics == ["accuracy", "auc"]


def test_steps_replace_epochs(tmp_path):
    config = loaded(tmp_path, SPARSE, {"steps": 7})
    assert (config.steps, config.epochs) == (7, None)
    with pytest.raises(UserError, match="steps or epochs, not both"):
        loaded(tmp_path, SPARSE, {"steps": 7, "epochs": 2})


@pytest.mark.parametrize(
    ("dim", "sparsity", "expected"),
    [
        (670_091, 0.005, Sampling(3350, 5, 164, 80)),
        (20_000, 0.01, Sampling(200, 5, 328, 4)),
        (1000, 0.2, Sampling(200, 3, 102, 4)),
        (10, 0.4, Sampling(4, 3, 205, 4)),
        (100, 0.29, Sampling(29, 3, 148, 4)),
    ],
)
def test_autotuning_ignores_given_values_and_leaves_no_reservoir_empty(dim, sparsity, expected):
    assert (
        Layer(dim=dim, activation="relu", sparsity=sparsity, use_default_sampling=True, num_tables=3).sampling
        == expected
    )


@pytest.mark.parametrize(("examples", "periods"), [(60_000, (12, 60)), (500_000, (20, 500)), (100, (1, 1))])
def test_autotuned_periods(examples, periods):
    assert load_config("delicious").model.periods(examples, 250) == periods


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (SPARSE, "learning_rate", "learning_rat", "unknown key params.learning_rat. Did you mean learning_rate?"),
        (SPARSE, "sparsity", "sparcity", "unknown key layers[1].sparcity. Did you mean sparsity?"),
        (SPARSE, "[params]", "[parameters]", "unknown key parameters. Did you mean params?"),
        (SPARSE, "max_test_batches", "epochs", "unknown key dataset.epochs. It belongs in params."),
        (
            SPARSE,
            "'Softmax'",
            "'Sofmax'",
            "layers[1].activation: Sofmax is not one of ReLU, Softmax, Linear. Did you mean Softmax?",
        ),
        (SPARSE, "EntropyLoss", "Entropy", "Did you mean CategoricalCrossEntropyLoss?"),
        (SPARSE, "epochs = 3\n", "", "params.epochs is missing."),
        (SPARSE, "0.02\nhashes", "1.5\nhashes", "layers[1].sparsity = 1.5"),
        (SPARSE, "0.02\nhashes", "0.0001\nhashes", "leaves none of 2,000 neurons active"),
        (SPARSE, "0.02\nhashes", "0.0005\nhashes", "its Softmax learns nothing"),
        (SPARSE, "range_pow = 6", "range_pow = 5", "range_pow must be at least 3 x hashes_per_table, 6"),
        (SPARSE, "num_tables = 32\n", "", "give num_tables too"),
        (
            SPARSE,
            "2\nnum_tables = 32\nreservoir_size = 16\nrange_pow = 6",
            "10\nnum_tables = 8",
            "its tables would take",
        ),
        (SPARSE, "'Softmax'", "'ReLU'", "cross-entropy needs a last layer with Softmax"),
        (SPARSE, '"svm"', '"click"', 'format = "svm" or "csv"'),
        (DLRM, "dim = 4\n", "dim = 4\nsparsity = 0.5\n", "the last bottom layer must be dense"),
        (DLRM, "categorical_features = 3\n", "", "DLRM needs dataset.categorical_features"),
        (DLRM, "dim = 2\n", "dim = 3\n", "auc is a test metric, for a last layer of dim 1 or 2"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_in_bolts_keys(tmp_path, text, old, new, message):
    assert old in text
    with pytest.raises(UserError, match=re.escape(message)):
        loaded(tmp_path, text.replace(old, new))
