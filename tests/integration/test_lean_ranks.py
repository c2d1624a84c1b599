"""What a rank leaves unloaded, and that all of it still works for whoever asks."""

import json
import sys

import pytest

from tests.support.launch import run
from tests.support.submissions import write_submission

UNUSED = {
    "keras",
    "tf_keras",
    "scipy",
    "h5py",
    "matplotlib",
    "sklearn",
    "pandas",
    "torch",
    "requests",
    "sacrebleu",
    "tensorflow.lite.python.lite",
    "tensorflow.python.profiler.profiler_client",
}
TRAIN_AND_THEN_USE_THE_REST = """
import contextlib, json, pathlib, sys
from hvbench.cli.main import main
with contextlib.suppress(SystemExit):
    main()
pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))

import horovod.tensorflow as hvd
import requests
import tensorflow as tf
import tensorflow.compat.v2
from horovod.tensorflow import SyncBatchNormalization
from tensorflow.keras.layers import BatchNormalization

assert issubclass(SyncBatchNormalization, BatchNormalization)
assert not hasattr(hvd, "no_such_name")
assert requests.__file__
assert "TFLiteConverter" in dir(tf.lite)
assert tf.compat.v1.lite.Interpreter is tf.lite.Interpreter
assert tf.compat.v2.add is tf.compat.v1.compat.v2.add is tf.add
assert callable(tf.profiler.experimental.client.trace)
"""
USES_HOROVODS_KERAS = """
import horovod.tensorflow as hvd
import keras
assert float(keras.optimizers.SGD(0.5).lr) == 0.5
assert keras.saving.get_registered_object("Horovod>SyncBatchNormalization") is hvd.SyncBatchNormalization
return 16"""


@pytest.mark.launch
def test_a_rank_trains_and_saves_without_what_it_does_not_use_and_can_load_that_later(toy_digits, tmp_path):
    train = ["train", "deep-mnist", "--data", toy_digits, "--steps", 2, "--run-dir", tmp_path / "run"]
    assert "Finished at step 2" in run(sys.executable, "-c", TRAIN_AND_THEN_USE_THE_REST, *train, cwd=tmp_path).stdout
    modules = set(json.loads((tmp_path / "modules.json").read_text()))
    assert {"tensorflow", "horovod.tensorflow"} <= modules
    assert modules & UNUSED == set()


def test_a_submission_finds_keras_with_horovods_additions(one_rank, tmp_path):
    submission = write_submission(tmp_path / "code", get_batch_size=USES_HOROVODS_KERAS)
    one_rank("train", "mnist-mlp", "--steps", 1, "--submission", submission, "--run-dir", tmp_path / "run")
