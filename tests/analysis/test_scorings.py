"""Scores from `hvbench evaluate` reach the report, and only the run's own pass as its test score."""

import math

import pytest

from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import read_run
from hvbench.rundir.scorings import Scoring, append_scorings
from tests.support.made_up_run import EPOCH_S, report_of, write_launch


def score(path, launch_number=0, **changes):
    facts = {
        "time_s": EPOCH_S + 1000,
        "checkpoint": "checkpoints/step-50",
        "is_runs_checkpoint": True,
        "step": 50,
        "split": "test",
        "data": "/data",
        "is_runs_data": True,
        "examples": 10_000,
        "loss": 0.25,
        "accuracy": 0.9123,
    }
    append_scorings(RunDirectory(path), launch_number, [Scoring(**facts | changes)])


@pytest.fixture
def run(tmp_path):
    return write_launch(tmp_path, sampled=False)


def test_a_score_on_the_runs_test_split_is_in_every_form_of_the_report(run, cli):
    score(run)
    assert "91.23%" in cli.text("report", run)
    for page in ("report.md", "report.html"):
        assert "91.23%" in (run / page).read_text()
    test = report_of(read_run(run))["learning"]["test"]
    assert test["accuracy"] == 0.9123
    assert test["step"] == 50
    assert test["training_s"] == pytest.approx(50 * 1.1 + 10)


@pytest.mark.parametrize(
    "changes",
    [
        {"is_runs_data": False, "data": "/elsewhere"},
        {"is_runs_checkpoint": False, "checkpoint": "/average"},
        {"settings": {"eval.beam_size": 1}},
    ],
)
def test_any_other_score_is_listed_and_is_not_the_runs_test_score(run, changes):
    score(run, **changes)
    report = report_of(read_run(run))
    assert report["learning"]["test"]["accuracy"] is None
    (listed,) = report["scores"]
    assert listed["accuracy"] == 0.9123
    assert listed.items() >= changes.items()


def test_a_score_on_other_data_is_shown_as_that(run, cli):
    score(run, is_runs_data=False, data="/elsewhere")
    text = cli.text("report", run)
    assert "91.23%" in text
    assert "/elsewhere" in text
    assert "Test accuracy" not in text


def test_the_furthest_checkpoint_counts_and_a_repeat_replaces_its_score(run):
    score(run, accuracy=0.5)
    score(run, accuracy=0.6, time_s=EPOCH_S + 2000)
    score(run, accuracy=0.7, time_s=EPOCH_S + 3000, checkpoint="checkpoints/step-25", step=25)
    report = report_of(read_run(run))
    assert report["learning"]["test"]["accuracy"] == 0.6
    assert [listed["accuracy"] for listed in report["scores"]] == [0.6, 0.7]


def test_a_score_of_a_step_that_was_trained_again_is_dropped(run):
    score(run)
    score(run, checkpoint="checkpoints/step-25", step=25)
    write_launch(run, number=1, start_step=25, sampled=False)
    assert [listed["step"] for listed in report_of(read_run(run))["scores"]] == [25]


def test_a_score_does_not_join_the_validation_curve(tmp_path):
    run = write_launch(tmp_path, sampled=False, validation=[(10, 2.0), (20, 1.5), (30, 1.2)])
    score(run, split="validation", loss=math.nan)
    report = report_of(read_run(run))
    assert report["learning"]["verdict"] == "improving"
    assert report["learning"]["validation"]["step"] == 30
    assert report["scores"][0]["loss"] is None


def test_a_line_that_was_cut_short_loses_only_itself(run):
    score(run, step=25)
    file = run / "launch-0/scores.jsonl"
    file.write_bytes(file.read_bytes()[:-20] + b"\xff")
    score(run)
    assert [listed["step"] for listed in report_of(read_run(run))["scores"]] == [50]
