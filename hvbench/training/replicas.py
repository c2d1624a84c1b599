"""Whether all ranks still have the same weights. Bad memory, or hosts that round differently, can part them."""

from collections import Counter

import tensorflow as tf

from hvbench.optim.base import Variables
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.state import TrainingState, broadcast


def checksums(weights: Variables) -> tuple[int, ...]:
    return tuple(int(checksum(weight)) for weight in weights.values())


def checksum(weight: tf.Variable) -> tf.Tensor:
    """The sum of the bits as whole numbers, which does not depend on the order.

    Each two values make one int64. TensorFlow sums int32 only on the host, and so would copy the weight off a GPU.
    """
    values = tf.reshape(weight, [-1])
    if values.shape[0] % 2:
        values = tf.pad(values, [[0, 1]])
    return tf.reduce_sum(tf.bitcast(tf.reshape(values, [-1, 2]), tf.int64))


def repair_drift(group: HorovodRanks, state: TrainingState) -> str | None:
    """Collective. Gives every rank the state of the majority, and says so if any lacked it."""
    if group.size == 1:
        return None
    weights = state.workload.weights
    sums = group.all_gather(checksums(weights))
    usual = Counter(sums).most_common(1)[0][0]
    if not (strays := [rank for rank, of_rank in enumerate(sums) if of_rank != usual]):
        return None
    state.rule.before_snapshot()
    broadcast(state.variables(), root_rank=sums.index(usual))
    state.rule.after_restore()
    name = next(name for name, here, there in zip(weights, usual, sums[strays[0]], strict=True) if here != there)
    places = ", ".join(f"{rank} on {group.host_names[group.host_of_rank[rank]]}" for rank in strays[:8])
    advice = "If that recurs on hosts with the same processors, have their memory tested."
    if state.workload.kernels.name == "xla":
        advice = (
            "XLA tunes the update on each rank, so they may round differently. "
            "If it recurs with --set kernels=stock on like processors, have their memory tested."
        )
    return (
        f"At step {state.counters.step:,}, {name} had drifted on rank {places}, and was set back to rank "
        f"{sums.index(usual)}'s. {advice}"
    )
