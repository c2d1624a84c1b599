"""A sweep learns from the run directory how far a job is, and why it failed."""

import json

import pytest

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import RankFacts
from hvbench.rundir.sweep import RunState, TrialLabels
from hvbench.sweeps.run_records import RunRecords
from tests.support.sweeps import add_launch, plan, write_sweep

OLD_WORDS = "Training diverged: from step 3 on, gradients were NaN or infinite."


def record_steps(folder, steps):
    writer = tables.TableWriter(folder, tables.STEPS, "-rank-0")
    writer.append({"time_s": 0.5 + step, "step": step, "rank": 0} for step in steps)
    writer.close()


def test_a_resumed_job_is_not_credited_with_the_steps_or_the_failure_of_an_earlier_one(tmp_path):
    run = RunDirectory(tmp_path)
    record_steps(add_launch(run, status="failed", message="The disk is full."), range(1200))
    records = RunRecords(run)
    assert records.step_bytes() == 0
    assert records.last_step() is None
    assert records.failure() is None

    folder = add_launch(run, start_step=1000, config={"steps": 2000}, status="failed", message="Out of memory.")
    record_steps(folder, range(1000, 1005))
    assert records.last_step() == "step 1,005/2,000"
    assert records.failure() == "Out of memory."


def test_what_rank_0_of_a_baseline_recorded_is_not_taken_for_the_cause(tmp_path):
    records = RunRecords(RunDirectory(tmp_path))
    ranks = [RankFacts(rank=rank, host=0) for rank in range(2)]
    add_launch(records.folder, engine="ddp", ranks=ranks, status="failed", message="Connection closed")
    assert records.failure() is None


@pytest.mark.parametrize(
    ("recorded", "words", "has_diverged"),
    [(True, "In other words.", True), (False, OLD_WORDS, False), (None, OLD_WORDS, True), (None, "No data.", False)],
)
def test_words_tell_of_divergence_only_where_an_earlier_release_recorded_nothing_else(
    tmp_path, recorded, words, has_diverged
):
    records = RunRecords(RunDirectory(tmp_path))
    add_launch(records.folder, status="failed", message=words, diverged=recorded)
    assert records.launch().has_diverged == has_diverged
    assert RunState(status="failed", cause=words, diverged=recorded).has_diverged == has_diverged


def test_a_rerun_is_known_by_the_trial_that_it_repeats():
    searched = TrialLabels(algorithm="adam", ruleset="target_setting", study=1, trial=2, reruns=3)
    rerun = searched.model_copy(update={"rerun": 1})
    assert rerun.is_rerun_of(searched)
    assert not searched.is_rerun_of(searched)
    assert not rerun.is_rerun_of(searched.model_copy(update={"trial": 1}))


def test_labels_that_name_no_trial_are_damage(tmp_path):
    sweep, _ = plan(write_sweep(tmp_path / "s.json", {}), tmp_path / "sweep")
    stored = json.loads(sweep.manifest.read_text())
    stored["points"][0]["labels"] = {"algorithm": "adam"}
    sweep.manifest.write_text(json.dumps(stored))
    with pytest.raises(UserError, match=r"is damaged: points\.0\.labels"):
        sweep.read()
