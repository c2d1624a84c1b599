"""What a release stored opens and resumes in every later one. Never change tests/stored, or these figures."""

import shutil
from pathlib import Path

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import gloo, run


@pytest.fixture
def format_1(tmp_path):
    """A tiny Transformer after 14 steps on two ranks, on the toy corpus."""
    return shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "run")


def test_format_1_opens_whole(format_1, cli):
    report, stored = cli.json("report", format_1), read_run(format_1)
    assert [report["run"][key] for key in ("status", "steps", "ranks", "parameters")] == ["complete", 14, 2, 6464]
    assert report["learning"]["test"]["loss"] == pytest.approx(1.8426, abs=1e-4)
    for table in tables.TABLES:
        files = format_1.glob(f"launch-0/host-0/{table.name}*.csv")
        assert len(stored[table]) == sum(len(file.read_text().splitlines()) - 1 for file in files)
    assert cli.json("checkpoint", "verify", format_1)["ok"]


def test_format_1_resumes_as_its_own_release_did(format_1, toy_corpus):
    resume = ["--run-dir", format_1, "--resume", "--steps", 17, "--data", toy_corpus]
    run(*gloo(2), "hvbench", "train", "transformer-tiny", *resume)
    stored = read_run(format_1)
    losses = stored[tables.STEPS].query("rank == 0")["global_loss"].tolist()
    assert len(losses) == 17 and losses[14:] == pytest.approx([1.762690507, 1.821288602, 1.734349121], rel=1e-3)
    assert stored[tables.EVALUATIONS]["loss"].iloc[-1] == pytest.approx(1.6783, rel=2e-3)
