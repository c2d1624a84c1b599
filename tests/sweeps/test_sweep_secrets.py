"""A sweep's secret variables in all that it stores and shows. Its one point lacks slots, so nothing is launched."""

import json
import stat

import pytest

from hvbench.rundir.sweep import SweepDirectory
from hvbench.sweeps.secret_file import secret_values
from tests.support.sweeps import write_sweep

SECRET = "sesame-4f9c1e"
NO_ROOM = {"ranks": 2, "hosts": "localhost:1"}


def files_that_leak(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    readable = [path for path in files if path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)]
    return [path.name for path in readable if SECRET.encode() in path.read_bytes()]


def kept_values(folder):
    sweep = SweepDirectory(folder)
    return secret_values(sweep, sweep.read())


@pytest.fixture
def folder(cli, tmp_path):
    variables = {"HARMLESS_NAME": SECRET, "NCCL_ALGO": "Ring"}
    file = write_sweep(tmp_path / "s.json", NO_ROOM, environment=variables)
    cli("sweep", file, "--run-dir", tmp_path / "sweep", "--set", f"environment.TYPED=['{SECRET}")
    return tmp_path / "sweep"


def test_only_the_owner_can_read_the_values_and_a_resume_finds_them(cli, folder):
    outcome = cli("sweep", folder, "--json")

    assert "environment.TYPED=***" in outcome.out
    assert SECRET not in outcome.out + outcome.err
    assert files_that_leak(folder) == []
    assert kept_values(folder) == {"HARMLESS_NAME": SECRET, "TYPED": f"['{SECRET}"}
    assert SweepDirectory(folder).read().definition["environment.NCCL_ALGO"] == "Ring"


def test_values_that_are_gone_are_asked_for_by_name(cli, folder):
    SweepDirectory(folder).secrets.unlink()

    assert "Add: --set environment.TYPED=VALUE\n" in cli.error("sweep", folder, "--set", "environment.HARMLESS_NAME=a")

    cli("sweep", folder, "--set", "environment.HARMLESS_NAME=none", "--set", "environment.TYPED=")
    assert kept_values(folder) == {"HARMLESS_NAME": "none", "TYPED": ""}


def test_a_sweep_that_stored_its_secrets_shows_none_and_is_cleaned_by_a_resume(cli, tmp_path):
    sweep = SweepDirectory(tmp_path / "sweep")
    cli("sweep", write_sweep(tmp_path / "s.json", NO_ROOM), "--run-dir", sweep.path)
    (run,) = sweep.read().runs
    stored = json.loads(sweep.manifest.read_text())
    stored["definition"]["environment.KEY"] = SECRET
    stored["commands"][0] += ["--set", f"environment.KEY={SECRET}"]
    sweep.manifest.write_text(json.dumps(stored))
    (sweep.runs / f"{run.id}.json").write_text(json.dumps({"status": "failed", "cause": f"Bad key {SECRET}"}))
    sweep.log(run).write_text(f"Bad key {SECRET}\n")

    assert cli.json("report", sweep.path)["runs"][0]["cause"] == "Bad key ${KEY}"
    assert set(files_that_leak(sweep.path)) == {"sweep.json", f"{run.id}.json", f"{run.id}.log"}

    cli("sweep", sweep.path)
    assert files_that_leak(sweep.path) == []
    assert kept_values(sweep.path) == {"KEY": SECRET}


@pytest.mark.parametrize("options", [[], ["--slurm"], ["--slurm", "--set", f"slurm.options=--export=ALL,B={SECRET}"]])
def test_a_dry_run_shows_no_value(cli, tmp_path, options):
    shown = cli.text("sweep", write_sweep(tmp_path / "s.json", {}, environment={"A": SECRET}), "--dry-run", *options)
    assert SECRET not in shown
    assert ("secrets.sh" if options else 'A="${A?}"') in shown


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (f"KEY={SECRET}", "a key of its own"),
        ([f"KEY={SECRET}"], "a key of its own"),
        ({"KEY": [SECRET]}, "KEY must be a number or one text"),
        ({"KEY": f"{SECRET}\0"}, "null character"),
        ({f"KEY={SECRET}": 1}, "name alone"),
        ({"MY KEY": SECRET}, "name alone"),
    ],
)
def test_a_mistake_in_the_environment_is_named_without_its_value(cli, tmp_path, environment, message):
    error = cli.error("sweep", write_sweep(tmp_path / "s.json", {}, environment=environment), "--dry-run")
    assert message in error
    assert SECRET not in error


def test_a_login_in_a_runs_setting_is_refused_because_its_command_line_would_show_it(cli, tmp_path):
    file = write_sweep(tmp_path / "s.json", {"settings": {"tracking.job": f"https://me:{SECRET}@host/"}})
    error = cli.error("sweep", file, "--dry-run")
    assert "tracking.job holds a URL" in error
    assert SECRET not in error
