"""Which checkpoint is the newest, and which ones an average takes."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from hvbench.checkpoints.bundle import data_file, write_bundle
from tests.support.made_up_run import write_launch

STEPS = (800, 900, 1000, 1100, 1200)


def keras_file(path, weights, step=None, counter="iterations:0"):
    with h5py.File(path, "w") as file:
        file["model_weights/dense/kernel:0"] = np.asarray(weights, "f4") + np.zeros((1, 1), "f4")
        if step is not None:
            file[f"optimizer_weights/{counter}"] = np.float32(step)
    os.utime(path, (0, 0))
    return path


def bundle(prefix, step):
    prefix.parent.mkdir(parents=True, exist_ok=True)
    write_bundle(prefix, {"weights/w": np.full((2, 3), step, "f4"), "training/step": np.array(step)})


@pytest.fixture
def run(tmp_path):
    path = write_launch(tmp_path / "run", steps=2)
    for step in STEPS:
        bundle(path / f"checkpoints/step-{step}", step)
    for loss, step in (("0.3000", 1100), ("0.2000", 1150)):
        bundle(path / f"checkpoints/best/val_loss={loss}-step-{step}", step)
    (path / "checkpoints/checkpoint").write_text('model_checkpoint_path: "step-900"\n')
    return path


@pytest.fixture
def averaged(cli, tmp_path):
    def sources(*arguments):
        result = cli.json("checkpoint", "average", *arguments, "-o", tmp_path / "mean.npz", "--force")
        return [Path(source).name for source in result["sources"]]

    return sources


@pytest.mark.parametrize(
    "pattern", [".", "checkpoints", "checkpoints/*", "checkpoints/step-*.index", "checkpoints/**/*.index"]
)
def test_last_means_by_step_and_leaves_the_best_out(run, averaged, tmp_path, pattern):
    paths = [run] if pattern == "." else sorted(run.glob(pattern))
    assert averaged(*paths, "--last", 2) == ["step-1100", "step-1200"]
    assert (np.load(tmp_path / "mean.npz")["weights/w"] == 1150).all()


def test_best_checkpoints_are_averaged_only_when_asked_for(run, averaged):
    folder = run / "checkpoints"
    assert averaged(run) == [f"step-{step}" for step in STEPS]
    assert averaged(*folder.iterdir()) == [f"step-{step}" for step in STEPS]
    assert averaged(folder / "best") == ["val_loss=0.3000-step-1100", "val_loss=0.2000-step-1150"]
    assert len(averaged(folder / "step-1200", folder / "best/val_loss=0.2000-step-1150")) == 2


def test_a_step_counts_once(run, averaged):
    folder = run / "checkpoints"
    paths = [folder / "step-1100", folder / "best/val_loss=0.3000-step-1100", folder / "step-900"]
    assert len(averaged(*paths)) == 2


def test_an_earlier_average_is_neither_averaged_nor_the_newest(run, averaged, cli):
    folder = run / "checkpoints"
    cli.text("checkpoint", "average", run, "-o", folder / "mean")
    assert averaged(folder, "--last", 2) == ["step-1100", "step-1200"]
    assert cli.json("checkpoint", "size", folder)["path"] == str(folder / "step-1200")


def test_the_average_of_another_programs_checkpoints_does_not_join_them(cli, averaged, tmp_path):
    folder = tmp_path / "estimator"
    folder.mkdir()
    for step in (900, 1000):
        write_bundle(folder / f"model.ckpt-{step}", {"w": np.full(3, step, "f4"), "global_step": np.array(step)})
    for _ in range(2):
        cli.text("checkpoint", "average", folder, "-o", folder / "avg-2")
    assert averaged(folder, "--last", 2) == ["model.ckpt-900", "model.ckpt-1000"]


def test_a_folder_of_exports_is_averaged(run, cli, averaged, tmp_path):
    for step in (900, 1000):
        cli.text("checkpoint", "export", run / f"checkpoints/step-{step}", "-o", tmp_path / f"exports/w{step}")
    assert averaged(tmp_path / "exports") == ["w900", "w1000"]


@pytest.mark.parametrize(
    ("names", "last_two"),
    [
        (["m_1.5k.h5", "m_1k.h5", "m_900.h5"], ["m_1k.h5", "m_1.5k.h5"]),
        (["m_8.h5", "m_9.h5", "m_10.h5", "m_8 (1).h5", "m_8 copy.h5"], ["m_9.h5", "m_10.h5"]),
        (["m_9.h5", "m_10.h5", "bestModel_7.h5"], ["m_9.h5", "m_10.h5"]),
        (["best_8.h5", "best_9.h5", "best_10.h5", "final.h5"], ["best_9.h5", "best_10.h5"]),
    ],
)
def test_the_last_two_among_files_that_were_written_in_this_order(averaged, tmp_path, names, last_two):
    for number, name in enumerate(names):
        os.utime(keras_file(tmp_path / name, number), (number, number))
    assert averaged(tmp_path, "--last", 2) == last_two


def test_an_hdf5_file_of_predictions_is_not_the_newest_checkpoint(cli, tmp_path):
    model = keras_file(tmp_path / "model.h5", 1)
    with h5py.File(tmp_path / "predictions.h5", "w") as file:
        file["y"] = np.zeros((5, 3), "f4")
    assert cli.json("checkpoint", "inspect", tmp_path)["path"] == str(model)


def test_a_damaged_newest_checkpoint_is_not_passed_over(run, cli):
    data_file(run / "checkpoints/step-1200").unlink()
    assert "step-1200.data-00000-of-00001 is missing" in cli.error("checkpoint", "verify", run / "checkpoints")


@pytest.mark.parametrize("has_optimizer", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        "net.{epoch}-{score:.2f}.hdf5",
        "net.{epoch}.{score:.2f}.h5",
        "net.{score:.2f}.{epoch}.h5",
        "net2.{epoch}-{score:.2f}.h5",
        "{score:.3f}-{epoch}.weights.h5",
        "loss{score:.2f}_epoch{epoch}.h5",
        "acc_{percent}_{epoch}.h5",
        "resnet50.{epoch}.h5",
    ],
)
def test_names_with_an_epoch_and_a_score(cli, averaged, tmp_path, name, has_optimizer):
    for epoch, percent in ((98, 75), (99, 79), (100, 71), (110, 72)):
        path = tmp_path / name.format(epoch=epoch, score=percent / 100, percent=percent)
        keras_file(path, epoch, 50 * epoch if has_optimizer else None)
    found = cli.json("checkpoint", "inspect", tmp_path)
    assert found["path"] == str(path)
    assert found["step"] == (5500 if has_optimizer else None)
    averaged(tmp_path, "--last", 2)
    assert np.load(tmp_path / "mean.npz")["model_weights/dense/kernel:0"] == 105


def test_the_stored_step_outranks_the_name_and_the_name_the_time(cli, tmp_path):
    keras_file(tmp_path / "model-1.h5", 1, step=900)
    os.utime(keras_file(tmp_path / "model-2.h5", 2, step=100), (99, 99))
    assert cli.json("checkpoint", "inspect", tmp_path)["step"] == 900
    os.utime(keras_file(tmp_path / "model-1.h5", 1), (99, 99))
    keras_file(tmp_path / "model-2.h5", 2)
    assert cli.json("checkpoint", "size", tmp_path)["path"].endswith("model-2.h5")


def test_the_step_of_a_programs_second_optimizer(cli, tmp_path):
    path = keras_file(tmp_path / "model.hdf5", 1, step=4200, counter="iterations_1:0")
    assert cli.json("checkpoint", "inspect", path)["step"] == 4200


def test_only_the_weights_tell_that_other_peoples_checkpoints_are_unrelated(cli, averaged, tmp_path):
    first, other, drift = np.random.RandomState(0).normal(size=(3, 40, 30))
    shared_by_all_runs = 3 * np.arange(40)[:, None]
    early = keras_file(tmp_path / "model-1.h5", shared_by_all_runs + first, step=100)
    late = keras_file(tmp_path / "model-2.h5", shared_by_all_runs + first + 2 * drift, step=200)
    stranger = keras_file(tmp_path / "model-3.h5", shared_by_all_runs + other, step=300)
    assert averaged(early, late) == ["model-1.h5", "model-2.h5"]
    assert "not from the same run" in cli.error("checkpoint", "average", late, stranger, "-o", tmp_path / "no.npz")
    assert not (tmp_path / "no.npz").exists()


def test_two_sets_of_weights_at_one_step_are_two_runs(cli, tmp_path):
    paths = [keras_file(tmp_path / f"{name}.h5", value, step=100) for name, value in (("adam", 1), ("sgd", 2))]
    assert "both are at step 100" in cli.error("checkpoint", "average", *paths, "-o", tmp_path / "mean.npz")


@pytest.mark.parametrize(("output", "file"), [("out", "out.index"), ("out.npz", "out.npz")])
def test_an_export_replaces_only_the_same_export_unless_forced(run, cli, tmp_path, output, file):
    (tmp_path / file).write_text("the user's")
    export = ["checkpoint", "export", run, "-o", tmp_path / output]
    assert "give --force" in cli.error(*export)
    assert (tmp_path / file).read_text() == "the user's"
    cli.text(*export, "--force")
    cli.text(*export)
    assert "give --force" in cli.error("checkpoint", "export", run / "checkpoints/step-800", "-o", tmp_path / output)


def test_not_even_force_replaces_a_source_or_poses_as_a_runs_checkpoint(run, cli, tmp_path):
    copy = shutil.copytree(run / "checkpoints", tmp_path / "copy")
    assert "is an input" in cli.error("checkpoint", "average", copy, "-o", copy / "step-800", "--force")
    assert "saves its own" in cli.error("checkpoint", "export", run, "-o", run / "checkpoints/step-5000", "--force")


def test_a_diverged_checkpoint_is_not_averaged(cli, tmp_path):
    paths = [keras_file(tmp_path / f"model-{epoch}.h5", value) for epoch, value in ((1, 1), (2, np.nan))]
    assert "model-2.h5 has weights that are NaN" in cli.error("checkpoint", "average", *paths, "-o", tmp_path / "m.npz")
