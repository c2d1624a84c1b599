"""Keras's `fit` in a single process: python keras_fit.py"""

import keras
from chores import is_due
from clips import Clips, option_parser
from keras_model import Stopwatch, as_dataset, classifier, read_in_parallel, use_one_thread
from pace import Pace

parser = option_parser(__doc__)
parser.add_argument("--prefetch", action="store_true")
parser.add_argument("--parallel-reads", type=int, default=0)
parser.add_argument("--save-every", type=int, default=0)
options = parser.parse_args()


class Saver(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if is_due(batch + 1, options.save_every):
            self.model.save("checkpoint.keras")


use_one_thread()
model = classifier()
model.compile(keras.optimizers.Adam(0.001), "sparse_categorical_crossentropy")
pace = Pace(options.batch_size)
if options.parallel_reads:
    dataset = read_in_parallel(Clips(options, rank=0), options.parallel_reads)
else:
    dataset = as_dataset(Clips(options, rank=0).batches, options.prefetch)
model.fit(dataset, steps_per_epoch=options.steps, callbacks=[Saver(), Stopwatch(pace)], shuffle=False, verbose=0)
pace.print()
