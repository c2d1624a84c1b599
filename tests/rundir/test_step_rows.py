"""A run is read by what its tables and settings hold, whoever wrote them."""

import typing

import pytest

from hvbench.config.load import flatten, load_config
from hvbench.rundir import tables
from hvbench.rundir.creation import write_launch
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import HostFacts, Launch, RankFacts, Source
from hvbench.rundir.reader import read_run

pytestmark = pytest.mark.parametrize("source", typing.get_args(Source))


def run_of(path, source, steps=(), saves=(), config=None):
    run = RunDirectory(path)
    ranks = [RankFacts(rank=rank, host=0) for rank in range(2)]
    launch = Launch(
        source=source, command=[], hosts=[HostFacts(name="a")], ranks=ranks, started_s=0, config=config or {}
    )
    write_launch(run, 0, launch)
    folder = host_folder(run.launch(0), 0)
    folder.mkdir()
    tables.TableWriter(folder, tables.STEPS).append(steps)
    tables.TableWriter(folder, tables.SAVES).append(saves)
    return read_run(path)


@pytest.mark.parametrize(("recorded", "read"), [(None, 2.0), (2.5, 2.5)])
def test_the_global_loss_is_the_ranks_mean_unless_it_was_recorded(tmp_path, source, recorded, read):
    rows = [
        {"time_s": 0.0, "step": 0, "rank": rank, "loss": 1.0 + 2 * rank, "global_loss": recorded} for rank in (0, 1)
    ]
    assert run_of(tmp_path, source, rows)[tables.STEPS]["global_loss"].tolist() == [read, read]


@pytest.mark.parametrize(("began_s", "step_s", "read_s"), [(10.0, 4.0, 1.0), (12.99, 1.01, 1.01)])
def test_waiting_out_a_save_is_no_part_of_a_step(tmp_path, source, began_s, step_s, read_s):
    rows = [
        {"time_s": 13.0, "step": 5, "rank": 0, "step_s": 1.0, "wait_s": 0.25},
        {"time_s": began_s, "step": 5, "rank": 1, "step_s": step_s, "wait_s": step_s - 0.75},
    ]
    run = run_of(tmp_path, source, rows, saves=[{"time_s": 10.0, "step": 5, "duration_s": 3.0}])
    steps = run[tables.STEPS].sort_values("rank")
    assert steps["step_s"].tolist() == [1.0, read_s]
    assert steps["wait_s"].tolist() == pytest.approx([0.25, read_s - 0.75])


def test_only_a_whole_training_config_is_one(tmp_path_factory, source):
    whole = flatten(load_config("mnist-mlp", {"steps": 7}).model_dump())
    assert run_of(tmp_path_factory.mktemp("whole"), source, config=whole).config.steps == 7
    some = {key: value for key, value in whole.items() if key.startswith(("steps", "model.", "batch."))}
    run = run_of(tmp_path_factory.mktemp("some"), source, config=some)
    assert run.config is None
    assert run.last.notes == []
