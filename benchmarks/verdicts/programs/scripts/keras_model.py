"""A classifier of clips in Keras, with 2.2 MB of gradients, and its input."""

import keras
import tensorflow as tf
from clips import CLASSES, FEATURES, WIDTH

BATCH_SIGNATURE = (tf.TensorSpec([None, None, FEATURES], tf.float32), tf.TensorSpec([None], tf.int64))


def use_one_thread():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def classifier():
    keras.utils.set_random_seed(0)
    encoder = [keras.layers.Dense(WIDTH, "relu") for _ in range(3)]
    head = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(CLASSES, "softmax")]
    return keras.Sequential([keras.Input([None, FEATURES]), *encoder, *head])


def as_dataset(batches, prefetch=False):
    dataset = tf.data.Dataset.from_generator(batches, output_signature=BATCH_SIGNATURE)
    if prefetch:
        dataset = dataset.prefetch(2)
    return dataset


def read_in_parallel(clips, calls):
    def load(number):
        parts = tf.numpy_function(clips.batch, [number], [spec.dtype for spec in BATCH_SIGNATURE])
        return tuple(tf.ensure_shape(part, spec.shape) for part, spec in zip(parts, BATCH_SIGNATURE, strict=True))

    numbers = tf.data.Dataset.range(len(clips.lengths))
    return numbers.map(load, num_parallel_calls=calls).prefetch(tf.data.AUTOTUNE)


class Stopwatch(keras.callbacks.Callback):
    def __init__(self, pace):
        super().__init__()
        self.pace = pace

    def on_train_batch_end(self, batch, logs=None):
        self.pace.step_ended()
