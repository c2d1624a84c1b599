"""Several tags for one curve, and several files for one job."""

import math
from pathlib import Path

import pytest

from tests.importers.logs import INPUTS, OPENSEQ2SEQ, events, printed

DAY_S = 86_400


def curve(tag, steps, value, after_s=0):
    """Scalars at a second a step."""
    return [(tag, step, after_s + step, value) for step in steps]


def save(files):
    for name, scalars in files.items():
        Path("logs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("logs", name).write_bytes(events(*scalars))
    return "logs"


def test_a_loss_that_goes_on_under_another_tag(imported):
    findings = imported(INPUTS / "loss-stops-early").findings
    assert (findings["run"]["wall_s"], findings["step_time"]["mean_s"]) == (4000, 1)
    assert (findings["learning"]["verdict"], findings["learning"]["best_step"]) == ("overfitting", 1200)
    assert findings["after_best"]["steps"] == 2800


@pytest.mark.parametrize("tag", ["Loss/train", "train_loss_step", "losses/total_loss", "loss/total_loss", "lm loss"])
def test_the_tag_that_covers_the_run_counts(imported, tag):
    result = imported(events(*curve("loss", range(3), 9), *curve(tag, (100, 200, 300), 2)))
    assert result.column("steps", "global_loss")[-3:] == [2, 2, 2]


@pytest.mark.parametrize("file", ["train/events", "validation/events"])
def test_validations_show_that_training_went_on(imported, file):
    files = {"train/events": curve("loss", range(3), 9)}
    files[file] = files.get(file, []) + [("val_loss", 100 * n, 100 * n, n) for n in (1, 2, 3)]
    findings = imported(save(files)).findings
    assert findings["after_best"]["steps"] == 200
    assert findings["step_time"]["mean_s"] == 1


@pytest.mark.parametrize(("file", "tag"), [("train/events", "Loss/val"), ("validation/events", "epoch_loss")])
def test_scores_by_epoch_beside_a_loss_by_step(imported, file, tag):
    files = {"train/events": curve("batch_loss", range(0, 301, 50), 3)}
    files[file] = files.get(file, []) + [(tag, epoch, 100 * (epoch + 1) + 0.5, 2) for epoch in range(3)]
    assert imported(save(files)).column("evaluations", "step") == [100, 200, 300]


def test_only_the_later_of_two_attempts_counts(imported):
    result = imported(INPUTS / "two-attempts")
    learning = result.findings["learning"]
    assert result.wall_s == 3600
    assert (learning["validation"]["step"], learning["validation"]["loss"]) == (3600, pytest.approx(1.95))
    assert learning["best_validation_loss"] == pytest.approx(1.1)
    assert "(4,000 s, to step 4,000)" in result.notes


def test_an_earlier_attempts_validation_folder_goes_with_it(imported):
    files = {
        "train/1": curve("epoch_loss", range(5), 4),
        "validation/1": curve("epoch_loss", range(5), 4),
        "train/2": curve("epoch_loss", range(3), 2, DAY_S),
        "validation/2": curve("epoch_loss", range(2), 2, DAY_S),
    }
    result = imported(save(files))
    assert result.column("steps", "global_loss") == [2, 2, 2]
    assert result.column("evaluations", "loss") == [2, 2]


def test_a_resumed_job_replaces_what_it_did_again(imported):
    first = curve("loss", range(0, 501, 100), 4) + curve("val_loss", (100, 450), 4)
    resumed = curve("loss", (200, 300), 2, DAY_S) + curve("val_loss", (300,), 2, DAY_S)
    result = imported(save({"b": first, "a": resumed}))
    assert result.column("steps", "global_loss") == [4, 4, 2, 2]
    assert result.column("evaluations", "step") == [100, 300]
    assert result.findings["step_time"]["mean_s"] == 1


def test_the_pause_before_a_resume_is_no_wall_time(imported):
    files = {"1": curve("epoch_loss", range(5), 4), "2": curve("epoch_loss", range(5, 10), 2, DAY_S)}
    assert imported(save(files)).wall_s == 8


def test_ranks_that_log_side_by_side_are_one_job(imported):
    files = {f"rank-{rank}/events": curve("loss", (0, 100, 200), 4 + rank, rank) for rank in range(2)}
    result = imported(save(files))
    assert len(result.launch.imported) == 2
    assert result.wall_s == 200


def test_jobs_that_ran_side_by_side_are_not_mixed(imported):
    files = {
        f"{name}/events": curve("loss", (0, 100, 200), 4) + curve("val_loss", (100, 200), loss)
        for name, loss in (("fast", 1), ("slow", 3))
    }
    assert "They are two jobs" in imported.error(save(files))


def test_a_crash_that_the_job_was_resumed_from_is_not_its_end(imported):
    crashed = OPENSEQ2SEQ + "tensorflow.python.framework.errors_impl.UnknownError: lost\n"
    result = imported(printed(30, 5, 1) + printed(40, 4, 1), crashed)
    assert result.launch.status == "complete"
    assert result.column("steps", "step") == [0, 10, 20, 30, 40]


def test_an_excerpt_takes_nothing_from_the_whole_log(imported):
    result = imported(OPENSEQ2SEQ + printed(30, 5, 1), printed(10, 7, 2) + printed(20, 6, 3))
    assert result.column("steps", "step") == [0, 10, 20, 30]


def test_a_loss_of_nan_is_kept_as_not_finite(imported):
    result = imported(events(*curve("loss", (0, 10), math.nan), *curve("val_loss", (10,), math.nan)))
    assert result.column("steps", "global_loss") == [math.inf, math.inf]
    assert result.column("evaluations", "loss") == [math.inf]
