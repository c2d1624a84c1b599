"""Where the Python API books the time of real loops. A sleep takes at least its time, however busy the machine is."""

import math
import time

import numpy as np
import pytest

import hvbench
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import report_of

SLEEP_S = 0.03


def test_a_sleep_after_log_is_the_users_code_and_not_the_update(tmp_path):
    import tensorflow as tf

    with hvbench.record(tmp_path) as run:
        for _ in run.steps(range(12)):
            run.allreduce([tf.ones([2])])
            run.log(loss=1.0)
            time.sleep(SLEEP_S)
    steps = read_run(tmp_path)[tables.STEPS]
    assert steps["user_code_s"][1:].min() >= SLEEP_S
    assert steps["update_s"].min() < SLEEP_S
    assert steps[list(tables.PHASES)].sum(axis=1).to_numpy() == pytest.approx(steps["step_s"], abs=1e-5)
    assert report_of(read_run(tmp_path))["bottleneck"]["cause"] == "user_code"


def test_what_lies_between_log_and_the_exchange_is_compute(tmp_path):
    import tensorflow as tf

    with hvbench.record(tmp_path) as run:
        for _ in run.steps(range(3)):
            run.log(loss=1.0)
            time.sleep(SLEEP_S)
            run.allreduce([tf.ones([2])])
    steps = read_run(tmp_path)[tables.STEPS]
    assert steps["compute_s"].min() >= SLEEP_S
    assert steps["user_code_s"].max() == 0


@pytest.mark.filterwarnings("ignore:`shuffle=True`")
def test_keras_times_slow_input_and_other_callbacks_and_notices_nan(tmp_path):
    import keras
    import tensorflow as tf

    def batches():
        for step in range(12):
            time.sleep(3 * SLEEP_S)
            yield np.full((4, 2), math.nan if step >= 8 else 1.0), np.ones((4, 1))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=(tf.TensorSpec([4, 2]), tf.TensorSpec([4, 1])))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    slow_callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(SLEEP_S))
    model.fit(dataset.with_options(options), callbacks=[slow_callback, hvbench.KerasCallback(tmp_path)], verbose=0)

    run = read_run(tmp_path)
    assert run[tables.STEPS]["input_s"].min() >= 3 * SLEEP_S
    assert run[tables.STEPS]["user_code_s"][1:].min() >= SLEEP_S
    bottleneck = report_of(run)["bottleneck"]
    assert bottleneck["others"][0]["cause"] == "input"
    assert bottleneck["summary"].startswith("The run diverged. From step 8 on")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_tf_keras_times_slow_input_unless_xla_compiles_the_step(tmp_path, jit_compile):
    import tensorflow as tf
    import tf_keras

    def batches():
        for _ in range(4):
            time.sleep(SLEEP_S)
            yield np.ones((4, 2)), np.ones((4, 1))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=(tf.TensorSpec([4, 2]), tf.TensorSpec([4, 1])))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    model = tf_keras.Sequential([tf_keras.Input([2]), tf_keras.layers.Dense(1)])
    schedule = tf_keras.optimizers.schedules.ExponentialDecay(0.01, decay_steps=1, decay_rate=0.5)
    model.compile(tf_keras.optimizers.legacy.SGD(schedule), "mse", jit_compile=jit_compile)
    model.fit(dataset.with_options(options), callbacks=[hvbench.KerasCallback(tmp_path)], epochs=2, verbose=0)

    steps = read_run(tmp_path)[tables.STEPS]
    assert steps["learning_rate"].tolist() == pytest.approx([0.01 / 2**step for step in range(1, 9)])
    if jit_compile:
        assert steps["input_s"].isna().all()
    else:
        assert steps["input_s"].min() >= SLEEP_S
