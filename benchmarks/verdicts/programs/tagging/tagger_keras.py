"""A tagger of topics in Keras, on one thread."""

import keras
import tensorflow as tf
from articles import MEAN_LENGTH, TOKENS, TOPICS

CHANNELS = 160


def build_tagger():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(7)
    tokens = keras.Input([MEAN_LENGTH], dtype="int32")
    state = keras.layers.Embedding(TOKENS, CHANNELS)(tokens)
    for _ in range(4):
        state = state + keras.layers.Conv1D(CHANNELS, 3, padding="same", activation="relu")(state)
    logits = keras.layers.Dense(TOPICS)(keras.layers.GlobalAveragePooling1D()(state))
    return keras.Model(tokens, logits)
