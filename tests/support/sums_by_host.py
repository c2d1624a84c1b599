"""Checks Horovod's sums and gathers on every rank. Rank 0 prints how many copies of each its link carried."""

import json

import horovod.torch as hvd
import psutil
import torch


def values_of(rank, count, dtype):
    return ((torch.arange(count) * (rank + 1)) % 101).to(dtype)


def check_sum(count, dtype):
    total = hvd.allreduce(values_of(hvd.rank(), count, dtype), op=hvd.Sum)
    assert torch.equal(total, sum(values_of(rank, count, dtype) for rank in range(hvd.size())))
    return total.nbytes


def check_gather(counts, dtype):
    parts = [values_of(rank, count, dtype) for rank, count in enumerate(counts)]
    joined = hvd.allgather(parts[hvd.rank()])
    assert torch.equal(joined, torch.cat(parts))
    return joined.nbytes


def sent_bytes():
    hvd.barrier()
    return psutil.net_io_counters(pernic=True)["eth0"].bytes_sent


def copies_sent(check, *arguments):
    before = sent_bytes()
    size_bytes = check(*arguments)
    return (sent_bytes() - before) / size_bytes


if __name__ == "__main__":
    torch.set_num_threads(1)
    hvd.init()
    for dtype in (torch.float16, torch.float32, torch.int64):
        for count in (1, 16_383, 100_003):
            check_sum(count, dtype)
        check_gather([40_001 * (rank % 3) for rank in range(hvd.size())], dtype)
    copies = {
        "sum": copies_sent(check_sum, 2_000_003, torch.float32),
        "gather": copies_sent(check_gather, [500_001] * hvd.size(), torch.float32),
    }
    if hvd.rank() == 0:
        print("COPIES", json.dumps(copies))
