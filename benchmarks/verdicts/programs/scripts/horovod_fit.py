"""Keras's `fit` under Horovod: horovodrun -np 2 python horovod_fit.py"""

import horovod.tensorflow.keras as hvd
import keras
from chores import Dashboard
from clips import Clips, is_affected, option_parser, test_batches
from keras_model import Stopwatch, as_dataset, classifier, use_one_thread
from pace import Pace

parser = option_parser(__doc__)
parser.add_argument("--prefetch", action="store_true")
parser.add_argument("--log-ms", type=float, default=0)
parser.add_argument("--log-in-thread", action="store_true")
options = parser.parse_args()


class Reporter(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        dashboard.log(logs["loss"])


hvd.init()
use_one_thread()
model = classifier()
model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(0.01, momentum=0.9)), "sparse_categorical_crossentropy")
dashboard = Dashboard(options.log_ms, options.log_in_thread)
pace = Pace(options.batch_size)
callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(root_rank=0), Stopwatch(pace)]
if options.log_ms and is_affected(options, hvd.rank()):
    callbacks.append(Reporter())

steps_per_epoch = options.evaluate_every or options.steps
model.fit(
    as_dataset(Clips(options, hvd.rank()).batches, options.prefetch).repeat(),
    epochs=options.steps // steps_per_epoch,
    steps_per_epoch=steps_per_epoch,
    validation_data=as_dataset(test_batches) if options.evaluate_every else None,
    callbacks=callbacks,
    shuffle=False,
    verbose=0,
)
if hvd.rank() == 0:
    pace.print()
