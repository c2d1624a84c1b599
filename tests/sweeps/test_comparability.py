"""A sweep does not mix runs of different workloads, data or conditions."""

import pytest

from hvbench.errors import UserError
from hvbench.rundir.creation import write_launch
from hvbench.rundir.manifest import DataFacts, FileSize, HostFacts, Launch, SplitFacts
from hvbench.sweeps.comparability import DataCheck
from hvbench.sweeps.runner import Runner
from tests.support.sweeps import plan, write_sweep


def launch_on(file, training="a", validation="b"):
    splits = {
        "train": SplitFacts(examples=9, bytes=None, files=[FileSize.of(file)]),
        "validation": SplitFacts(examples=3, bytes=None, fingerprint=validation),
    }
    data = DataFacts(kind="images", path=str(file), fingerprint=training, splits=splits)
    return Launch(command=[], hosts=[HostFacts(name="here")], started_s=0, status="complete", data=data)


@pytest.fixture
def half_done(tmp_path):
    """A sweep of two repeats, of which the first has finished."""
    (tmp_path / "base.toml").write_text('extends = "small-cnn"\n')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n')
    (tmp_path / "data").write_text("examples")
    file = write_sweep(tmp_path / "s.json", {"workload": "mine.toml"}, repeats=2, environment={"KEY": "first"})
    sweep, manifest = plan(file, tmp_path / "sweep")
    sweep.set_state(manifest.runs[0], status="complete", attempt=1, hosts=["localhost"])
    folder = sweep.run_directory(manifest.runs[0], 1)
    folder.path.mkdir()
    write_launch(folder, 0, launch_on(tmp_path / "data"))
    return sweep


def test_a_resume_refuses_an_edited_config_and_takes_a_new_comment(cli, tmp_path, half_done):
    (tmp_path / "base.toml").write_text('# Mine\nextends = "small-cnn"\n')
    assert len(cli.json("sweep", half_done.path, "--dry-run")) == 1

    (tmp_path / "base.toml").write_text('extends = "small-cnn"\nseed = 7\n')
    assert "mine.toml, or a config that it extends, was edited" in cli.error("sweep", half_done.path)


def test_a_config_that_is_edited_while_the_sweep_runs_is_not_used(tmp_path, half_done):
    runs = half_done.read().runs
    (tmp_path / "base.toml").write_text('extends = "small-cnn"\nseed = 7\n')

    Runner(half_done, {}).run(runs)

    assert "was edited after the sweep was planned" in half_done.state(runs[1]).cause


def test_a_resume_refuses_data_that_has_grown(cli, tmp_path, half_done):
    (tmp_path / "data").write_text("more examples")
    assert f"The data in {tmp_path / 'data'} has changed" in cli.error("sweep", half_done.path)


@pytest.mark.parametrize("split", ["training", "validation"])
def test_a_run_that_reads_other_data_of_the_same_size_is_refused(tmp_path, half_done, split):
    manifest = half_done.read()
    check = DataCheck(half_done, manifest)
    check.require_same(manifest.points[0], launch_on(tmp_path / "data"))
    with pytest.raises(UserError, match=f"The {split} data is not that of the finished runs"):
        check.require_same(manifest.points[0], launch_on(tmp_path / "data", **{split: "other"}))


def test_a_resume_refuses_a_variable_that_changes_the_speed_of_finished_runs(cli, half_done):
    error = cli.error("sweep", half_done.path, "--dry-run", "--set", "environment.OMP_NUM_THREADS=1")
    assert "environment.OMP_NUM_THREADS was unset for 1 finished run" in error


@pytest.mark.parametrize("change", ["environment.KEY=second", "stall_s=99", "environment.NCCL_ALGO=Ring"])
def test_a_resume_takes_what_cannot_have_mattered_to_one_rank(cli, half_done, change):
    assert len(cli.json("sweep", half_done.path, "--dry-run", "--set", change)) == 1
