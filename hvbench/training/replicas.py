"""Whether all ranks still have the same weights. Bad memory, or hosts that round differently, can part them."""

from collections import Counter

import tensorflow as tf

from hvbench.optim.base import Variables
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.state import TrainingState, broadcast

_MOST_RANKS_NAMED = 8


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
    """Gives every rank the state of the majority. Returns a warning if any rank's weights differed. Collective."""
    if group.size == 1:
        return None
    weights = state.workload.weights
    sums_by_rank = group.all_gather(checksums(weights))
    [(usual_sums, _)] = Counter(sums_by_rank).most_common(1)
    drifted_ranks = [rank for rank, sums in enumerate(sums_by_rank) if sums != usual_sums]
    if not drifted_ranks:
        return None
    sound_rank = sums_by_rank.index(usual_sums)
    state.rule.before_snapshot()
    broadcast(state.variables(), root_rank=sound_rank)
    broadcast(state.exchange_memory.shared, root_rank=sound_rank)
    state.rule.after_restore()

    compared = zip(weights, usual_sums, sums_by_rank[drifted_ranks[0]], strict=True)
    drifted_weights = [name for name, usual, found in compared if usual != found]
    places = [f"{rank} on {group.host_names[group.host_of_rank[rank]]}" for rank in drifted_ranks[:_MOST_RANKS_NAMED]]
    advice = "If that recurs on hosts with the same processors, have their memory tested."
    if state.workload.kernels.name == "xla":
        advice = (
            "XLA tunes the update on each rank, so they may round differently. "
            "If it recurs with --set kernels=stock on like processors, have their memory tested."
        )
    return (
        f"At step {state.counters.step:,}, {drifted_weights[0]} had drifted on rank {', '.join(places)}, and was set "
        f"back to rank {sound_rank}'s. {advice}"
    )
