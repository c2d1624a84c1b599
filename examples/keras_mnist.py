"""Keras's `fit` under Horovod, on a folder of MNIST's IDX files. With a run directory, hvbench records it.

horovodrun -np 2 python examples/keras_mnist.py data/mnist [runs/keras]
TF_USE_LEGACY_KERAS=1 horovodrun -np 2 python examples/keras_mnist.py data/mnist [runs/tf-keras]
"""

import argparse

import horovod.tensorflow.keras as hvd
import tensorflow as tf
from mnist_files import print_result, read_mnist
from tensorflow import keras

BATCH_SIZE = 128
EPOCHS = 4

parser = argparse.ArgumentParser()
parser.add_argument("data_dir")
parser.add_argument("run_dir", nargs="?")
arguments = parser.parse_args()

hvd.init()
tf.config.threading.set_intra_op_parallelism_threads(1)
gpus = tf.config.list_physical_devices("GPU")
if gpus:
    tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

# Every rank must take the same number of steps, so the shards are equally long.
images, labels = read_mnist(arguments.data_dir, "train")
shard_length = len(labels) // hvd.size()
shard = slice(hvd.rank() * shard_length, (hvd.rank() + 1) * shard_length)
test_images, test_labels = read_mnist(arguments.data_dir, "t10k")

keras.utils.set_random_seed(hvd.rank())  # The ranks start apart, until rank 0's weights are broadcast.
model = keras.Sequential([keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10, "softmax")])
rate = 0.002 * hvd.size()
optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(rate))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(root_rank=0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(initial_lr=rate, warmup_epochs=1),
    hvd.callbacks.LearningRateScheduleCallback(initial_lr=rate, multiplier=lambda epoch: 0.2, start_epoch=EPOCHS - 1),
]
if arguments.run_dir:
    import hvbench

    callbacks.append(hvbench.KerasCallback(arguments.run_dir, batch_size=BATCH_SIZE))

history = model.fit(
    images[shard],
    labels[shard],
    batch_size=BATCH_SIZE,
    epochs=EPOCHS,
    validation_data=(test_images, test_labels),
    validation_batch_size=1000,
    callbacks=callbacks,
    verbose=2 if hvd.rank() == 0 else 0,
)
print_result(hvd.rank(), history.history["val_accuracy"][-1], model.get_weights())
