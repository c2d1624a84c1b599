import contextlib

from hvbench.rundir.layout import RunDirectory, launch_manifest
from hvbench.rundir.manifest import last_training, write_manifest
from hvbench.training.request import TrainRequest
from hvbench.training.stored_config import stored_config
from tests.support.made_up_run import write_launch


def test_a_resume_inherits_the_runs_settings_but_not_the_machines_or_benchmark(tmp_path, cli):
    run = RunDirectory(write_launch(tmp_path, steps=2))
    launch = last_training(run)
    launch.overrides = {"batch.size": "7", "steps": 2, "threads": "3", "benchmark": True}
    write_manifest(launch_manifest(run.launch(0)), launch)
    with contextlib.ExitStack() as held:
        plan = TrainRequest("deep-mnist", {"steps": 9}, tmp_path, True, [], 0.0).claim(held)
        assert (plan.config.batch.size, plan.config.steps, plan.config.threads, plan.config.benchmark) == (
            7,
            9,
            None,
            False,
        )
        cli.text("stop", tmp_path)  # It can be stopped while it is still starting.
    assert run.stop_request.exists()
    assert "is not running" in cli.error("stop", tmp_path)


def test_other_data_never_means_the_runs_own_file_by_its_absolute_path(tmp_path):
    def name_the_file(launch):
        launch.config["data.test_file"] = "/data/test.txt"

    run = RunDirectory(write_launch(tmp_path, steps=2, facts=name_the_file))
    assert stored_config(run, {"data.path": "/other"}).data.test_file == "test.txt"
