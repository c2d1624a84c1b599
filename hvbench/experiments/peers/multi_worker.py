"""Keras under tf.distribute.MultiWorkerMirroredStrategy, with a custom training loop."""

import json
import os

import tensorflow as tf

from hvbench.experiments.peers import keras_models
from hvbench.experiments.peers.task import Task


def train(task: Task) -> None:
    keras_models.configure(task.config)
    cluster = {"cluster": {"worker": task.addresses}, "task": {"type": "worker", "index": task.rank}}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model, optimizer, signature = keras_models.build(task.config)
    variables = model.trainable_variables

    def own_gradients(arrays: tuple[tf.Tensor, ...], terms: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = keras_models.loss_sum(task.config, model, arrays) / terms
        return loss, [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, variables)]

    @tf.function(input_signature=[signature, tf.TensorSpec([])])
    def one_pass(arrays: tuple[tf.Tensor, ...], terms: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return strategy.run(own_gradients, (arrays, terms))

    @tf.function
    def update(gradients: list[tf.Tensor]) -> None:
        # The optimizer sums them over the workers, once the identity has placed them on a device.
        strategy.run(lambda: optimizer.apply(list(map(tf.identity, gradients)), variables))

    for step in task.steps():
        optimizer.learning_rate = step.learning_rate
        terms = float(step.global_loss_terms)
        loss, total = one_pass(list(step.passes[0]), terms)
        for arrays in step.passes[1:]:
            own_loss, gradients = one_pass(list(arrays), terms)
            loss, total = loss + own_loss, list(map(tf.add, total, gradients))
        update(total)
        task.step_done(float(loss))
