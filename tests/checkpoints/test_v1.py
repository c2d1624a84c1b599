"""TensorFlow 1's single-file format, as TensorFlow's own Saver writes it."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from hvbench.checkpoints.locate import open_checkpoint

DICE = np.random.RandomState(0)
VALUES = {
    "dense/kernel": DICE.normal(size=(300, 400)).astype("f4"),  # More than one block of the table.
    "dense/kernel/Adam": np.zeros((300, 400), "f4"),
    "double": DICE.normal(size=3),
    "half": DICE.normal(size=(2, 3)).astype("f2"),
    "counts": np.array([-1, 0, 2**31 - 1], "i4"),
    "global_step": np.array(1200),
    "flags": np.array([True, False]),
    "words": np.array([b"", b"a\0", b"b" * 300], object),
    "embedding": DICE.normal(size=(9000, 2)).astype("f4"),
}
PARAMETERS = 300 * 400 + 3 + 6 + 18_000


def save_v1(folder, sharded, steps=(1200,)):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        variables = {}
        for number, (name, value) in enumerate(VALUES.items()):
            with tf.device(f"/cpu:{number % 2}"):
                if name == "embedding":
                    v1.get_variable(name, value.shape, initializer=value, partitioner=v1.fixed_size_partitioner(3))
                else:
                    variables[name] = v1.Variable(value, name=name)
        saver = v1.train.Saver(write_version=1, sharded=sharded)
        with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(v1.global_variables_initializer())
            for step in steps:
                session.run(variables["global_step"].assign(step))
                saver.save(session, str(folder / "model.ckpt"), global_step=step)
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return {
        "single": save_v1(tmp_path_factory.mktemp("single"), sharded=False, steps=(1200, 900)),
        "sharded": save_v1(tmp_path_factory.mktemp("sharded"), sharded=True),
    }


@pytest.mark.parametrize("kind", ["single", "sharded"])
def test_values_read_as_tensorflow_wrote_them(saved, kind):
    checkpoint = open_checkpoint(saved[kind])
    for name, expected in VALUES.items():
        np.testing.assert_array_equal(checkpoint.read(name), expected, strict=True)


@pytest.mark.parametrize(("kind", "file_count"), [("single", 2), ("sharded", 3)])
def test_size_inspect_and_verify_from_any_of_its_files(saved, cli, kind, file_count):
    files = sorted(saved[kind].glob("model.ckpt-1200*"))
    assert len(files) == file_count
    for path in (saved[kind], saved[kind] / "checkpoint", saved[kind] / "model.ckpt-1200", *files):
        found = cli.json("checkpoint", "inspect", path)
        assert found["step"] == 1200
        assert found["parameters"] == PARAMETERS
        assert found["bytes_by_role"]["optimizer_slot"] == 4 * 300 * 400
        assert found["total_bytes"] == sum(file.stat().st_size for file in files)
        assert cli.json("checkpoint", "verify", path)["ok"]


def test_it_is_exported_averaged_and_compared(saved, cli, tmp_path):
    cli.text("checkpoint", "export", saved["sharded"], "-o", tmp_path / "weights")
    assert cli.json("checkpoint", "diff", saved["single"], tmp_path / "weights")["identical"]
    sources = cli.json("checkpoint", "average", saved["single"], "-o", tmp_path / "mean.npz")["sources"]
    assert sources == [str(saved["single"] / f"model.ckpt-{step}") for step in (900, 1200)]
    assert "cannot be the prefix" in cli.error("checkpoint", "export", sources[0], "-o", sources[0], "--force")


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda content: content[:-100], "cut short"),
        (lambda content: content[:20], "cut short"),
        (lambda content: content[:600_000] + b"\1" + content[600_001:], "checksum does not match"),
        (lambda content: bytes(8) + content[8:], "checksum does not match"),
    ],
)
def test_damage_is_named_in_a_file_that_lies_alone(saved, cli, tmp_path, damage, fault):
    (tmp_path / "model.ckpt").write_bytes(damage((saved["single"] / "model.ckpt-1200").read_bytes()))
    message = cli.error("checkpoint", "verify", tmp_path)
    assert "model.ckpt is damaged" in message
    assert fault in message


def test_a_missing_shard_is_named(saved, cli, tmp_path):
    folder = shutil.copytree(saved["sharded"], tmp_path / "copy")
    (folder / "model.ckpt-1200-00000-of-00002").unlink()
    for command in ("size", "inspect", "verify"):
        assert "model.ckpt-1200-00000-of-00002 is missing" in cli.error("checkpoint", command, folder)
