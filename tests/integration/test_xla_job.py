"""A real job that is as near to one on GPUs as CPUs allow: XLA, and early buckets that leave side by side."""

import sys

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import as_on_gpus
from tests.support.launch import gloo, run, sets
from tests.support.submissions import write_submission
from tests.support.toy_data import MICRO_TRANSFORMER, NO_RACE

pytestmark = pytest.mark.launch

STEPS = 30
# Plain SGD, because Adam would hide a gradient that is wrong by a factor.
SETTINGS = MICRO_TRANSFORMER | {
    "model.dropout": 0,
    "optimizer.name": "sgd",
    "schedule.name": "constant",
    "schedule.learning_rate": 0.1,
    "eval.batch_size": 5,
    "eval.extra_length": 2,
}
# 13 in a pass over a Transformer of one layer, and 2 in the update.
CLUSTERS = 15


@pytest.fixture(scope="module")
def job(toy_corpus, tmp_path_factory, one_rank):
    folder = tmp_path_factory.mktemp("xla")
    train = ["train", "transformer-tiny", "--data", toy_corpus, "--steps", STEPS, "--mode", "train_eval"]
    one_rank(*train, "--run-dir", folder / "alone", *sets(SETTINGS, {"batch.tokens": 160}))
    on_two = ["--run-dir", folder / "two", *sets(SETTINGS, {"batch.tokens": 80, "kernels": "xla"})]
    run(*gloo(2), sys.executable, as_on_gpus.__file__, folder, *train, *on_two)
    return folder


def test_each_rank_compiles_each_cluster_once_evaluation_and_beam_search_included(job):
    assert read_run(job / "two")[tables.EVALUATIONS]["bleu"].notna().any()
    for rank in (0, 1):
        assert len(list((job / f"rank-{rank}").glob("*.before_optimizations.txt"))) == CLUSTERS


def test_only_the_first_step_is_recorded_as_compiling(job):
    steps = read_run(job / "two")[tables.STEPS]
    assert steps.groupby("step")["xla_compiled"].sum().tolist() == [2] + [0] * (STEPS - 1)
    assert read_run(job / "alone")[tables.STEPS]["xla_compiled"].isna().all()


def test_two_ranks_equal_one_although_batches_exceed_the_shape(job, cli):
    steps = read_run(job / "two")[tables.STEPS]
    assert steps["examples"].max() > steps.loc[steps["step"] == 0, "examples"].max()
    assert steps["overlap_window_s"].max() > 0
    assert cli.json("checkpoint", "diff", job / "alone", job / "two")["max_abs_difference"] < 1e-5


def test_a_resume_under_xla_ends_on_the_same_bits(toy_digits, tmp_path, cli, two_ranks):
    settings = {"kernels": "xla", "optimizer.name": "lamb", "model.hidden": 8, "model.dropout": 0.2}
    train = ["train", "mnist-mlp", "--data", toy_digits, *sets(settings, NO_RACE), "--run-dir"]
    two_ranks(*train, tmp_path / "whole", "--steps", 8)
    two_ranks(*train, tmp_path / "halves", "--steps", 4)
    two_ranks(*train, tmp_path / "halves", "--steps", 8, "--resume")
    assert cli.json("checkpoint", "diff", tmp_path / "whole", tmp_path / "halves", "--all")["identical"]


BY_MODEL_FN = """
with tf.GradientTape() as tape:
    logits, _ = workload.model_fn(current_param_container, batch, model_state, spec.ForwardPassMode.TRAIN, rng)
    loss = workload.loss_fn(batch["targets"], logits)["summed"]
tape.gradient(loss, current_param_container)
return optimizer_state, current_param_container, model_state"""
WITH_A_SMALLER_THIRD_BATCH = """
workload.gradients({key: values[: 3 if global_step == 2 else None] for key, values in batch.items()})
return optimizer_state, current_param_container, model_state"""


@pytest.mark.parametrize(
    ("update_params", "kernels", "compiling"),
    [(BY_MODEL_FN, "stock", [0, 0, 0, 0]), (WITH_A_SMALLER_THIRD_BATCH, "xla", [1, 0, 1, 0])],
    ids=["model_fn", "another size"],
)
def test_a_submission_records_what_was_compiled(toy_digits, tmp_path, one_rank, update_params, kernels, compiling):
    file = write_submission(tmp_path / "code", update_params=update_params)
    settings = sets({"kernels": "xla", "model.hidden": 8}, NO_RACE)
    train = ["train", "mnist-mlp", "--data", toy_digits, "--steps", 4, "--submission", file]
    one_rank(*train, *settings, "--run-dir", tmp_path / "run")
    stored = read_run(tmp_path / "run")
    assert stored.last.kernels == kernels
    assert stored[tables.STEPS]["xla_compiled"].tolist() == compiling
