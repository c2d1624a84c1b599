"""However the work is divided or interrupted, the weights come out the same."""

import functools

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import gloo, needs_mpi, run, sets
from tests.support.toy_data import MICRO_TRANSFORMER

# Plain SGD, because Adam would hide a gradient that is wrong by a factor.
TEXT = MICRO_TRANSFORMER | {
    "model.dropout": 0,
    "optimizer.name": "sgd",
    "schedule.name": "constant",
    "schedule.learning_rate": 0.1,
    "eval.bleu": "never",
}


def train_text(hvbench, corpus, path, settings):
    arguments = ["--data", corpus, "--run-dir", path, "--steps", 6, "--mode", "train_eval", *sets(TEXT, settings)]
    hvbench("train", "transformer-tiny", *arguments)
    return read_run(path)


@pytest.fixture(scope="module")
def alone(toy_corpus, tmp_path_factory, one_rank):
    return train_text(one_rank, toy_corpus, tmp_path_factory.mktemp("alone"), {"batch.size": 12})


@pytest.mark.parametrize(
    "settings",
    [{"batch.size": 6, "batch.cpu_pass_tokens": 16}, {"batch.size": 3, "batch.accumulation": 2, "kernels": "xla"}],
    ids=["in passes", "XLA, accumulating"],
)
def test_ranks_with_sentences_of_different_lengths_equal_one_rank(
    alone, toy_corpus, tmp_path, cli, two_ranks, settings
):
    shared_out = train_text(two_ranks, toy_corpus, tmp_path, settings)
    assert shared_out.last.collectives == "gloo"
    assert_same_training(cli, alone, shared_out)


@needs_mpi
@pytest.mark.launch
@pytest.mark.parametrize(
    ("launcher", "settings"),
    [
        (["horovodrun", "--mpi", "-np", 2], {"batch.size": 2, "batch.accumulation": 3, "exchange.mode": "vanilla"}),
        (["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 3], {"batch.size": 4}),
    ],
    ids=["horovodrun, accumulating, vanilla", "mpirun"],
)
def test_ranks_under_mpi_equal_one_rank(alone, toy_corpus, tmp_path, cli, launcher, settings):
    shared_out = train_text(functools.partial(run, *launcher, "hvbench"), toy_corpus, tmp_path, settings)
    assert shared_out.last.collectives == "mpi"
    assert_same_training(cli, alone, shared_out)


def assert_same_training(cli, alone, shared_out):
    steps = shared_out[tables.STEPS]
    assert (steps.groupby("step")["target_tokens"].nunique() > 1).any()
    assert cli.json("checkpoint", "diff", alone.path, shared_out.path)["max_abs_difference"] < 1e-5
    losses = steps.loc[steps["rank"] == 0, "global_loss"].tolist()
    assert losses == pytest.approx(alone[tables.STEPS]["global_loss"].tolist(), rel=1e-5)
    assert losses[-1] < losses[0]
    scores = [own[tables.EVALUATIONS][["examples", "loss", "accuracy"]].to_numpy() for own in (shared_out, alone)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)
    assert scores[0][:, 0].tolist() == [37, 41]


def test_fp16_compression_halves_the_bytes_and_only_rounds(alone, toy_corpus, tmp_path, cli, two_ranks):
    halved = train_text(two_ranks, toy_corpus, tmp_path, {"batch.size": 6, "exchange.compression": "fp16"})
    steps = halved[tables.STEPS]
    assert set(steps["exchanged_bytes"]) == {2 * halved.last.parameters}
    assert set(steps["loss_scale"]) == {2**14}
    assert 1e-6 < cli.json("checkpoint", "diff", alone.path, tmp_path)["max_abs_difference"] < 2e-3


def test_deep_mnist_on_two_ranks_at_b_equals_one_at_2b(toy_digits, tmp_path, cli, one_rank, two_ranks):
    settings = {"model.dropout": 0, "checkpoint.every_steps": 1, "optimizer.epsilon": 1e-4, "precision": "float32"}
    train = ["train", "deep-mnist", "--data", toy_digits, "--steps", 5, *sets(settings)]
    one_rank(*train, "--run-dir", tmp_path / "one", "--set=batch.size=16")
    two_ranks(*train, "--run-dir", tmp_path / "two", "--set=batch.size=8")
    moved = cli.json("checkpoint", "diff", tmp_path / "one/checkpoints/step-1", tmp_path / "one")["max_abs_difference"]
    assert cli.json("checkpoint", "diff", tmp_path / "one", tmp_path / "two")["max_abs_difference"] < moved / 20


def test_20_steps_equal_10_and_a_resumed_10(toy_corpus, tmp_path, cli, one_rank, two_ranks):
    """With dropout, Adam, token batches and a loss scale that must back off, across the end of an epoch."""
    settings = {"batch.tokens": 400, "precision": "float16", "loss_scale.initial": 2**21, "schedule.warmup_steps": 5}
    train = ["train", "transformer-tiny", "--run-dir"]
    first = ["--data", toy_corpus, "--seed", 5, *sets(MICRO_TRANSFORMER, settings)]
    whole, halves = tmp_path / "whole", tmp_path / "in two"
    two_ranks(*train, whole, "--steps", 20, *first)
    two_ranks(*train, halves, "--steps", 10, *first)
    assert "Resuming at step 10" in two_ranks(*train, halves, "--steps", 20, "--resume").stdout

    assert cli.json("checkpoint", "diff", whole, halves, "--all")["identical"]
    columns = ["step", "target_tokens", "global_loss", "loss_scale", "skipped"]
    records = [read_run(path)[tables.STEPS].query("rank == 1")[columns] for path in (whole, halves)]
    assert records[0].to_numpy().tolist() == records[1].to_numpy().tolist()
    assert 0 < records[0]["skipped"].sum() < 10
    report = cli.json("report", halves)
    assert (report["run"]["steps"], report["run"]["status"]) == (20, "complete")
    assert report["data"]["epochs"] > 1

    assert "already at step 20" in two_ranks(*train, halves, "--resume").stdout
    assert "already holds a run" in two_ranks(*train, halves, *first, status=2).stderr
    assert "model.d_ff 64 -> 32" in one_rank(*train, halves, "--resume", "--set=model.d_ff=32", status=2).stderr
    assert cli.json("checkpoint", "diff", whole, halves, "--all")["identical"]


@pytest.mark.launch
def test_a_mistake_that_all_ranks_meet_is_printed_once(alone):
    refused = run(*gloo(2), "hvbench", "train", "transformer-tiny", "--run-dir", alone.path, status=None)
    assert refused.stderr.count("already holds a run") == 1
