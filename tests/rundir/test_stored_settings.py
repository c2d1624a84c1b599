"""Settings that another release stored never lock a run or a sweep out. Those that the user types are still checked."""

import json
import shutil
from pathlib import Path

import pytest

from hvbench.config.load import flatten, load_config
from hvbench.config.stored import config_to_resume, read_stored
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.training.stored_config import stored_config
from tests.support.made_up_run import write_launch
from tests.support.sweeps import plan, write_sweep

STORED_RUN = Path(__file__).parents[1] / "stored/format-1"
UNKNOWN = {
    "key": {"eval.later": 1, "model.later": True},
    "section": {"later.key": "x"},
    "value": {"precision": "float8"},
    "rule": {"optimizer.name": "lion"},
    "schedule": {"schedule.name": "wsd"},
    "limit": {"eval.beam_size": 500, "faults.silent_s": 1.0},
    "combination": {"target.validation": 97.0},
}


def with_settings(run, settings):
    manifest = run / "launch-0/launch.json"
    launch = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(launch | {"config": launch["config"] | settings}))
    return run


@pytest.mark.parametrize("settings", [*UNKNOWN.values(), {"model.name": "gpt"}, {"batch.size": None}], ids=str)
def test_the_records_open_and_give_the_same_answers(cli, tmp_path, no_plots, settings):
    run = with_settings(write_launch(tmp_path, steps=20, compute_s=(1.0, 1.0, 1.6, 1.0), sampled=False), settings)
    assert cli.json("report", run)["bottleneck"]["ranks"] == [2]
    for command in (["predict", "--no-straggler"], ["trace"], ["watch", "--once"]):
        assert cli(*command, run).status == 0


def test_the_report_names_what_it_passed_over(cli, tmp_path):
    run = with_settings(write_launch(tmp_path, steps=3, sampled=False), UNKNOWN["key"] | UNKNOWN["value"])
    assert cli.json("report", run)["run"]["notes"][-1].endswith("eval.later, model.later, precision.")


@pytest.mark.parametrize("settings", UNKNOWN.values(), ids=UNKNOWN)
def test_the_model_can_be_scored_and_what_the_user_types_is_still_checked(tmp_path, settings):
    run = RunDirectory(with_settings(shutil.copytree(STORED_RUN, tmp_path / "run"), settings))
    config = stored_config(run, {"eval.batch_size": "7"})
    assert (config.model.d_model, config.eval.batch_size) == (16, 7)
    assert config.eval.beam_size == settings.get("eval.beam_size", 4)
    with pytest.raises(UserError, match=r"Unknown config key eval\.later"):
        stored_config(run, {"eval.later": "1"})
    with pytest.raises(UserError, match=r"^eval\.beam_size = 500: [^.]*\.$"):
        stored_config(run, {"eval.beam_size": "500"})


def test_a_model_that_this_version_cannot_build_is_not_replaced_by_a_default(tmp_path):
    run = RunDirectory(with_settings(shutil.copytree(STORED_RUN, tmp_path / "run"), {"model.heads": "grouped"}))
    with pytest.raises(UserError, match=r"model\.heads grouped\. Upgrade"):
        stored_config(run, {})


def test_an_unknown_key_of_a_layer_is_passed_over():
    config = load_config("delicious")
    settings = flatten(config.model_dump())
    settings["model.layers"][0]["later"] = 1
    stored = read_stored(settings)
    assert stored.unknown_keys == ["model.layers.0.later"]
    assert stored.config.model.model_dump() == config.model.model_dump()


def test_a_resume_inherits_overrides_that_it_would_refuse_if_typed(capsys):
    inherited = {"eval.later": "1", "eval.beam_size": "500", "seed": "3"}
    stored = flatten(load_config("mnist-mlp", {"seed": 3}).model_dump()) | {"eval.later": 1, "eval.beam_size": 500}
    config = config_to_resume("mnist-mlp", stored, inherited, {"steps": 9})
    assert (config.seed, config.steps, config.eval.beam_size) == (3, 9, 500)
    assert "passes over them: eval.later." in capsys.readouterr().err
    with pytest.raises(UserError, match="Unknown config key"):
        config_to_resume("mnist-mlp", stored, inherited, {"eval.later": "1"})


def test_a_sweep_resumes_with_the_same_runs(cli, tmp_path):
    sweep, _ = plan(write_sweep(tmp_path / "s.json", {"ranks": [1, 2]}), tmp_path / "sweep")
    before = cli.json("sweep", sweep.path, "--dry-run")
    manifest = json.loads(sweep.manifest.read_text())
    manifest["definition"] |= {"later": 1, "slurm.later": 1, "stall_s": 1}
    manifest["definition"]["matrix"][0] |= {"later_axis": [1], "settings.eval.later": 1}
    sweep.manifest.write_text(json.dumps(manifest))
    assert cli.json("sweep", sweep.path, "--dry-run") == before
    assert "Unknown" in cli.error("sweep", sweep.path, "--dry-run", "--set", "eval.later=1")
