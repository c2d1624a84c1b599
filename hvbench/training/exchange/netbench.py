"""Timing Horovod's allreduce alone, over message sizes."""

import statistics
import time
from typing import NamedTuple

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench import units
from hvbench.errors import RunFailed, UserError
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES, ring_share
from hvbench.rundir.netbench_result import AllreduceTime, NetbenchResult
from hvbench.terminal import Progress, say
from hvbench.training.horovod_ranks import HorovodRanks, cycle_time_s

_GROWTH = 4
_SECONDS_PER_SIZE = 0.5
_MIN_REPEATS = 3
_MAX_REPEATS = 40
_LONGEST_ALLREDUCE_S = 10.0
# The smallest sizes take only the latency, which says nothing about how long a larger one will take.
_SIZES_ALWAYS_TIMED = 3


class _Times(NamedTuple):
    wall_s: float
    cpu_s: float


def message_sizes(max_bytes: int) -> list[int]:
    """The sizes to time, in bytes: one number, then from 1 KiB upwards by fours, and the largest."""
    powers = [1024 * _GROWTH**power for power in range(20)]
    largest = max_bytes // FLOAT32_BYTES * FLOAT32_BYTES
    return sorted({FLOAT32_BYTES, *(size for size in powers if size < largest), largest})


def netbench(group: HorovodRanks, max_bytes: int) -> NetbenchResult:
    if group.size == 1:
        raise UserError("netbench needs two ranks or more: horovodrun -np 2 -H a:1,b:1 hvbench netbench")
    sizes = message_sizes(max_bytes)
    timed: list[AllreduceTime] = []
    with Progress("size", len(sizes), shown=group.is_chief) as progress:
        for size_bytes in sizes:
            if _would_take_too_long(size_bytes, timed):
                if group.is_chief:
                    say(f"Stopping before {units.size(size_bytes)}, which would take over {_LONGEST_ALLREDUCE_S:g} s.")
                break
            progress.update(len(timed), units.size(size_bytes))
            timed.append(_time_allreduce(group, size_bytes))
    return NetbenchResult(
        format="hvbench-netbench",
        ranks=group.size,
        hosts=group.host_names,
        device=group.device.kind or "cpu",
        collectives=group.collectives,
        cycle_time_s=cycle_time_s(),
        latency_s=timed[0].time_s,
        sizes=timed,
    )


def _would_take_too_long(size_bytes: int, timed: list[AllreduceTime]) -> bool:
    if len(timed) < _SIZES_ALWAYS_TIMED:
        return False
    return timed[-1].time_s * size_bytes / timed[-1].bytes > _LONGEST_ALLREDUCE_S


def _time_allreduce(group: HorovodRanks, size_bytes: int) -> AllreduceTime:
    message = tf.fill([size_bytes // FLOAT32_BYTES], float(group.rank))

    @tf.function(autograph=False)
    def last_sum(values: tf.Tensor) -> tf.Tensor:
        return hvd.allreduce(values, op=hvd.Sum, name=f"size_{size_bytes}")[-1]

    def once() -> _Times:
        started_s = time.perf_counter()
        started_cpu_s = time.process_time()
        total = float(last_sum(message))  # Reading one value back makes a GPU finish before the clock is read.
        if total != sum(range(group.size)):
            raise RunFailed(f"An allreduce of {units.size(size_bytes)} gave {total}, which is wrong.")
        return _Times(time.perf_counter() - started_s, time.process_time() - started_cpu_s)

    once()  # It traces the graph.
    trial_s = max(group.all_gather(once().wall_s))
    repeats = int(np.clip(_SECONDS_PER_SIZE / trial_s, _MIN_REPEATS, _MAX_REPEATS))
    by_rank = group.all_gather([once() for _ in range(repeats)])
    times_s, cpu_s = np.mean(by_rank, axis=0).T.tolist()  # For each repeat, the means over the ranks.
    time_s = statistics.median(times_s)
    return AllreduceTime(
        bytes=size_bytes,
        repeats=repeats,
        time_s=time_s,
        low_s=min(times_s),
        high_s=max(times_s),
        cpu_s=statistics.median(cpu_s),
        algbw_bytes_per_s=size_bytes / time_s,
        busbw_bytes_per_s=ring_share(group.size) * size_bytes / time_s,
    )
