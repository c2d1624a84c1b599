"""Which of the sampled GPUs the job used."""

import math

from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts, Launch
from hvbench.rundir.reader import Run

IDLE_PCT = 5
# A process that opens a GPU takes more than this before it computes anything.
_EMPTY_BYTES = 200 * 2**20


def spare_gpus(run: Run, host: HostFacts) -> set[int]:
    """The indices of the host's GPUs that hold no rank. Where the ranks did not say, the samples do."""
    if any(gpu.ranks for gpu in host.gpus):
        return {gpu.index for gpu in host.gpus if not gpu.ranks}
    samples = {gpu.index: run.samples(tables.GPUS, host.name, gpu.index) for gpu in host.gpus}
    idle = [index for index, rows in samples.items() if rows["utilization_pct"].max() <= IDLE_PCT]
    if any(rank.device == "cpu" for rank in run.last.ranks):
        return set(idle)
    memory_bytes = {index: samples[index]["memory_used_bytes"].max() for index in idle}
    ranks = _ranks_on(run.last, host)
    if ranks is not None:
        # One rank may drive several GPUs, so only idle ones are spare, and the emptiest first.
        idle.sort(key=lambda index: (0 if math.isnan(memory_bytes[index]) else memory_bytes[index], -index))
        return set(idle[: max(0, len(host.gpus) - ranks)])
    empty = {index for index in idle if memory_bytes[index] < _EMPTY_BYTES}
    return empty if len(empty) < len(host.gpus) else set()


def _ranks_on(launch: Launch, host: HostFacts) -> int | None:
    """How many of the job's ranks the host has. None if that is not known."""
    count = sum(launch.hosts[rank.host].name == host.name for rank in launch.ranks)
    if not launch.config.get("import.hosts_known", True) and count > len(host.gpus):
        return None
    return count or None
