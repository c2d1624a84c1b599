"""Bolt configs, in real launches."""

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.bolt_files import write_bolt_files
from tests.support.launch import sets

HALF, INFERRING = sets({"batch.size": 8}), sets({"model.sparse_inference_epoch": 0})
NARROW = '[{dim=1000, activation="relu", sparsity=0.1}, {dim=10, activation="softmax"}]'


@pytest.fixture(scope="module")
def runs(tmp_path_factory, toy_digits, one_rank, two_ranks):
    folder = write_bolt_files(tmp_path_factory.mktemp("bolt"))
    sparse, dlrm = [folder / "sparse.txt", "--disable_mlflow"], [folder / "dlrm.txt"]
    alone = {"sparse": sparse, "dlrm": dlrm, "regression": [folder / "regression.txt"]}
    alone["digits"] = [
        "mnist-sparse-hidden",
        "--data",
        toy_digits,
        *sets({"batch.size": 16, "model.layers": NARROW, "epochs": 12, "model.sparse_inference_epoch": "none"}),
    ]
    alone["synthetic"] = ["criteo-dlrm", "--steps", 3, "--benchmark"]
    one_rank.train_all(folder, [(f"{name}-alone", arguments) for name, arguments in alone.items()])
    on_two = [
        ("sparse-two", [*sparse, *HALF]),
        ("dlrm-two", [*dlrm, *sets({"batch.size": 4, "batch.accumulation": 2})]),
        ("matrices-two", [*sparse, *HALF, *sets({"optimizer.clip_norm": 1e9})]),
        ("inferring-two", [*sparse, *HALF, *INFERRING]),
        ("resumed-two", [*sparse, *HALF, *INFERRING, "--steps", 21]),
        ("resumed-two", [sparse[0], "--resume", "--steps", 53]),
        ("resumed-two", [sparse[0], "--resume", *sets({"epochs": 3})]),
    ]
    two_ranks.train_all(folder, on_two)
    return folder


def test_it_tests_a_part_after_each_epoch_and_everything_at_the_end(runs, cli):
    report = cli.json("report", runs / "sparse-alone")
    assert [
        (own["epoch"], own["step"], own["train"]["examples"], own["test"]["examples"]) for own in report["epochs"]
    ] == [
        (1, 40, 640, 32),
        (2, 80, 640, 32),
        (3, 120, 640, 100),
    ]
    assert report["epochs"][2]["train"]["accuracy"] > 0.9
    assert report["run"]["parameters"] == 4001 * 32 + 33 * 2000
    assert report["epochs"][0]["test"]["accuracy"] < 0.7 < report["learning"]["test"]["accuracy"]
    steps_s = read_run(runs / "sparse-alone")[tables.STEPS]["step_s"].sum()
    assert sum(own["training_s"] for own in report["epochs"]) == pytest.approx(steps_s)
    assert "Test examples" in cli.text("report", runs / "sparse-alone")
    assert cli.json("checkpoint", "inspect", runs / "sparse-alone")["parameters"] == report["run"]["parameters"]


def test_the_other_networks_learn(runs, cli):
    dlrm, regression, digits = (cli.json("report", runs / f"{name}-alone") for name in ("dlrm", "regression", "digits"))
    assert dlrm["learning"]["test"]["auc"] > 0.95
    assert digits["learning"]["validation"]["sparse_accuracy"] > 0.9
    assert regression["learning"]["test"]["wmape"] < 0.1
    assert regression["learning"]["test"]["accuracy"] is None
    assert cli.json("report", runs / "synthetic-alone")["run"]["synthetic_data"]


@pytest.mark.parametrize(("alone", "shared"), [("sparse", "sparse"), ("sparse", "matrices"), ("dlrm", "dlrm")])
def test_two_ranks_equal_one(runs, alone, shared):
    """To rounding, which in time sends some neuron to another bucket."""
    one, two = (read_run(runs / name)[tables.STEPS].query("rank == 0") for name in (f"{alone}-alone", f"{shared}-two"))
    assert len(one) == len(two)
    assert two["global_loss"][:15].tolist() == pytest.approx(one["global_loss"][:15].tolist(), rel=1e-4)


def test_touched_rows_are_far_fewer_bytes_than_the_matrices(runs):
    rows, matrices = (
        read_run(runs / f"{name}-two")[tables.STEPS]["exchanged_bytes"] for name in ("sparse", "matrices")
    )
    assert matrices.mean() == 4 * (4001 * 32 + 33 * 2000)
    assert rows.max() < matrices.mean() / 30


def test_predict_refuses_what_it_cannot_model(runs, cli):
    assert "exchanges touched rows" in cli.error("predict", runs / "sparse-alone", "--ranks", 4)
    assert cli.json("predict", runs / "matrices-two", "--ranks", 4)["step_s"] > 0


def test_ranks_stay_identical_and_a_resume_ends_on_the_same_bits(runs, cli):
    """A resume gives rank 1 the state of rank 0, so any drift before it would show after it."""
    assert [launch.start_step for launch in read_run(runs / "resumed-two").launches.values()] == [0, 21, 53]
    assert cli.json("checkpoint", "diff", runs / "inferring-two", runs / "resumed-two", "--all")["identical"]


def test_evaluate_repeats_the_last_score_also_under_sparse_inference(runs, one_rank):
    recorded = read_run(runs / "inferring-two")[tables.EVALUATIONS].iloc[-1]
    scores = one_rank.json("evaluate", runs / "inferring-two")["test"]
    assert (scores["loss"], scores["accuracy"]) == pytest.approx((recorded["loss"], recorded["accuracy"]), rel=1e-5)
