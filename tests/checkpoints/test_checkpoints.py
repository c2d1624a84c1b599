import itertools
import os
import shutil
import tracemalloc
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from hvbench.checkpoints.bundle import data_file, index_file, write_bundle
from hvbench.checkpoints.bundle_index import parse_index
from hvbench.checkpoints.locate import open_checkpoint


def own(prefix, value, step=7):
    values = {"weights/w": np.full((2, 3), value, "f4"), "optimizer/m/w": np.full((2, 3), -value, "f4")}
    write_bundle(prefix, values | {"training/step": np.array(step)})
    return prefix


def trained_keras_model(*extra_layers):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), *extra_layers])
    model.compile("adam", "mse")
    model.fit(np.ones((4, 4)), np.ones((4, 3)), batch_size=2, verbose=0)
    return model


@pytest.fixture
def sharded(tmp_path):
    variables = {name: tf.Variable(tf.fill([100, 10], float(n))) for n, name in enumerate("abc")}
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=5000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(**variables).write(str(tmp_path / "model"), options)
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("sample", "kind", "parameters", "slot_bytes", "step"),
    [
        ("tf1", "TensorFlow 1", 160_258, 4 * 160_258, None),
        ("tf2", "TensorFlow 2", 1539, 4 * 3078, 0),
        ("saved-model", "SavedModel", 3, 0, None),
        ("keras", "Keras", 131, 0, None),
    ],
)
def test_other_peoples_checkpoints(shared, cli, tmp_path, sample, kind, parameters, slot_bytes, step):
    folder = shared / "samples/checkpoints" / sample
    found = cli.json("checkpoint", "inspect", folder)
    assert (found["format"], found["parameters"], found["bytes_by_role"]["optimizer_slot"]) == (
        kind,
        parameters,
        slot_bytes,
    )
    if step is not None:
        step = tf.train.load_variable(str(folder / "ckpt-6"), "opt/iter/.ATTRIBUTES/VARIABLE_VALUE")
    assert found["step"] == step
    assert sum(found["bytes_by_role"].values()) == found["total_bytes"]
    for file in (file["path"] for file in found["files"]):
        assert cli.json("checkpoint", "size", file)["total_bytes"] == found["total_bytes"]
    assert cli.json("checkpoint", "verify", folder)["ok"]
    cli.text("checkpoint", "export", folder, "-o", tmp_path / "weights")
    assert cli.json("checkpoint", "diff", folder, tmp_path / "weights")["identical"]


def test_a_tf1_checkpoint_is_three_files_and_a_missing_one_is_named(shared, cli):
    found = cli.json("checkpoint", "size", shared / "samples/checkpoints/tf1")
    assert (found["total_bytes"], len(found["files"])) == (1_407_147, 3)
    for command in ("size", "inspect", "verify"):
        message = cli.error("checkpoint", command, shared / "samples/checkpoints/data-file-missing")
        assert "model.ckpt.data-00000-of-00001 is missing" in message


