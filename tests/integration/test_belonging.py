"""Stored things that do not belong together are refused, in today's runs and in those of format 1's first release."""

import json
import shutil
from pathlib import Path

import pytest

from hvbench.checkpoints.bundle import data_file, index_file, open_bundle, write_bundle
from hvbench.checkpoints.roles import OWN_ORIGIN
from hvbench.config.run import DataConfig
from hvbench.data.digits import load_digits
from hvbench.data.idx import write_idx
from hvbench.data.vocabulary import train_vocabulary
from tests.support.launch import sets
from tests.support.toy_data import NO_RACE

SAVING = {"checkpoint.every_steps": 5, "eval.every_steps": 5, "monitor.enabled": "false", "precision": "float32"}
FORMAT_1 = Path(__file__).parents[1] / "stored/format-1"


def without_identity(run):
    """Takes out what the first release did not record."""
    for index in run.rglob("*.index"):
        checkpoint = open_bundle(index.with_suffix(""))
        values = {t.name: checkpoint.read(t.name) for t in checkpoint.tensors if t.name != OWN_ORIGIN}
        write_bundle(checkpoint.path, values)
    manifest = run / "launch-0/launch.json"
    launch = json.loads(manifest.read_text())
    del launch["run_id"]
    for split in launch["data"]["splits"].values():
        del split["fingerprint"]
    manifest.write_text(json.dumps(launch))


def copy_checkpoint(source, target):
    for file_of in (data_file, index_file):
        file_of(target).unlink(missing_ok=True)
        shutil.copy(file_of(source), file_of(target))
    return target


@pytest.fixture(scope="module")
def trained(one_rank, toy_digits, tmp_path_factory):
    """The training file is scored as the validation split too, so that the latter has a file of its own."""
    folder = tmp_path_factory.mktemp("belonging")
    data = shutil.copytree(toy_digits, folder / "data")
    for kind in ("images-idx3", "labels-idx1"):
        shutil.copy(data / f"train-{kind}-ubyte", data / f"val-{kind}-ubyte")
    settings = sets(NO_RACE, SAVING, {"batch.size": 32, "model.hidden": 16})
    for name, seed, steps in (("one", 1, 15), ("other", 2, 20)):
        options = ["--data", data, "--run-dir", folder / "today" / name, "--seed", seed, "--steps", steps]
        one_rank("train", "mnist-mlp", *options, "--mode", "train_eval", *settings)
        without_identity(shutil.copytree(folder / "today" / name, folder / "first release" / name))
    return folder


@pytest.fixture(params=["today", "first release"])
def runs(trained, request, tmp_path):
    """Moved copies of two runs, `one` and `other`."""
    return shutil.copytree(trained / request.param, tmp_path / "runs")


def resume(one_rank, run, *options, status):
    return one_rank("train", "mnist-mlp", "--run-dir", run, "--resume", "--steps", 25, *options, status=status)


def test_two_runs_are_not_averaged_even_as_loose_copies(runs, cli, tmp_path):
    average = ["checkpoint", "average", "-o", tmp_path / "mean"]
    assert "not from the same run" in cli.error(*average, runs / "one", runs / "other")
    early = copy_checkpoint(runs / "one/checkpoints/step-10", tmp_path / "step-10")
    late = copy_checkpoint(runs / "one/checkpoints/step-15", tmp_path / "step-15")
    stranger = copy_checkpoint(runs / "other/checkpoints/step-20", tmp_path / "step-20")
    assert "not from the same run" in cli.error(*average, late, stranger)
    cli.text(*average, early, late)


def test_evaluate_takes_the_runs_own_average_and_no_other_runs_checkpoint(runs, cli, one_rank, tmp_path):
    evaluate = ["evaluate", runs / "one", "--split", "test", "--checkpoint"]
    cli.text("checkpoint", "average", runs / "one", "-o", tmp_path / "mean")
    assert one_rank.json(*evaluate, tmp_path / "mean")["step"] == 15
    loose = copy_checkpoint(runs / "other/checkpoints/step-10", tmp_path / "loose")
    cli.text("checkpoint", "export", loose, "-o", tmp_path / "exported")
    for stranger in (runs / "other", loose, tmp_path / "exported"):
        assert "is not a checkpoint of" in one_rank(*evaluate, stranger, status=2).stderr


@pytest.mark.parametrize("name", ["step-15", "step-20"])
def test_a_resume_refuses_a_checkpoint_that_was_dropped_into_the_run(runs, one_rank, name):
    stranger = copy_checkpoint(runs / "other/checkpoints" / name, runs / "one/checkpoints" / name)
    assert str(stranger) in resume(one_rank, runs / "one", status=2).stderr
    assert index_file(stranger).exists()


