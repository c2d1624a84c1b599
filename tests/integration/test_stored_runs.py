"""What a release stored opens and resumes in every later one. Never change tests/stored, or these figures."""

import json
import shutil
from pathlib import Path

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import run

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def format_1(tmp_path):
    """A tiny Transformer after 14 steps on two ranks, on the toy corpus."""
    return shutil.copytree(STORED / "format-1", tmp_path / "run")


def test_format_1_opens_whole(format_1, cli):
    report, stored = cli.json("report", format_1), read_run(format_1)
    assert [report["run"][key] for key in ("status", "steps", "ranks", "parameters")] == ["complete", 14, 2, 6464]
    assert report["learning"]["test"]["loss"] == pytest.approx(1.8426, abs=1e-4)
    for table in tables.TABLES:
        files = format_1.glob(f"launch-0/host-0/{table.name}*.csv")
        assert len(stored[table]) == sum(len(file.read_text().splitlines()) - 1 for file in files)
    assert cli.json("checkpoint", "verify", format_1)["ok"]


def test_format_1_resumes_as_its_own_release_did(format_1, toy_corpus, two_ranks):
    resume = ["--run-dir", format_1, "--resume", "--steps", 17, "--data", toy_corpus]
    two_ranks("train", "transformer-tiny", *resume)
    stored = read_run(format_1)
    losses = stored[tables.STEPS].query("rank == 0")["global_loss"].tolist()
    assert len(losses) == 17
    assert losses[14:] == pytest.approx([1.762690507, 1.821288602, 1.734349121], rel=1e-3)
    assert stored[tables.EVALUATIONS]["loss"].iloc[-1] == pytest.approx(1.6783, rel=2e-3)


@pytest.fixture
def format_1_sweep(tmp_path):
    """One finished run, and one stopped at step 29 of 300. It changes the rule without a rate, and holds a secret."""
    return shutil.copytree(STORED / "format-1-sweep", tmp_path / "sweep")


def assert_reports_keep_the_secret(sweep):
    reports = [
        file for file in sweep.iterdir() if file.suffix in (".html", ".md", ".csv") or file.name == "report.json"
    ]
    assert len(reports) >= 5
    for report in reports:
        assert "hunter2" not in report.read_text(), report


def test_a_sweep_of_format_1_opens_whole(format_1_sweep, cli):
    runs = cli.json("report", format_1_sweep)["runs"]
    assert sorted(run["status"] for run in runs) == ["complete", "interrupted"]
    assert [run["speed"] for run in runs if run["speed"]] == [pytest.approx(583.7935)]
    assert_reports_keep_the_secret(format_1_sweep)


@pytest.mark.launch
def test_a_sweep_of_format_1_resumes_as_its_own_release_did(format_1_sweep):
    report = json.loads(run("hvbench", "sweep", format_1_sweep, "--json").stdout)
    assert [run["status"] for run in report["runs"]] == ["complete", "complete"]
    assert [point["repeats"] for point in report["points"]] == [1, 1]
    assert len(read_run(format_1_sweep / "runs/small-cnn-1rank-9ae6465e-1").launches) == 1
    resumed = read_run(format_1_sweep / "runs/small-cnn-1rank-b44282b7-1")
    steps = resumed[tables.STEPS]
    assert resumed.last.start_step == 29
    assert set(steps["learning_rate"]) == {1e-4}
    assert steps["global_loss"].iloc[[29, 30, 299]].tolist() == pytest.approx([2.342647, 2.285528, 2.283501], rel=1e-3)
    assert_reports_keep_the_secret(format_1_sweep)
