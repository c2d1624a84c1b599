import numpy as np
import pytest
import tensorflow as tf

from hvbench.checkpoints import locate
from hvbench.checkpoints.bundle import data_file
from hvbench.config.load import load_config
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.training.saving.saver import Saver
from hvbench.training.state import TrainingState
from tests.support.kernels import KERNELS
from tests.support.made_up_run import write_launch
from tests.support.stepper import Stepper
from tests.support.toy_data import MICRO_TRANSFORMER

pytestmark = pytest.mark.usefixtures("horovod_alone")


def configured(settings=None):
    return load_config(
        "transformer-tiny", MICRO_TRANSFORMER | {"batch.size": 4, "optimizer.name": "sgd"} | (settings or {})
    )


def stepper_for(precision="float32", rank=0, settings=None):
    return Stepper(configured(settings), "stock" if precision == "float16" else "compiled", precision, rank)


def test_clipping_shrinks_only_a_large_gradient():
    stepper = stepper_for(settings={"optimizer.clip_norm": 0.5})
    norm, moved = stepper.step()
    assert norm > 0.5
    assert np.linalg.norm(moved) == pytest.approx(0.5, rel=1e-3)
    norm, moved = stepper.step(factor=0.01)
    assert norm < 0.5
    assert np.linalg.norm(moved) == pytest.approx(norm, rel=1e-3)


def test_the_loss_scale_backs_off_grows_again_and_never_shows_in_the_update():
    half = stepper_for("float16", settings={"loss_scale.initial": 1024, "loss_scale.growth_steps": 2})
    norm, moved = half.step(factor=np.inf)
    assert not np.isfinite(norm)
    assert not moved.any()
    assert half.functions.loss_scale == 512
    moved, exact = half.step()[1], stepper_for().step()[1]
    assert np.linalg.norm(moved - exact) < 0.05 * np.linalg.norm(exact)
    scales = [(half.step(factor=0.0), half.functions.loss_scale)[1] for _ in range(3)]
    assert scales == [1024, 1024, 1024]


def test_dropout_differs_by_rank_and_by_step():
    first, second = stepper_for(rank=0), stepper_for(rank=1)
    losses = [stepper.compute()[0] for stepper in (first, second)]
    first.state.counters.step += 1
    assert len({*losses, first.compute()[0]}) == 3
    assert second.compute()[0] == losses[1]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_snapshot_keeps_its_values_while_training_goes_on(optimizer):
    stepper = stepper_for(settings={"optimizer.name": optimizer})
    stepper.step()
    expected = {name: np.array(variable.numpy()) for name, variable in stepper.state.variables().items()}
    snapshot = stepper.state.snapshot()
    assert stepper.step()[1].any()
    assert all((snapshot.values[name].numpy() == values).all() for name, values in expected.items())


def test_buckets_are_filled_from_the_last_layer_to_the_embedding():
    layout = stepper_for(settings={"model.layers": 2}).functions.exchange.layout
    bucket_of = {name: number for number, names in enumerate(layout) for name in names}
    layers = ["decoder/layer_1", "decoder/layer_0", "encoder/layer_1", "encoder/layer_0"]
    order = [bucket_of[f"{layer}/feed_forward/output/kernel"] for layer in layers] + [bucket_of["embedding"]]
    assert order == sorted(set(order))
    assert order[-1] == len(layout) - 1


@pytest.fixture
def saving(tmp_path):
    config = configured({"checkpoint.keep": 2, "checkpoint.keep_best": 2})
    state, run = TrainingState(config, "float32", KERNELS["compiled"]()), RunDirectory(tmp_path)
    saver = Saver(run, config.checkpoint, state, "a run")
    for step, loss in ((9, 3.0), (10, 1.60781), (11, 1.7), (48013, 1.2)):
        state.counters.step = step
        state.workload.weights["encoder/norm/bias"].assign(tf.fill([32], float(step)))
        saver.save(state.snapshot())
        # A new Saver, as after a resume.
        if (resumed := Saver(run, config.checkpoint, state, "a run")).is_best(loss):
            resumed.save_best(loss, state.snapshot())
    return saver, state, run


def test_the_newest_and_the_best_are_kept_and_tensorflow_finds_them(saving):
    run = saving[2]
    assert [prefix.name for prefix in locate.periodic_checkpoints(run)] == ["step-11", "step-48013"]
    assert [p.name for p in locate.best_checkpoints(run)] == ["val_loss=1.6078-step-10", "val_loss=1.2000-step-48013"]
    assert tf.train.load_variable(tf.train.latest_checkpoint(run.checkpoints), "training/step") == 48013


def test_a_damaged_checkpoint_is_passed_over_and_kept(saving, capsys):
    saver, state, run = saving
    newest = data_file(run.checkpoints / "step-48013")
    newest.write_bytes(newest.read_bytes()[::-1])
    assert saver.restore_newest().step == 11 == state.workload.weights["encoder/norm/bias"][0]
    assert f"{newest} is damaged" in capsys.readouterr().out
    assert (run.checkpoints / "damaged" / newest.name).exists()
    for prefix in locate.run_checkpoints(run):
        data_file(prefix).unlink()
    with pytest.raises(UserError, match="No checkpoint of the run can be restored"):
        saver.restore_newest()


def test_a_run_whose_checkpoints_were_moved_does_not_start_over(saving):
    saver, _, run = saving
    run.checkpoints.rename(run.path / "elsewhere")
    assert saver.restore_newest().step == 0
    write_launch(run.path, pause_every=10)
    with pytest.raises(UserError, match="checkpoints are gone"):
        saver.restore_newest()


def test_a_users_exports_beside_the_checkpoints_are_not_the_runs(saving, cli):
    saver, _, run = saving
    for name in ("weights-48013", "mean"):
        cli.text("checkpoint", "export", run.checkpoints / "step-48013", "-o", run.checkpoints / name)
    assert locate.run_checkpoints(run)[-1].name == "step-48013"
    assert saver.restore_newest().step == 48013
    assert not (run.checkpoints / "damaged").exists()


def test_saving_deletes_only_what_it_wrote(saving):
    saver, state, run = saving
    users = [run.checkpoints / name for name in ("step-1.index", "step-1.data-00000-of-00001", ".notes.partial")]
    unfinished = run.checkpoints / ".step-12.partial.index"
    for file in (*users, unfinished):
        file.touch()
    state.counters.step = 50_000
    saver.save(state.snapshot())
    saver.restore_newest()
    assert [file for file in (*users, unfinished) if file.exists()] == users


def test_losses_that_were_scored_in_another_way_are_not_ranked_or_deleted(saving, monkeypatch):
    _, state, run = saving
    earlier = sorted(file.name for file in run.best_checkpoints.iterdir())
    saver = Saver(run, configured({}).checkpoint, state, "a run")
    assert not saver.is_best(5.0)
    monkeypatch.setattr(type(state.workload), "through_tables", "all")
    assert saver.is_best(5.0)
    state.counters.step = 50_000
    saver.save_best(5.0, state.snapshot())
    assert not saver.is_best(6.0)
    assert sorted(file.name for file in (run.checkpoints / "best-before-step-50000").iterdir()) == earlier