def test_why_61_million_parameters_take_852_mb(cli, tmp_path):
    """OpenSeq2Seq's names and types for transformer-base under mixed precision."""
    master = "Loss_Optimization/FP32-master-copy/ForwardPass/kernel"
    matrices, norms = tf.zeros(60_848_128), tf.zeros(32_768)
    values = {"ForwardPass/kernel": tf.cast(matrices, tf.float16), "global_step": np.array(48_013)}
    values |= {master + slot: matrices for slot in ("", "/Adam", "/Adam_1")}
    values |= {f"ForwardPass/layer_norm_scale{slot}": norms for slot in ("", "/Adam", "/Adam_1")}
    values |= {f"Loss_Optimization/{name}": np.float32(1) for name in ("beta1_power", "beta2_power", "Variable")}
    values |= {f"Loss_Optimization/Variable_{number}": np.array(0) for number in (1, 2)}
    write_bundle(tmp_path / "model.ckpt-0", values)
    try:
        tracemalloc.start()
        found = cli.json("checkpoint", "inspect", tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        data_file(tmp_path / "model.ckpt-0").unlink()
    assert (found["files"][0]["bytes"], found["parameters"], found["step"]) == (852_267_044, 60_880_896, 48_013)
    assert found["explanation"] == (
        "60,880,896 parameters take 852 MB, 14 bytes each: "
        "2 for float16 weights, 4 for float32 master copies, 8 for float32 optimizer slots."
    )
    assert peak_bytes < 20_000_000


def test_a_sharded_checkpoint_and_its_faulty_shard(sharded, cli):
    shards = sorted(sharded.parent.glob("model.data-*"))
    found = cli.json("checkpoint", "inspect", shards[1])
    assert len(shards) > 2
    assert (found["parameters"], found["bytes_by_role"]["weights"]) == (3000, 12_000)
    assert cli.json("checkpoint", "verify", sharded)["ok"]
    content = shards[1].read_bytes()
    for damaged, fault in ((content[:-1], "is cut short"), (b"\x01" + content[1:], "is damaged"), (None, "is missing")):
        shards[1].write_bytes(damaged) if damaged else shards[1].unlink()
        message = cli.error("checkpoint", "verify", sharded)
        assert shards[1].name in message
        assert fault in message


def test_a_missing_index_and_nan_weights_are_named(cli, tmp_path):
    prefix = own(tmp_path / "step-7", np.nan)
    assert "weights/w has 6 values that are NaN" in cli.error("checkpoint", "verify", prefix)
    assert cli.json("checkpoint", "diff", prefix, own(tmp_path / "other", 1))["max_abs_difference"] is None
    index_file(prefix).unlink()
    assert "step-7.index is missing" in cli.error("checkpoint", "size", prefix)


@pytest.fixture(scope="module")
def index_bytes(tmp_path_factory):
    return index_file(own(tmp_path_factory.mktemp("index") / "step-7", 1)).read_bytes()


@given(st.data())
def test_a_damaged_index_is_refused_or_reads_the_same(index_bytes, data):
    at = data.draw(st.integers(0, len(index_bytes) - 1))
    damaged = index_bytes[:at] + data.draw(st.binary(max_size=3)) + index_bytes[at + data.draw(st.integers(0, 3)) :]
    try:
        parsed = parse_index(damaged)
    except ValueError:
        return
    assert parsed == parse_index(index_bytes)


def test_keras_3_in_each_of_its_formats(cli, tmp_path):
    model = trained_keras_model()
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(str(tmp_path / "object"))
    for name in ("a.keras", "a.weights.h5", "object"):
        found = cli.json("checkpoint", "inspect", tmp_path / name)
        assert (found["parameters"], found["bytes_by_role"]["optimizer_slot"], found["step"]) == (15, 120, 2), name
    model.export(tmp_path / "served", verbose=False)
    assert cli.json("checkpoint", "inspect", tmp_path / "served")["parameters"] == 15


def test_code_in_a_keras_file_is_not_run_and_damage_is_found(cli, tmp_path):
    trace, path = tmp_path / "ran", tmp_path / "model.keras"
    trace_name = str(trace)
    model = trained_keras_model(keras.layers.Lambda(lambda x, name=trace_name: (open(name, "w").close(), x)[1]))  # noqa
    model.save(path)
    trace.unlink()
    assert cli.json("checkpoint", "inspect", path)["parameters"] == 15
    assert cli.json("checkpoint", "verify", path)["ok"]
    assert not trace.exists()
    kernel = model.weights[0].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(kernel, bytes(len(kernel))))
    assert "checksum of model.weights.h5" in cli.error("checkpoint", "verify", path)
    path.write_bytes(path.read_bytes()[:-30])
    assert "model.keras is damaged" in cli.error("checkpoint", "size", path)


def test_a_keras_file_cannot_point_at_other_files(cli, tmp_path):
    (tmp_path / "private").write_bytes(bytes(8))
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        file.create_dataset("vars/0", (2,), "f4", external=[(str(tmp_path / "private"), 0, 8)])
    with zipfile.ZipFile(tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "model.weights.h5", "model.weights.h5")
    assert "in another file" in cli.error("checkpoint", "export", tmp_path / "model.keras", "-o", tmp_path / "out")