def test_a_resume_refuses_other_validation_labels_and_takes_the_same_at_a_new_path(runs, trained, one_rank, tmp_path):
    run = runs / "one"
    best = sorted((run / "checkpoints/best").iterdir())
    changed = shutil.copytree(trained / "data", tmp_path / "changed")
    labels = load_digits(DataConfig(path=str(changed))).splits["validation"].labels
    write_idx(changed / "val-labels-idx1-ubyte", labels[::-1])
    assert "the validation data differs" in resume(one_rank, run, "--data", changed, status=2).stderr
    assert sorted((run / "checkpoints/best").iterdir()) == best
    resume(one_rank, run, "--data", shutil.copytree(trained / "data", tmp_path / "moved"), status=0)
    assert one_rank.json("evaluate", run, "--split", "test", "--checkpoint", "step-10")["step"] == 10


def test_a_resume_refuses_settings_that_change_the_validation_loss(runs, one_rank):
    refused = resume(one_rank, runs / "one", "--set=model.label_smoothing=0.2", status=2)
    assert "could not be compared" in refused.stderr


def test_changed_test_data_is_neither_resumed_nor_scored_unasked(trained, one_rank, cli, tmp_path):
    run = shutil.copytree(trained / "today/one", tmp_path / "run")
    data = shutil.copytree(trained / "data", tmp_path / "data")
    resume(one_rank, run, "--data", data, status=0)
    write_idx(data / "t10k-labels-idx1-ubyte", load_digits(DataConfig(path=str(data))).splits["test"].labels[::-1])
    assert "the test data differs" in resume(one_rank, run, status=2).stderr
    assert "The test data has changed" in one_rank("evaluate", run, status=2).stderr
    before = cli.json("report", run)
    scored = one_rank.json("evaluate", run, "--data", data)
    after = cli.json("report", run)
    validation, test = after["scores"][-2:]
    assert validation["is_runs_data"]
    assert not test["is_runs_data"]
    assert test["is_runs_checkpoint"]
    assert test["loss"] == scored["test"]["loss"]
    assert after["learning"]["test"] == before["learning"]["test"]


def test_another_runs_launch_is_refused(trained, cli, tmp_path):
    run = shutil.copytree(trained / "today/one", tmp_path / "run")
    shutil.copytree(trained / "today/other/launch-0", run / "launch-1")
    assert "belong to different runs" in cli.error("report", run)


@pytest.fixture(scope="module")
def translator(one_rank, toy_corpus, tmp_path_factory):
    """The stored Transformer, trained on until it knows which language it writes."""
    run = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("translator") / "run")
    one_rank("train", "transformer-tiny", "--run-dir", run, "--resume", "--steps", 60, "--data", toy_corpus)
    return run


def replace_vocabulary(run, toy_corpus):
    sentences = [line[::-1] for file in toy_corpus.glob("train.*") for line in file.read_text().splitlines()]
    (run / "vocabulary.model").write_bytes(train_vocabulary(sentences, 64))


def test_a_replaced_vocabulary_is_refused(translator, one_rank, toy_corpus, tmp_path):
    run = shutil.copytree(translator, tmp_path / "run")
    replace_vocabulary(run, toy_corpus)
    for command in (["evaluate", run], ["translate", run], ["train", "transformer-tiny", "--run-dir", run, "--resume"]):
        assert "is not the vocabulary" in one_rank(*command, stdin="red dog\n", status=2).stderr
    (run / "vocabulary.model").unlink()
    assert "vocabulary.model is missing" in one_rank("translate", run, stdin="red dog\n", status=2).stderr


def test_a_replaced_vocabulary_shows_in_the_tokens_of_a_run_without_its_checksum(one_rank, toy_corpus, tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    replace_vocabulary(run, toy_corpus)
    assert "is not the vocabulary" in one_rank("evaluate", run, "--data", toy_corpus, status=2).stderr
    manifest = run / "launch-0/launch.json"
    manifest.write_text(manifest.read_text().replace("/data/toy", str(toy_corpus)))
    assert "is not the vocabulary" in one_rank("translate", run, stdin="red dog\n", status=2).stderr


def test_swapped_languages_are_refused_and_other_endings_are_not(translator, one_rank, cli, toy_corpus, tmp_path):
    for file in toy_corpus.iterdir():
        shutil.copy(file, tmp_path / f"{file.stem}.{'src' if file.suffix == '.en' else 'tgt'}")

    def languages(source, target):
        return sets({"data.source_language": source, "data.target_language": target})

    assert "translates from en to de" in cli.error("evaluate", translator, *languages("de", "en"))
    evaluate = ["evaluate", translator, "--data", tmp_path]
    assert "languages swapped" in one_rank(*evaluate, *languages("tgt", "src"), status=2).stderr
    one_rank(*evaluate, *languages("src", "tgt"))


def test_a_line_that_is_too_long_is_translated_whole(translator, one_rank):
    sentences = ["red dog runs.", "big cat sleeps.", "green tree."]
    lines = "\n".join([" ".join(sentences), *sentences])
    whole, *parts = one_rank("translate", translator, "--set=eval.max_length=14", stdin=lines).stdout.splitlines()
    assert whole == " ".join(parts)
