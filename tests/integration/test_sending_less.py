"""Factors, shared updates, PowerSGD and local steps, in the real loop on real ranks."""

import numpy as np
import pytest

from hvbench.checkpoints.locate import open_checkpoint
from hvbench.config.load import load_config
from hvbench.errors import UserError
from hvbench.optim.rules import RULES
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import sets
from tests.support.toy_data import MICRO_TRANSFORMER, NO_RACE

POWER_SGD = {"exchange.compression": "power_sgd", "exchange.power_sgd_rank": 2}
LOCAL = {"exchange.every_steps": 4}
PLAIN_SGD = {"optimizer.name": "sgd", "schedule.name": "constant", "schedule.learning_rate": 0.1}
FP16 = {"exchange.compression": "fp16"}
BOTH_WAYS = pytest.mark.parametrize("way", [POWER_SGD, LOCAL], ids=["power_sgd", "local steps"])


@pytest.fixture
def train(toy_digits, tmp_path):
    """Trains a small network, with 16 images a rank."""

    def train(job, name, steps, *settings, resume=False, fault=None):
        usual = {"model.hidden": 24, "model.dropout": 0, "batch.size": 16, "precision": "float32", "mode": "train"}
        usual |= {"monitor.enabled": "false", "schedule.learning_rate": 0.01}
        arguments = ["--resume", *sets(*settings)] if resume else sets(usual, NO_RACE, *settings)
        path = tmp_path / name
        job("train", "mnist-mlp", "--data", toy_digits, "--run-dir", path, "--steps", steps, *arguments, fault=fault)
        return path

    return train


def tensors_of(path):
    checkpoint = open_checkpoint(path)
    return {tensor.name: checkpoint.read(tensor.name) for tensor in checkpoint.tensors}


def column_of(path, column, rank=0):
    return read_run(path)[tables.STEPS].query(f"rank == {rank}")[column].tolist()


def largest_difference(cli, first, second):
    return cli.json("checkpoint", "diff", first, second)["max_abs_difference"]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer.epsilon": 1e-4, "batch.accumulation": 2},
        PLAIN_SGD | {"optimizer.clip_norm": 0.5, "exchange.compression": "fp16"},
        {"optimizer.name": "sam", "optimizer.epsilon": 1e-4},
    ],
    ids=["adam, accumulating", "sgd, clipped and scaled", "sam"],
)
def test_factors_give_the_update_of_whole_gradients_in_far_fewer_bytes(train, two_ranks, cli, settings):
    wide = {"model.hidden": 1024}
    factors = train(two_ranks, "factors", 3, wide, settings)
    whole = train(two_ranks, "whole", 3, wide, settings, {"exchange.factors": "false"})
    assert [matrix.name for matrix in read_run(factors).last.matrices if matrix.as_factors] == ["hidden/kernel"]
    assert not any(matrix.as_factors for matrix in read_run(whole).last.matrices)
    assert largest_difference(cli, factors, whole) < 5e-5
    assert column_of(factors, "gradient_norm") == pytest.approx(column_of(whole, "gradient_norm"), rel=1e-3)
    assert 0 < column_of(factors, "exchanged_bytes")[0] < column_of(whole, "exchanged_bytes")[0] / 10


def test_muon_shared_between_the_ranks_equals_muon_on_one(toy_corpus, tmp_path, one_rank, two_ranks, cli):
    settings = MICRO_TRANSFORMER | {"model.layers": 1, "model.d_model": 128, "model.d_ff": 256, "model.dropout": 0}
    settings |= {"optimizer.name": "muon", "optimizer.epsilon": 1e-3, "precision": "float32"}
    settings |= {"schedule.name": "constant", "schedule.learning_rate": 0.02}
    arguments = ["train", "transformer-tiny", "--data", toy_corpus, "--steps", 2, *sets(settings)]
    one_rank(*arguments, "--run-dir", tmp_path / "one", "--set=batch.size=12")
    two_ranks(*arguments, "--run-dir", tmp_path / "two", "--set=batch.size=6")
    assert largest_difference(cli, tmp_path / "one", tmp_path / "two") < 1e-4
    assert column_of(tmp_path / "two", "exchanged_bytes")[0] > 1.3 * 4 * read_run(tmp_path / "two").last.parameters


def test_power_sgd_loses_nothing_and_sends_what_it_says(train, two_ranks):
    """What the weights have not moved by is what the ranks' errors hold."""
    exact = tensors_of(train(two_ranks, "exact", 1, PLAIN_SGD))
    path = train(two_ranks, "compressed", 1, PLAIN_SGD, POWER_SGD)
    compressed = tensors_of(path)
    held_back = np.mean([compressed[f"optimizer/exchange/rank-{rank}/error/hidden/kernel"] for rank in (0, 1)], axis=0)
    assert np.abs(held_back).max() > 1e-3
    assert compressed["weights/hidden/kernel"] - 0.1 * held_back == pytest.approx(
        exact["weights/hidden/kernel"], abs=1e-6
    )
    assert np.array_equal(compressed["weights/hidden/bias"], exact["weights/hidden/bias"])
    assert column_of(path, "exchanged_bytes") == [4 * (2 * (784 + 24) + 2 * (24 + 10) + 24 + 10)]
    assert read_run(path).last.power_sgd_rank == 2


