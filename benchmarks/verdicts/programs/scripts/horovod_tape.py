"""A TensorFlow loop with Horovod's gradient tape: horovodrun -np 2 python horovod_tape.py"""

import horovod.tensorflow as hvd
import keras
import tensorflow as tf
from chores import is_due
from clips import Clips, option_parser, test_batches
from keras_model import BATCH_SIGNATURE, as_dataset, classifier, read_in_parallel, use_one_thread
from pace import Pace

parser = option_parser(__doc__)
parser.add_argument("--prefetch", action="store_true")
parser.add_argument("--parallel-reads", type=int, default=0)
parser.add_argument("--signature", action="store_true", help="trace the step once, for clips of any length")
options = parser.parse_args()

hvd.init()
use_one_thread()
model = classifier()
optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
cross_entropy = keras.losses.SparseCategoricalCrossentropy()
hvd.broadcast_variables(model.weights, root_rank=0)


@tf.function(input_signature=BATCH_SIGNATURE if options.signature else None)
def train_step(clips, labels):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(clips, training=True))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


@tf.function
def test_step(clips, labels):
    return cross_entropy(labels, model(clips))


pace = Pace(options.batch_size)
if options.parallel_reads:
    dataset = read_in_parallel(Clips(options, hvd.rank()), options.parallel_reads)
else:
    dataset = as_dataset(Clips(options, hvd.rank()).batches, options.prefetch)

for step, (clips, labels) in enumerate(dataset, 1):
    loss = train_step(clips, labels)
    if is_due(step, options.evaluate_every):
        test_loss = hvd.allreduce(sum(test_step(*batch) for batch in test_batches()))
    pace.step_ended()

if hvd.rank() == 0:
    pace.print()
