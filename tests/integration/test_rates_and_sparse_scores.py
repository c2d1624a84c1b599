"""What `train` chooses when it is not told: a new rule's rate, and the way that a sparse network is scored."""

import json

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import sets
from tests.support.toy_data import NO_RACE

UNMONITORED = {"monitor.enabled": "false"}
SPARSE_HIDDEN = {
    "model.layers": '[{dim=1000, activation="relu", sparsity=0.1}, {dim=10, activation="softmax"}]',
    "model.sparse_inference_epoch": "none",
    "batch.size": 16,
    "epochs": 2,
}


def test_a_new_rule_trains_at_its_own_rate_and_says_so(one_rank, toy_digits, tmp_path):
    settings = sets({"optimizer.name": "muon", "model.hidden": 16}, NO_RACE, UNMONITORED)
    result = one_rank("train", "mnist-mlp", "--data", toy_digits, "--steps", 2, "--run-dir", tmp_path, *settings)
    assert "Updating with muon, at a peak learning rate of 0.02. No rate was given" in result.stdout
    one_rank("train", "mnist-mlp", "--resume", "--steps", 4, "--run-dir", tmp_path)
    run = read_run(tmp_path)
    assert run[tables.STEPS]["learning_rate"].tolist() == [0.02] * 4
    assert run.config.schedule.chosen_for == "muon"


def test_the_headline_and_the_best_checkpoint_go_through_the_tables(one_rank, toy_digits, tmp_path):
    settings = sets(SPARSE_HIDDEN, UNMONITORED)
    result = one_rank("train", "mnist-sparse-hidden", "--data", toy_digits, "--run-dir", tmp_path, "--json", *settings)
    scores = json.loads(result.stdout)["validation"]
    assert scores["accuracy"] == scores["sparse_accuracy"]
    assert round(scores["loss"], 4) != round(scores["dense_loss"], 4)
    assert list(tmp_path.glob(f"checkpoints/best/val_loss={scores['loss']:.4f}-step-*.index"))
