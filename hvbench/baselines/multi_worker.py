"""Keras under tf.distribute.MultiWorkerMirroredStrategy, with a custom training loop."""

import json
import os
import pickle

# The default on recent CPUs, and faster on the others too. TensorFlow reads it when it is imported.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import numpy as np
import tensorflow as tf

from hvbench.baselines import keras_models
from hvbench.baselines.loop import Trainer, main, precision_for
from hvbench.baselines.rendezvous import addresses
from hvbench.baselines.task import Step
from hvbench.config.run import RunConfig
from hvbench.probe.identity import launched_as
from hvbench.recording.rank_group import Device, RankGroup, Result


class _StrategyRanks(RankGroup):
    """The workers, talking through the strategy's own collectives."""

    def __init__(self, device: Device, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        identity = launched_as()
        super().__init__(device, identity.rank, identity.size)

    def all_gather(self, value: Result) -> list[Result]:
        payload = np.frombuffer(pickle.dumps(value), np.uint8)
        lengths = self._joined(np.array([len(payload)]))
        payloads = self._joined(payload).astype(np.uint8)
        return [pickle.loads(part.tobytes()) for part in np.split(payloads, lengths.cumsum()[:-1])]

    def _joined(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers of all workers, end to end."""
        on_this_worker = self._strategy.run(tf.identity, (tf.constant(numbers, tf.int64),))
        return self._strategy.gather(on_this_worker, axis=0).numpy()


def start(config: RunConfig) -> Trainer:
    device = keras_models.claim_device(config)
    cluster = {"cluster": {"worker": addresses()}, "task": {"type": "worker", "index": launched_as().rank}}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    group = _StrategyRanks(device, strategy)
    precision = precision_for(config, group)
    with strategy.scope():
        model, optimizer, signature = keras_models.build(config, precision)
    variables = model.trainable_variables

    def local_gradients(arrays: tuple[tf.Tensor, ...], terms: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = keras_models.loss_sum(config, model, arrays) / terms
            scaled_loss = optimizer.scale_loss(loss)
        return loss, [tf.convert_to_tensor(gradient) for gradient in tape.gradient(scaled_loss, variables)]

    @tf.function(input_signature=[signature, tf.TensorSpec([])])
    def one_pass(arrays: tuple[tf.Tensor, ...], terms: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return strategy.run(local_gradients, (arrays, terms))

    def apply(gradients: list[tf.Tensor]) -> None:
        # The optimizer sums them over the workers, once the identity has placed them on a device.
        placed = [tf.identity(gradient) for gradient in gradients]
        if precision == "float16":
            # Keras looks for an overflow before that sum. A worker that skipped it alone would hang the others.
            has_overflowed = tf.cast(tf.logical_not(optimizer.check_finite(placed)), tf.float32)
            overflows = tf.distribute.get_replica_context().all_reduce("SUM", has_overflowed)
            placed[-1] += tf.where(overflows > 0, np.nan, 0.0)
        optimizer.apply(placed, variables)

    @tf.function
    def update(gradients: list[tf.Tensor]) -> None:
        strategy.run(lambda: apply(gradients))

    def take_step(step: Step) -> float:
        optimizer.learning_rate = step.learning_rate
        terms = float(step.global_loss_terms)
        loss, total = one_pass(list(step.passes[0]), terms)
        for arrays in step.passes[1:]:
            pass_loss, gradients = one_pass(list(arrays), terms)
            loss += pass_loss
            total = list(map(tf.add, total, gradients))
        update(total)
        return float(loss)

    return Trainer(group, precision, model.count_params(), take_step)


if __name__ == "__main__":
    main("multi_worker", start)
