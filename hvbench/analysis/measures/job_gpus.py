"""Which of the sampled GPUs the job used."""

from hvbench.analysis.measures.missing import known_max
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts, Launch
from hvbench.rundir.reader import Run

IDLE_PCT = 5
# A process that opens a GPU takes more than this before it computes anything.
_EMPTY_BYTES = 200 * 2**20


def spare_gpus(run: Run, host: HostFacts) -> set[int]:
    """The indices of the host's GPUs that hold no rank. Where the ranks did not say, the samples do."""
    if not host.gpus:
        return set()
    if any(gpu.ranks for gpu in host.gpus):
        return {gpu.index for gpu in host.gpus if not gpu.ranks}
    if has_ranks_on_cpus(run.last):
        # A busy GPU beside ranks that train on CPUs is another job's.
        return {gpu.index for gpu in host.gpus}

    peak_bytes_of_idle = {}
    for gpu in host.gpus:
        samples = run.arrays(tables.GPUS, host.name, gpu.index)
        peak_pct = known_max(samples["utilization_pct"])
        if peak_pct is not None and peak_pct <= IDLE_PCT:
            peak_bytes_of_idle[gpu.index] = known_max(samples["memory_used_bytes"])

    ranks = _ranks_on(run.last, host)
    if ranks is not None:
        # One rank may drive several GPUs, so only idle ones are spare.
        spare_count = max(0, len(host.gpus) - ranks)
        return set(_emptiest_first(peak_bytes_of_idle)[:spare_count])
    empty = set()
    for index, peak_bytes in peak_bytes_of_idle.items():
        if peak_bytes is not None and peak_bytes < _EMPTY_BYTES:
            empty.add(index)
    return empty if len(empty) < len(host.gpus) else set()


def ranks_in_order(launch: Launch, host: HostFacts, spare: set[int]) -> dict[int, list[int]]:
    """The rank of each GPU in use, where the ranks did not say and are as many: launchers deal them out in order."""
    indices = sorted(gpu.index for gpu in host.gpus if gpu.index not in spare)
    if not indices or any(gpu.ranks for gpu in host.gpus) or not launch.hosts_known:
        return {}
    ranks = [rank.rank for rank in launch.ranks if launch.hosts[rank.host].name == host.name]
    if len(ranks) != len(indices):
        return {}
    return {index: [rank] for index, rank in zip(indices, ranks, strict=True)}


def has_ranks_on_cpus(launch: Launch) -> bool:
    """Whether any rank said that it trains on a CPU."""
    return any(rank.device == "cpu" for rank in launch.ranks)


def _emptiest_first(peak_bytes: dict[int, float | None]) -> list[int]:
    """The GPUs' indices. Among equally empty ones the highest comes first, because jobs fill GPUs from 0 up."""
    return sorted(peak_bytes, key=lambda index: (peak_bytes[index] or 0, -index))


def _ranks_on(launch: Launch, host: HostFacts) -> int | None:
    """How many of the job's ranks the host has, or None if that is not known."""
    count = sum(launch.hosts[rank.host].name == host.name for rank in launch.ranks)
    if not launch.hosts_known and count > len(host.gpus):
        return None
    return count or None
