"""An inexact exchange's memory in checkpoints. Rank 0 writes and reads every rank's part."""

import functools

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_EXCHANGE
from hvbench.training.exchange.memory import ExchangeMemory
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.state import broadcast


def _name_of(rank: int, name: str) -> str:
    return f"{OWN_EXCHANGE}rank-{rank}/{name}"


def gather_memory(group: HorovodRanks, memory: ExchangeMemory) -> dict[str, np.ndarray]:
    """On rank 0, the whole memory by its names in a checkpoint. Collective."""
    values = {}
    for name, value in memory.values_of_this_rank().items():
        for rank, of_rank in enumerate(group.gather(value.numpy())):
            values[_name_of(rank, name)] = of_rank
    if group.is_chief:
        values |= {OWN_EXCHANGE + name: variable.numpy() for name, variable in memory.shared.items()}
    return values


def restore_memory(group: HorovodRanks, memory: ExchangeMemory, checkpoint: Checkpoint | None) -> None:
    """Collective; only rank 0 has the checkpoint. What that lacks, as after a change of the exchange, starts anew."""
    if not (memory.shared or memory.of_this_rank):
        return
    stored = {tensor.name: tensor.shape for tensor in checkpoint.tensors} if checkpoint else {}

    def read_shared() -> None:
        for name, variable in memory.shared.items():
            if checkpoint and stored.get(OWN_EXCHANGE + name) == tuple(variable.shape):
                variable.assign(checkpoint.read(OWN_EXCHANGE + name))

    def read_for_all_ranks(name: str) -> np.ndarray | None:
        earlier: list[np.ndarray] = []
        while checkpoint and _name_of(len(earlier), name) in stored:
            earlier.append(checkpoint.read(_name_of(len(earlier), name)))
        if not earlier:
            return None
        if len(earlier) != group.size:
            earlier = [np.mean(earlier, axis=0).astype(earlier[0].dtype)] * group.size
        return np.stack(earlier)

    group.from_chief(read_shared)
    broadcast(memory.shared)
    stored_names = group.from_chief(lambda: [name for name in memory.of_this_rank if _name_of(0, name) in stored])
    for name in stored_names:
        values = group.run_on_all_ranks(functools.partial(read_for_all_ranks, name))
        memory.of_this_rank[name].assign(_scattered(values, memory.of_this_rank[name]))
    memory.after_restore()


def _scattered(values: np.ndarray | None, like: tf.Variable) -> tf.Tensor:
    """This rank's row of `values`, which only rank 0 has."""
    if values is None:
        values = np.zeros([0], like.dtype.as_numpy_dtype)
    splits = np.full(hvd.size(), values.size // hvd.size(), np.int32)
    with tf.device("CPU:0"):
        received, _ = hvd.alltoall(tf.constant(values.ravel()), splits=tf.constant(splits), name="scatter")
    return tf.reshape(received, like.shape)
