"""The hosts of a job's ranks, from logs that each show only some of them."""

from hvbench.importers.capture import Capture, Machine
from hvbench.importers.options import Options
from hvbench.rundir.manifest import HostFacts


def join_rank_hosts(captures: list[Capture], options: Options, notes: list[str]) -> None:
    """Lets the logs of single ranks or hosts tell together what one log of the whole job would."""
    for ranks in {capture.ranks for capture in captures if capture.ranks and capture.host_of_rank}:
        _join([capture for capture in captures if capture.ranks == ranks and capture.host_of_rank], ranks)
    for capture in captures:
        if capture.is_benchmark:
            _give_way_to_the_job(capture, captures, options, notes)


def _join(logs: list[Capture], ranks: int) -> None:
    known = {rank: host for log in logs for rank, host in sorted(log.host_of_rank.items()) if rank < ranks}
    host_total = max(log.host_total or 0 for log in logs)
    first = logs[0]
    if len(known) == ranks:
        first.rank_hosts = [known[rank] for rank in range(ranks)]
    elif host_total:
        first.rank_hosts = _in_blocks(known, ranks, host_total)
    if not first.rank_hosts:
        names = dict.fromkeys(known[rank] for rank in sorted(known))
        first.machines += [Machine(HostFacts(name=name)) for name in names]


def _in_blocks(known: dict[int, str], ranks: int, host_total: int) -> list[str]:
    """Every rank's host if the hosts have equal blocks of ranks. Empty if the known ranks speak against that."""
    named_blocks = {(rank * host_total // ranks, host) for rank, host in known.items()}
    names = dict(named_blocks)
    if not len(named_blocks) == len(names) == len(set(names.values())):
        return []
    blocks = (rank * host_total // ranks for rank in range(ranks))
    return [names.get(block, f"host-{block}") for block in blocks]


def _give_way_to_the_job(benchmark: Capture, captures: list[Capture], options: Options, notes: list[str]) -> None:
    """A test of the network may have run on fewer ranks than the job, and then says nothing about the job's size."""
    of_the_job = [capture for capture in captures if capture.path != benchmark.path and not capture.is_benchmark]
    host_counts = [options.hosts.count] if options.hosts else [len(set(log.rank_hosts)) for log in of_the_job]
    is_within_a_host = len(set(benchmark.rank_hosts)) == 1
    if benchmark.allreduce_bytes_per_s and is_within_a_host and max(host_counts, default=0) > 1:
        benchmark.allreduce_bytes_per_s = None
        notes.append(f"{benchmark.path}: It ran on one host, so its bandwidth is not taken for that between hosts.")
    if any(log.ranks and log.ranks != benchmark.ranks for log in of_the_job):
        for capture in captures:
            if capture.path == benchmark.path:  # NCCL's messages may be among the benchmark's lines.
                capture.ranks = None
                capture.rank_hosts = []
