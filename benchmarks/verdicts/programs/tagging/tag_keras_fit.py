"""Goes on training the tagger with Keras's `fit`, after some thousands of steps: python tag_keras_fit.py"""

import argparse
import time

import keras
from articles import BATCH_SIZE, padded_articles
from journal import Journal
from pace import Pace
from tagger_keras import build_tagger

EARLIER_STEPS = 8000


def row(step, loss):
    return {"step": step, "loss": loss, "time_s": time.time()}


class Journalling(keras.callbacks.Callback):
    def __init__(self, write_every):
        super().__init__()
        self.journal = Journal(write_every, [row(step, 5 / step**0.1) for step in range(1, EARLIER_STEPS + 1)])

    def on_train_batch_end(self, batch, logs=None):
        step = EARLIER_STEPS + batch + 1
        self.journal.note(step, [row(step, float(logs["loss"]))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--journal-every", type=int, default=0)
    args = parser.parse_args()

    tagger = build_tagger()
    tagger.compile(keras.optimizers.Adam(3e-4), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    pace = Pace(BATCH_SIZE)
    callbacks = [Journalling(args.journal_every)] if args.journal_every else []
    callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: pace.step_ended()))
    tagger.fit(*padded_articles(args.steps), batch_size=BATCH_SIZE, callbacks=callbacks, verbose=0)
    pace.print()


if __name__ == "__main__":
    main()
