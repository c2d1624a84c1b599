"""A run directory takes its record of what was sent along when it is copied. MLflow's store here is a local file."""

import secrets
import shutil

import pytest

from tests.support.made_up_run import write_launch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/runs.db"


@pytest.fixture
def send(store, cli, monkeypatch, tmp_path):
    """Gives the id of the MLflow run that a run directory goes to."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.chdir(tmp_path)

    def run_id(path):
        (sent,) = cli.json("send", path, "--job", tmp_path.name)
        return sent["where"].partition("(")[2].partition(")")[0]

    return run_id


def running(path):
    """Its status is `running`, so it has no report to send, which would take seconds."""

    def still_running(launch):
        launch.status = "running"
        launch.token = secrets.token_hex()

    return write_launch(path, steps=2, sampled=False, facts=still_running)


def test_a_moved_run_keeps_its_mlflow_run_and_a_copy_gets_its_own(send, tmp_path):
    first = send(running(tmp_path / "run"))
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert send(moved) == first
    assert send(shutil.copytree(moved, tmp_path / "copy")) != first
    assert send(moved) == first


def test_a_record_that_is_another_runs_is_not_continued(send, tmp_path):
    first = send(running(tmp_path / "run"))
    (tmp_path / "run/launch-0").rename(tmp_path / "old launch")
    assert send(running(tmp_path / "run")) != first
