"""Trains the tagger in a loop around a `tf.function`, with label smoothing that decays: python tag_keras_loop.py"""

import argparse

import keras
import tensorflow as tf
from articles import BATCH_SIZE, MEAN_LENGTH, TOPICS, padded_articles
from pace import Pace
from tagger_keras import build_tagger

DECAY_EVERY_STEPS = 15
SIGNATURE = [
    tf.TensorSpec([BATCH_SIZE, MEAN_LENGTH], tf.int32),
    tf.TensorSpec([BATCH_SIZE], tf.int32),
    tf.TensorSpec([], tf.float32),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--typed", action="store_true", help="declare the arguments, so that a number becomes a tensor")
    args = parser.parse_args()

    tagger = build_tagger()
    optimizer = keras.optimizers.Adam(3e-4)
    optimizer.build(tagger.trainable_variables)

    @tf.function(input_signature=SIGNATURE if args.typed else None)
    def learn(tokens, topics, smoothing):
        targets = tf.one_hot(topics, TOPICS) * (1 - smoothing) + smoothing / TOPICS
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, tagger(tokens, training=True)))
        gradients = tape.gradient(loss, tagger.trainable_variables)
        optimizer.apply_gradients(zip(gradients, tagger.trainable_variables, strict=True))

    pace = Pace(BATCH_SIZE)
    batches = tf.data.Dataset.from_tensor_slices(padded_articles(args.steps)).batch(BATCH_SIZE)
    for step, (tokens, topics) in enumerate(batches):
        decayed = 0.2 * 0.9 ** (step // DECAY_EVERY_STEPS)
        learn(tokens, topics, decayed)
        pace.step_ended()
    pace.print()


if __name__ == "__main__":
    main()