def test_power_sgd_is_the_same_on_any_ranks_and_after_they_change(train, one_rank, two_ranks, three_ranks, cli):
    alone = train(one_rank, "alone", 8, PLAIN_SGD, POWER_SGD, {"batch.size": 24})
    train(three_ranks, "changing", 4, PLAIN_SGD, POWER_SGD, {"batch.size": 8})
    changing = train(two_ranks, "changing", 8, {"batch.size": 12}, resume=True)
    assert largest_difference(cli, alone, changing) < 1e-4


def test_a_round_ends_with_nesterovs_update_by_the_ranks_mean_move(train, two_ranks):
    outer = {"exchange.outer_learning_rate": 0.5, "exchange.outer_momentum": 0.8}
    # A round that has not ended shows where each rank has got to.
    before = tensors_of(train(two_ranks, "before", 4, outer, {"exchange.every_steps": 5}))
    path = train(two_ranks, "after", 4, outer, LOCAL)
    start = before["optimizer/exchange/outer_weights/hidden/kernel"]
    ends = [before[f"optimizer/exchange/rank-{rank}/weights/hidden/kernel"] for rank in (0, 1)]
    assert np.abs(ends[0] - ends[1]).max() > 1e-3
    assert before["weights/hidden/kernel"] == pytest.approx(np.mean(ends, axis=0), abs=1e-6)
    expected = start + 0.5 * (1 + 0.8) * (np.mean(ends, axis=0) - start)
    assert tensors_of(path)["weights/hidden/kernel"] == pytest.approx(expected, abs=1e-6)
    assert column_of(path, "exchanged_bytes") == [0, 0, 0, 4 * read_run(path).last.parameters]


@pytest.mark.parametrize(
    ("settings", "has_gain"),
    [({}, True), ({"exchange.embedding_gain": "false"}, False), (PLAIN_SGD, False)],
    ids=["adam", "switched off", "sgd"],
)
def test_an_embeddings_rows_move_further_where_the_ranks_differ(toy_corpus, tmp_path, two_ranks, settings, has_gain):
    usual = MICRO_TRANSFORMER | {"precision": "float32", "schedule.name": "constant", "schedule.learning_rate": 0.01}
    arguments = ["train", "transformer-tiny", "--data", toy_corpus, "--steps", 4, *sets(usual | settings)]
    two_ranks(*arguments, "--run-dir", tmp_path / "before", "--set=exchange.every_steps=5")
    two_ranks(*arguments, "--run-dir", tmp_path / "after", "--set=exchange.every_steps=4")
    before = tensors_of(tmp_path / "before")
    start = before["optimizer/exchange/outer_weights/embedding"]
    moves = np.array([before[f"optimizer/exchange/rank-{rank}/weights/embedding"] - start for rank in (0, 1)])
    mean = moves.mean(axis=0)
    gain = np.minimum((moves**2).sum(axis=2).mean(axis=0) / (mean**2).sum(axis=1), 2)
    assert np.abs(mean * gain[:, None] - mean).max() > 2e-5
    # After one round, the momentum is that round's move.
    momentum = tensors_of(tmp_path / "after")["optimizer/exchange/outer_momentum/embedding"]
    assert momentum == pytest.approx(mean * gain[:, None] if has_gain else mean, abs=1e-6)
    values = read_run(tmp_path / "after").last.parameters + has_gain * len(start)
    assert column_of(tmp_path / "after", "exchanged_bytes") == [0, 0, 0, 4 * values]


@pytest.mark.parametrize("learning_rate", [1e-8, 0.1, 1e7], ids=["tiny moves", "usual moves", "huge moves"])
def test_moves_of_any_size_survive_fp16_in_half_the_bytes(train, two_ranks, learning_rate):
    """The momentum holds the first round's mean move. Unscaled, float16 has nothing below 6e-8 or above 65,504."""
    settings = PLAIN_SGD | {"exchange.every_steps": 2, "schedule.learning_rate": learning_rate}
    momentum = "optimizer/exchange/outer_momentum/output/bias"
    whole = tensors_of(train(two_ranks, "float32", 2, settings))
    path = train(two_ranks, "fp16", 2, settings, FP16)
    largest = float(np.abs(whole[momentum]).max())
    assert 0 < largest < np.inf
    assert tensors_of(path)[momentum] == pytest.approx(whole[momentum], abs=0.01 * largest)
    assert column_of(path, "exchanged_bytes") == [0, 2 * read_run(path).last.parameters]


