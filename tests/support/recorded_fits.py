"""A two-rank Horovod program that records one run for each way of using Keras, in folders under its argument.

Rank 0 prints `RESULT name json` for what a run directory cannot show.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import horovod.tensorflow as hvd_tensorflow
import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf
from tensorflow import keras

import hvbench
from hvbench.api import fit_launch

FOLDER = Path(sys.argv[1])
BATCH_SIZE = 4
SLEEP_S = 0.05


class AfterBatch(keras.callbacks.Callback):
    """Calls `action(model)` on rank 1 after one batch."""

    def __init__(self, batch, action):
        super().__init__()
        self._batch = batch
        self._action = action

    def on_train_batch_end(self, batch, logs=None):
        if hvd.rank() == 1 and batch == self._batch:
            self._action(self.model)


def new_model(width=8, sleep_s=0.0, seed=0, **options):
    """It has `width` * (`width` + 1) parameters."""

    def delayed(inputs):
        with tf.control_dependencies([tf.numpy_function(lambda: time.sleep(sleep_s) or True, [], tf.bool)]):
            return tf.identity(inputs)

    keras.utils.set_random_seed(seed)
    delay = keras.layers.Lambda(delayed, output_shape=(width,))
    model = keras.Sequential([keras.Input([width]), delay, keras.layers.Dense(width)])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(0.01), **options), "mse")
    return model


def examples(batches, width=8):
    inputs = np.random.RandomState(hvd.rank()).normal(size=(batches * BATCH_SIZE, width)).astype(np.float32)
    return inputs, inputs


def fit(model, batches, *callbacks, **options):
    data = examples(batches, model.input_shape[1])
    model.fit(*data, batch_size=BATCH_SIZE, shuffle=False, callbacks=list(callbacks), verbose=0, **options)


def recorder(name):
    return hvbench.KerasCallback(FOLDER / name, batch_size=BATCH_SIZE)


def tell(name, value):
    values = hvd_tensorflow.allgather_object(value, name=name)
    if hvd.rank() == 0:
        print("RESULT", name, json.dumps(values), flush=True)


def weights_of(model):
    return model.get_weights()[0].tolist()


def three_fits_with_two_passes_a_step():
    """Epochs of five batches end inside a step. Only rank 0 validates, and the first fit is not recorded."""
    validation = examples(2) if hvd.rank() == 0 else None
    for name, callbacks in (("plain", []), ("recorded", [recorder("passes")])):
        model = new_model(seed=hvd.rank(), backward_passes_per_step=2, compression=hvd.Compression.fp16)
        fit(model, 2)
        broadcast = hvd.callbacks.BroadcastGlobalVariablesCallback(0)
        fit(model, 5, broadcast, *callbacks, epochs=2, validation_data=validation)
        fit(model, 4, *callbacks)
        tell(name, weights_of(model))


def slow_rank():
    fit(new_model(sleep_s=SLEEP_S * hvd.rank(), backward_passes_per_step=2), 40, recorder("straggler"))


def large_gradients():
    fit(new_model(width=1024), 30, recorder("link"))


def one_rank_is_late():
    if hvd.rank() == 1:
        time.sleep(fit_launch._USUAL_ARRIVAL_S + 1)
    fit(new_model(), 3, recorder("late"))


def one_rank_raises_and_goes_on():
    with contextlib.suppress(ZeroDivisionError):
        fit(new_model(), 3, recorder("raises"), AfterBatch(2, lambda model: 1 / 0))
    tell("after_raising", True)


def one_rank_stops_early():
    model = new_model()
    fit(model, 5, recorder("stops"), AfterBatch(2, lambda model: setattr(model, "stop_training", True)))
    hvd_tensorflow.join()
    tell("steps_taken", int(model.optimizer.iterations.numpy()))


def tape_loop():
    model = new_model()
    optimizer = keras.optimizers.SGD(0.01)

    @tf.function
    def train_step(inputs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs) - inputs))
        gradients = run.allreduce(tape.gradient(loss, model.trainable_variables))
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    with hvbench.record(FOLDER / "tape") as run:
        for inputs in run.steps(np.split(examples(3)[0], 3)):
            train_step(inputs)
    tell("tape", weights_of(model))


def refused(name, model, *callbacks):
    message = None
    try:
        fit(model, 1, *callbacks)
    except hvbench.UserError as error:
        message = str(error)
    tell(name, message)


def plain_optimizer():
    model = new_model()
    model.compile("sgd", "mse")
    refused("plain_optimizer", model, recorder("plain_optimizer"))


def on_rank_0_only():
    """Last, because rank 0's call for the other rank stays unanswered."""
    fit_launch._ANSWER_S = 0.5
    callbacks = [recorder("rank_0_only")] if hvd.rank() == 0 else []
    refused("rank_0_only", new_model(), *callbacks)


hvd.init()
tf.config.threading.set_intra_op_parallelism_threads(1)
three_fits_with_two_passes_a_step()
refused("used_folder", new_model(), recorder("passes"))
slow_rank()
large_gradients()
one_rank_is_late()
one_rank_raises_and_goes_on()
one_rank_stops_early()
tape_loop()
plain_optimizer()
on_rank_0_only()
