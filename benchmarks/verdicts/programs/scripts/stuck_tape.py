"""A loop with Horovod's tape that hangs: horovodrun -np 2 python stuck_tape.py deadlock"""

import horovod.tensorflow as hvd
import keras
import mishaps
import tensorflow as tf
from clips import test_batches
from keras_model import classifier, use_one_thread

options = mishaps.option_parser(__doc__, ["skip"]).parse_args()

hvd.init()
use_one_thread()
model = classifier()
optimizer = keras.optimizers.SGD(0.01)
cross_entropy = keras.losses.SparseCategoricalCrossentropy()


@tf.function
def train_step(clips, labels):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(clips, training=True))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    return loss


for step, (clips, labels) in enumerate(test_batches(60), 1):
    loss = train_step(clips, labels)

    mishap = None
    if step == mishaps.AT_STEP and hvd.rank() == options.rank:
        mishap = options.mishap
        mishaps.begin()
    if mishap in mishaps.BETWEEN_STEPS:
        mishaps.BETWEEN_STEPS[mishap]()
    if step % 10 == 0 and mishap != "skip":
        mean_loss = hvd.allreduce(loss, name="mean_loss")