@pytest.mark.parametrize("way", [POWER_SGD, LOCAL, LOCAL | FP16], ids=["power_sgd", "local steps", "in fp16"])
def test_a_resume_ends_on_the_same_bits_whenever_it_saved_or_scored(train, three_ranks, cli, way):
    whole = train(three_ranks, "whole", 14, way, {"model.dropout": 0.1})
    scored = {"model.dropout": 0.1, "mode": "train_eval", "eval.every_steps": 3}
    train(three_ranks, "in parts", 6, way, scored)
    train(three_ranks, "in parts", 8, resume=True)
    in_parts = train(three_ranks, "in parts", 14, resume=True)
    assert cli.json("checkpoint", "diff", whole, in_parts, "--all")["identical"]


def test_a_checkpoint_in_a_round_holds_the_weights_that_were_scored(train, one_rank, two_ranks):
    path = train(two_ranks, "run", 6, LOCAL, {"mode": "train_eval"})
    recorded = read_run(path)[tables.EVALUATIONS].query("split == 'validation'")["loss"].iloc[-1]
    assert one_rank.json("evaluate", path)["validation"]["loss"] == pytest.approx(recorded, rel=1e-5)


def test_a_run_can_change_its_exchange_and_its_ranks_when_it_resumes(train, one_rank, two_ranks):
    train(two_ranks, "run", 6)
    train(two_ranks, "run", 14, LOCAL, resume=True)
    train(one_rank, "run", 18, resume=True)
    train(two_ranks, "run", 22, POWER_SGD, {"exchange.every_steps": 1}, resume=True)
    path = train(two_ranks, "run", 30, {"exchange.power_sgd_rank": 3}, resume=True)
    losses = column_of(path, "global_loss")
    assert max(losses[14:]) < 0.7 * losses[0]


@BOTH_WAYS
def test_an_overflow_on_one_rank_is_skipped_by_all_and_leaves_no_trace(train, two_ranks, way):
    path = train(two_ranks, "run", 5, way, fault=("overflow", 1, 2))
    assert column_of(path, "skipped", rank=0) == column_of(path, "skipped", rank=1) == [0, 0, 1, 0, 0]
    assert all(np.isfinite(values).all() for name, values in tensors_of(path).items() if "training/" not in name)


@BOTH_WAYS
@pytest.mark.parametrize(
    "rule", [rule if rule == "muon" else pytest.param(rule, marks=pytest.mark.exhaustive) for rule in RULES]
)
def test_every_rule_learns_or_is_refused_by_name(train, two_ranks, way, rule):
    if (rule, way) in [("sam", POWER_SGD), ("schedule_free_adamw", LOCAL)]:
        with pytest.raises(UserError, match=f"does not work with {rule}"):
            load_config("mnist-mlp", way | {"optimizer.name": rule})
        return
    settings = {"optimizer.name": rule, "schedule.learning_rate": 0.2 if rule in ("sgd", "heavy_ball") else 0.02}
    if rule == "shampoo":
        settings |= {"optimizer.block_size": 64, "optimizer.graft_steps": 5, "schedule.learning_rate": 0.001}
    losses = column_of(train(two_ranks, "run", 40, way, settings), "global_loss")
    assert np.mean(losses[-4:]) < 0.8 * losses[0]


@BOTH_WAYS
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("transformer-tiny", MICRO_TRANSFORMER | {"precision": "float16", "batch.size": 4}),
        pytest.param("transformer-tiny", MICRO_TRANSFORMER | {"kernels": "xla"}, marks=pytest.mark.exhaustive),
        pytest.param("deep-mnist", {}, marks=pytest.mark.exhaustive),
        pytest.param("small-cnn", {}, marks=pytest.mark.exhaustive),
        pytest.param("cifar-resnet18", {"batch.size": 2}, marks=pytest.mark.exhaustive),
    ],
    ids=["float16 text", "XLA", "deep-mnist", "small-cnn", "resnet"],
)
def test_every_dense_model_takes_its_steps(tmp_path, two_ranks, way, preset, settings):
    two_ranks("train", preset, "--run-dir", tmp_path, "--steps", 5, *sets(settings, way))
    assert np.isfinite(column_of(tmp_path, "global_loss")).all()
    assert not all(column_of(tmp_path, "skipped"))
    assert 0 < sum(column_of(tmp_path, "exchanged_bytes")) < 5 * 4 * read_run(tmp_path).last.parameters / 3


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("mnist-mlp", LOCAL | POWER_SGD, "cannot be combined"),
        ("mnist-mlp", POWER_SGD | {"optimizer.name": "sam"}, "does not work with sam"),
        ("mnist-mlp", LOCAL | {"optimizer.name": "schedule_free_adamw"}, "does not work with schedule_free_adamw"),
        ("mnist-mlp", LOCAL | {"optimizer.name": "submission", "optimizer.file": "own.py"}, "with a submission"),
        ("criteo-dlrm", POWER_SGD, "is for dense models"),
    ],
)
def test_what_cannot_work_is_refused_by_name(preset, settings, cause):
    with pytest.raises(UserError, match=cause):
        load_config(preset, settings)
