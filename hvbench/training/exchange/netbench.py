"""Timing Horovod's allreduce alone, over message sizes."""

import os
import statistics
import time

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench import units
from hvbench.analysis.measures.network import FLOAT32_BYTES, ring_share
from hvbench.errors import RunFailed, UserError
from hvbench.rundir.netbench_result import AllreduceTime, NetbenchResult
from hvbench.terminal import Progress, say
from hvbench.training.horovod_ranks import HorovodRanks

_GROWTH = 4
_SECONDS_PER_SIZE, _MIN_REPEATS, _MAX_REPEATS = 0.5, 3, 40
_LONGEST_ALLREDUCE_S = 10.0


def message_sizes(max_bytes: int) -> list[int]:
    """One number, then from 1 KiB upwards by fours."""
    powers = [1024 * _GROWTH**power for power in range(20)]
    largest = max_bytes // FLOAT32_BYTES * FLOAT32_BYTES
    return sorted({FLOAT32_BYTES, *(size for size in powers if size < largest), largest})


def netbench(group: HorovodRanks, max_bytes: int) -> NetbenchResult:
    if group.size == 1:
        raise UserError("netbench needs two ranks or more: horovodrun -np 2 -H a:1,b:1 hvbench netbench")
    sizes, timed = message_sizes(max_bytes), list[AllreduceTime]()
    with Progress("size", len(sizes), shown=group.is_chief) as progress:
        for done, size_bytes in enumerate(sizes):
            if timed and timed[-1].time_s * size_bytes / timed[-1].bytes > _LONGEST_ALLREDUCE_S and done > 2:
                if group.is_chief:
                    say(f"Stopping before {units.size(size_bytes)}, which would take over {_LONGEST_ALLREDUCE_S:g} s.")
                break
            progress.update(done, units.size(size_bytes))
            timed.append(_time_allreduce(group, size_bytes))
    return NetbenchResult(
        format="hvbench-netbench",
        ranks=group.size,
        hosts=group.host_names,
        device=group.device.kind or "cpu",
        collectives=group.collectives,
        cycle_time_s=float(os.environ["HOROVOD_CYCLE_TIME"]) / 1000,
        latency_s=timed[0].time_s,
        sizes=timed,
    )


def _time_allreduce(group: HorovodRanks, size_bytes: int) -> AllreduceTime:
    message = tf.fill([size_bytes // FLOAT32_BYTES], float(group.rank))
    # Reading one value back makes a GPU finish before the clock is read.
    reduce = tf.function(lambda own: hvd.allreduce(own, op=hvd.Sum, name=f"size_{size_bytes}")[-1], autograph=False)

    def once() -> tuple[float, float]:
        started_s, cpu_s = time.perf_counter(), time.process_time()
        if (total := float(reduce(message))) != sum(range(group.size)):
            raise RunFailed(f"An allreduce of {units.size(size_bytes)} gave {total}, which is wrong.")
        return time.perf_counter() - started_s, time.process_time() - cpu_s

    once()
    repeats = int(np.clip(_SECONDS_PER_SIZE / max(group.all_gather(once()[0])), _MIN_REPEATS, _MAX_REPEATS))
    times_s, cpu_s = np.mean(group.all_gather([once() for _ in range(repeats)]), axis=0).T.tolist()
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
