"""Wait-free exchange and saving in the background, in real launches."""

import pytest

from benchmarks.speed.timeline import overlap
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import gloo, line_count, sets, started, wait_until

TRAIN = ["train", "deep-mnist"]
WHOLE_GRADIENTS = {"exchange.factors": "false"}


@pytest.mark.launch
def test_only_wait_free_overlaps_in_horovods_timeline_and_both_give_the_same_bits(tmp_path, cli, three_ranks):
    found = {}
    for mode in ("vanilla", "wait_free"):
        path, timeline = tmp_path / mode, tmp_path / f"{mode}.json"
        settings = sets({"exchange.mode": mode, "batch.size": 100, "checkpoint.every_steps": 3}, WHOLE_GRADIENTS)
        three_ranks(*TRAIN, "--run-dir", path, "--steps", 10, *settings, env={"HOROVOD_TIMELINE": str(timeline)})
        found[mode], stored = overlap(path, timeline), read_run(path)
        steps = stored[tables.STEPS]
        assert steps[list(tables.PHASES)].sum(axis=1).to_numpy() == pytest.approx(steps["step_s"], abs=1e-5)
        assert (steps["overlap_s"] <= steps["overlap_window_s"]).all()
        assert (steps["overlap_window_s"] < steps["compute_s"]).all()
        assert stored[tables.SAVES]["step"].tolist() == [3, 6, 9, 10]
    assert found["vanilla"]["timeline_during_compute_s"] == found["vanilla"]["overlap_s"] == 0
    assert 0 < found["wait_free"]["timeline_during_compute_s"] <= found["wait_free"]["overlap_s"]
    for step in (3, 10):
        both = (tmp_path / mode / f"checkpoints/step-{step}" for mode in found)
        assert cli.json("checkpoint", "diff", *both, "--all")["identical"]


@pytest.mark.launch
def test_a_background_save_that_fails_ends_all_ranks_with_its_cause(tmp_path):
    with started(
        *gloo(2), "hvbench", *TRAIN, "--run-dir", tmp_path, *sets({"batch.size": 4, "checkpoint.every_steps": 50})
    ) as job:
        wait_until(lambda: line_count(tmp_path / "launch-0/host-0/steps-rank-0.csv") > 1)
        for step in range(50, 1000, 50):
            (tmp_path / f"checkpoints/step-{step}.data-00000-of-00001/in the way").mkdir(parents=True)
        errors = job.communicate(timeout=120)[1]
    stored = read_run(tmp_path)
    assert errors.count("Error: ") - errors.count("RuntimeError: ") == 1
    assert "Is a directory" in stored.last.message
    assert stored[tables.STEPS]["step"].max() < 99
    assert stored[tables.SAVES].empty
