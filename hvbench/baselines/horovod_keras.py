"""Plain Horovod and Keras, as Horovod's guide for TensorFlow 2 teaches."""

import os

# The default on recent CPUs, and faster on the others too. TensorFlow reads it when it is imported.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import horovod.tensorflow as hvd
import tensorflow as tf

from hvbench.baselines import keras_models
from hvbench.baselines.loop import Trainer, main, precision_for
from hvbench.baselines.task import Step
from hvbench.config.run import RunConfig
from hvbench.training.exchange.horovod_threads import noting_new_threads
from hvbench.training.horovod_ranks import HorovodRanks


def start(config: RunConfig) -> Trainer:
    device = keras_models.claim_device(config)
    with noting_new_threads():
        hvd.init()
    group = HorovodRanks(device)
    precision = precision_for(config, group)
    model, optimizer, signature = keras_models.build(config, precision)
    # Horovod predates Keras 3, and takes only the tf.Variable inside each of its variables.
    variables = [variable.value for variable in model.trainable_variables]
    hvd.broadcast_variables(variables, root_rank=0)
    compression = hvd.Compression.fp16 if config.exchange.compression == "fp16" else hvd.Compression.none

    @tf.function(input_signature=[signature, tf.TensorSpec([])])
    def training_step(arrays: tuple[tf.Tensor, ...], terms: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = keras_models.loss_sum(config, model, arrays) / terms
            scaled_loss = optimizer.scale_loss(loss)
        summing_tape = hvd.DistributedGradientTape(tape, op=hvd.Sum, compression=compression, sparse_as_dense=True)
        gradients = summing_tape.gradient(scaled_loss, variables)
        optimizer.apply(gradients, model.trainable_variables)
        return loss

    def take_step(step: Step) -> float:
        (arrays,) = step.passes
        optimizer.learning_rate = step.learning_rate
        return float(training_step(list(arrays), float(step.global_loss_terms)))

    return Trainer(group, precision, model.count_params(), take_step)


if __name__ == "__main__":
    main("plain_horovod", start)
