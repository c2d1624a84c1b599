"""How much of each machine's cores and memory the steps used."""

from collections import defaultdict
from dataclasses import dataclass

from hvbench.analysis.measures.missing import known, known_max, sum_if_known
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts, Launch, RankFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays


@dataclass(frozen=True)
class Machine:
    """One kernel, with the hosts or containers that run on it. Cores in use are means over the timed steps."""

    hosts: list[str]
    ranks: list[int]
    cpu_name: str | None
    cores: int | None
    usable_cores: float | None
    """The cores that the ranks may run on, within any quota."""
    threads: float | None
    cores_used_by_ranks: float | None
    cores_busy: float | None
    """With all programs counted."""
    cores_stolen: float | None
    throttled_share: float | None
    """The share of the scheduler's periods in which the job used up its quota."""
    memory_bytes: int | None
    memory_limit_bytes: int | None
    memory_peak_bytes: float | None
    rank_memory_peak_bytes: float | None
    limited_memory_peak_bytes: float | None
    """The most that the control group with `memory_limit_bytes` held in the last launch, without its page cache."""


def hosts_by_machine(launch: Launch) -> list[list[HostFacts]]:
    """The hosts, grouped by machine. Containers of one machine share its cores, which count once."""
    by_kernel = defaultdict(list)
    for host in launch.hosts:
        by_kernel[host.kernel_id or host.name].append(host)
    return list(by_kernel.values())


def ranks_on(launch: Launch, hosts: list[HostFacts]) -> list[RankFacts]:
    """The ranks that run on any of the hosts."""
    names = {host.name for host in hosts}
    numbers = {number for number, host in enumerate(launch.hosts) if host.name in names}
    return [rank for rank in launch.ranks if rank.host in numbers]


def machines(run: Run, timed: TimedSteps) -> list[Machine]:
    """Each machine of the last launch."""
    return [_machine(run, timed, hosts) for hosts in hosts_by_machine(timed.launch)]


def _machine(run: Run, timed: TimedSteps, hosts: list[HostFacts]) -> Machine:
    first_host = hosts[0]
    ranks = ranks_on(timed.launch, hosts)
    cpu = run.arrays(tables.CPU, first_host.name)

    cores_used = []
    peaks_bytes = []
    for samples in _process_samples(run, hosts, ranks):
        cores_used.append(timed.rate(samples, "user_s"))
        cores_used.append(timed.rate(samples, "system_s"))
        peak_bytes = known_max(samples["rss_bytes"])
        if peak_bytes is not None:
            peaks_bytes.append(peak_bytes)
    return Machine(
        hosts=[host.name for host in hosts],
        ranks=[rank.rank for rank in ranks],
        cpu_name=first_host.cpu_name,
        cores=first_host.cores,
        usable_cores=_usable_cores(hosts, ranks),
        threads=sum_if_known([rank.threads for rank in ranks]),
        cores_used_by_ranks=known(sum_if_known(cores_used)),
        cores_busy=known(timed.rate(cpu, "busy_s")),
        cores_stolen=known(timed.rate(cpu, "steal_s")),
        throttled_share=_throttled_share(timed, run.arrays(tables.CGROUP, first_host.name)),
        memory_bytes=first_host.memory_bytes,
        memory_limit_bytes=first_host.memory_limit_bytes,
        memory_peak_bytes=known_max(cpu["memory_used_bytes"]),
        rank_memory_peak_bytes=max(peaks_bytes, default=None),
        limited_memory_peak_bytes=_limited_memory_peak_bytes(run, first_host),
    )


def _limited_memory_peak_bytes(run: Run, host: HostFacts) -> float | None:
    if not host.memory_limit_bytes:
        return None
    cgroup = run.arrays(tables.CGROUP, host.name)
    return known_max(cgroup["memory_held_bytes"][cgroup["launch"] == max(run.launches)])


def _process_samples(run: Run, hosts: list[HostFacts], ranks: list[RankFacts]) -> list[SampleArrays]:
    """The samples of each rank's process. A monitored command has no ranks, and is sampled as a whole."""
    if ranks:
        return [run.arrays(tables.PROCESSES, run.last.hosts[rank.host].name, rank.rank) for rank in ranks]
    names = {host.name for host in hosts}
    return [samples for (host, _), samples in run.arrays_by_device(tables.PROCESSES).items() if host in names]


def _usable_cores(hosts: list[HostFacts], ranks: list[RankFacts]) -> float | None:
    allowed_cpus: set[int] = set()
    for rank in ranks:
        allowed_cpus.update(rank.allowed_cpus)
    allowed_cores = len(allowed_cpus) or hosts[0].cores
    quota_cores = sum_if_known([host.cpu_limit_cores for host in hosts])
    limits = [cores for cores in (allowed_cores, quota_cores) if cores]
    return min(limits, default=None)


def _throttled_share(timed: TimedSteps, cgroup: SampleArrays) -> float | None:
    periods_per_s = timed.rate(cgroup, "periods")
    throttled_per_s = timed.rate(cgroup, "throttled_periods")
    if not periods_per_s or throttled_per_s is None:
        return None
    return known(throttled_per_s / periods_per_s)