def test_average_export_and_diff(cli, tmp_path):
    folder = tmp_path / "run [1]*"
    folder.mkdir()
    for step, value in ((8, 100), (9, 1), (10, 4)):
        own(folder / f"step-{step}", value, step)
    cli.text("checkpoint", "average", folder, "--last", 2, "-o", tmp_path / "mean")
    assert tf.train.load_variable(str(tmp_path / "mean"), "weights/w").tolist() == [[2.5] * 3] * 2
    assert cli.json("checkpoint", "inspect", tmp_path / "mean")["bytes_by_role"]["optimizer_slot"] == 0
    assert cli.json("checkpoint", "diff", tmp_path / "mean", folder)["max_abs_difference"] == 1.5
    cli.text("checkpoint", "export", folder, "-o", tmp_path / "weights.npz")
    assert {name: array.sum() for name, array in np.load(tmp_path / "weights.npz").items()} == {"weights/w": 24}
    assert "give --force" in cli.error("checkpoint", "export", folder, "-o", tmp_path / "mean")


def test_different_models_are_not_averaged_or_compared(cli, tmp_path, sharded):
    prefix = own(tmp_path / "own", 1)
    assert "different models" in cli.error("checkpoint", "average", prefix, sharded, "-o", tmp_path / "mean")
    assert "different models" in cli.error("checkpoint", "diff", prefix, sharded)


def test_an_export_restores_through_tensorflow(cli, tmp_path, sharded):
    cli.text("checkpoint", "export", sharded, "-o", tmp_path / "out/weights")
    restored = tf.Variable(tf.zeros([100, 10]))
    tf.train.Checkpoint(c=restored).read(str(tmp_path / "out/weights")).expect_partial()
    assert (restored.numpy() == 2).all()


def test_a_copied_folder_is_read_by_its_state_file_not_by_file_times(cli, tmp_path):
    for name in ("final", "early"):
        own(tmp_path / name, 1)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/final"\r\n')
    copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    assert cli.json("checkpoint", "size", copy)["path"] == str(copy / "final")


def test_values_read_as_tensorflow_wrote_them(tmp_path):
    dice = np.random.RandomState(0)
    values = {
        dtype.name: tf.cast(dice.randint(0, 99, (2, 3)), dtype).numpy()
        for dtype in (tf.float16, tf.bfloat16, tf.float64, tf.complex64, tf.int8, tf.uint64, tf.bool)
    }
    values |= {"text": np.array([b"", b"a\0", b"b" * 300], object), "empty": np.zeros((0, 2)), "scalar": np.array(1.5)}
    write_bundle(tmp_path / "plain", values)
    # A partitioned variable, with offsets that take one, two and three bytes in its slices' keys.
    values["parts"], edges = dice.normal(size=(9000, 2)), [0, 5, 70, 8500, 9000]
    spans = list(itertools.pairwise(edges))
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "sliced"),
        tensor_names=["parts"] * 4,
        shape_and_slices=[f"9000 2 {start},{stop - start}:-" for start, stop in spans],
        tensors=[tf.constant(values["parts"][start:stop]) for start, stop in spans],
    )
    for name, expected in values.items():
        found = open_checkpoint(tmp_path / ("sliced" if name == "parts" else "plain")).read(name)
        assert found.dtype == expected.dtype, name
        assert np.array_equal(found, expected), name


def test_sharded_keras_weights_are_one_checkpoint(cli, tmp_path):
    model = trained_keras_model(keras.layers.Dense(3))
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=6e-8)
    shards = sorted(tmp_path.glob("*.h5"))
    assert len(shards) > 2
    for path in (tmp_path, shards[0], tmp_path / "m.weights.json"):
        assert cli.json("checkpoint", "inspect", path)["parameters"] == model.count_params()
    shards[0].unlink()
    assert f"{shards[0]} is missing" in cli.error("checkpoint", "verify", tmp_path)


def test_the_step_of_a_loss_scaled_keras_model(cli, tmp_path):
    model = trained_keras_model()
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()), "mse")
    model.fit(np.ones((3, 4)), np.ones((3, 3)), batch_size=1, verbose=0)
    model.save(tmp_path / "scaled.keras")
    assert cli.json("checkpoint", "inspect", tmp_path)["step"] == 3


def test_a_score_at_the_end_of_a_name_is_not_a_step(cli, tmp_path):
    for age, name in enumerate(("epoch1_loss_52", "epoch2_loss_33")):
        os.utime(index_file(own(tmp_path / name, 1)), (age, age))
    assert cli.json("checkpoint", "size", tmp_path)["path"].endswith("epoch2_loss_33")
