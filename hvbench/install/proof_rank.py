"""One rank of a proof: `python -m hvbench.install.proof_rank DEVICE FRONT_END...`, where DEVICE is cpu or gpu.

Each front end trains one weight, as a user's program would. Rank r starts with the weight r + 1, and its loss is the
weight times r + 1. So the ranks end with `expected_weight` only if they broadcast, and then average their gradients.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from hvbench.install.keras_on_demand import import_keras
from hvbench.install.status import import_horovod

_STEPS = 2
_LEARNING_RATE = 0.5


def expected_weight(ranks: int) -> float:
    mean_gradient = (ranks + 1) / 2
    return 1 - _STEPS * _LEARNING_RATE * mean_gradient


def _start_tensorflow(device: str) -> Any:
    """Starts Horovod on the device, and returns horovod.tensorflow. A second call changes nothing."""
    import_horovod()
    import horovod.tensorflow as hvd
    import tensorflow as tf

    if hvd.is_initialized():
        return hvd
    hvd.init()
    if device == "gpu":
        gpu = tf.config.list_physical_devices("GPU")[hvd.local_rank()]
        tf.config.set_visible_devices(gpu, "GPU")
        tf.config.experimental.set_memory_growth(gpu, True)
    else:
        tf.config.set_visible_devices([], "GPU")
    return hvd


def _train_with_tape(device: str) -> tuple[int, float]:
    hvd = _start_tensorflow(device)
    import tensorflow as tf

    number = hvd.rank() + 1.0
    with tf.device(f"/{device}:0"):
        weight = tf.Variable([number])
        hvd.broadcast_variables([weight], root_rank=0)
        for _ in range(_STEPS):
            with tf.GradientTape() as tape:
                loss = weight * number
            gradients = hvd.DistributedGradientTape(tape).gradient(loss, [weight])
            weight.assign_sub(_LEARNING_RATE * gradients[0])
    return hvd.rank(), float(weight[0])


def _train_with_fit(device: str, keras_package: str) -> tuple[int, float]:
    horovod_tensorflow = _start_tensorflow(device)
    import_keras()
    import horovod.tensorflow.keras as hvd
    import tensorflow as tf

    keras = importlib.import_module(keras_package)
    number = hvd.rank() + 1.0
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.Constant(number))
    model = keras.Sequential([keras.Input((1,)), layer])
    horovod_tensorflow.broadcast_variables(model.weights, root_rank=0)
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(_LEARNING_RATE))
    model.compile(optimizer=optimizer, loss=lambda target, output: output)
    model.fit(tf.fill((_STEPS, 1), number), tf.zeros((_STEPS, 1)), batch_size=1, verbose=0)
    return hvd.rank(), model.get_weights()[0].item()


def _train_with_torch(device: str) -> tuple[int, float]:
    import horovod.torch as hvd
    import torch

    hvd.init()
    if device == "gpu":
        torch.cuda.set_device(hvd.local_rank())
    number = hvd.rank() + 1.0
    weight = torch.nn.Parameter(torch.tensor([number], device="cuda" if device == "gpu" else "cpu"))
    hvd.broadcast_parameters({"weight": weight.detach()}, root_rank=0)
    optimizer = torch.optim.SGD([weight], lr=_LEARNING_RATE)
    optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=[("weight", weight)])
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss = (weight * number).sum()
        loss.backward()
        optimizer.step()
    return hvd.rank(), weight.item()


# Each takes the device, and returns the rank and its last weight.
_FRONT_ENDS: dict[str, Callable[[str], tuple[int, float]]] = {
    "tensorflow": _train_with_tape,
    "keras": lambda device: _train_with_fit(device, "keras"),
    "tf_keras": lambda device: _train_with_fit(device, "tf_keras"),
    "torch": _train_with_torch,
}


def _be_a_rank(device: str, *front_ends: str) -> None:
    for front_end in front_ends:
        rank, weight = _FRONT_ENDS[front_end](device)
        # One write, or mpirun puts its prefix between the line and its end.
        sys.stdout.write(f"{front_end} on rank {rank} ended with the weight {weight}\n")
        sys.stdout.flush()


if __name__ == "__main__":
    _be_a_rank(*sys.argv[1:])
