"""The runs of the benchmark, each with the verdict that it should get."""

from dataclasses import dataclass, field

from benchmarks.verdicts import faults


@dataclass(frozen=True)
class Workload:
    preset: str
    settings: dict[str, int]
    launcher: str = "--gloo"
    ranks_per_host: int = 1
    share_cores: bool = False
    healthy_as: str | None = None
    """Where it has too few cores to be healthy: the workload with the same batch and a core for each rank."""


WORKLOADS = {
    "digits": Workload("deep-mnist", {"checkpoint.every_steps": 20}),
    "small digits": Workload("deep-mnist", {"batch.size": 16}),
    "digits, MPI": Workload("deep-mnist", {}, launcher="--mpi"),
    "digits, shared cores": Workload("deep-mnist", {"threads": 1}, share_cores=True),
    "digits, 4 ranks": Workload(
        "deep-mnist", {}, ranks_per_host=2, share_cores=True, healthy_as="digits, shared cores"
    ),
    "text": Workload("transformer-tiny", {"batch.tokens": 512, "checkpoint.every_steps": 15}),
}


@dataclass(frozen=True)
class Case:
    workload: str
    fault_name: str = "none"
    cause: str = "compute"
    fault: faults.Fault | None = None
    ranks: list[int] | None = None
    """Those at fault, where it is not all."""
    from_s: float = 0.0
    """When the fault starts, after the first step."""
    link_mbit: float | None = None
    """Of a link that is capped throughout."""
    environment: dict[str, str] = field(default_factory=dict)


def _link(workload: str, mbit: float) -> Case:
    return Case(workload, f"link of {mbit:g} Mbit/s", "link", faults.capped_link(mbit), link_mbit=mbit)


def _paused(workload: str, rank: int, share: float, period_s: float = 0.04, from_s: float = 0.0) -> Case:
    name = f"rank {rank} paused {share:.0%} of every {period_s * 1000:.0f} ms"
    return Case(workload, name, "straggler", faults.paused_rank(rank, share, period_s), [rank], from_s)


def _rationed(workload: str, rank: int, cores: float) -> Case:
    return Case(workload, f"rank {rank} held to {cores:g} core", "straggler", faults.rationed_rank(rank, cores), [rank])


def _neighbours(workload: str, count: int, from_s: float = 0.0) -> Case:
    name = f"{count} busy {'process' if count == 1 else 'processes'} on the machine"
    return Case(workload, name, "cpu_contention", faults.busy_neighbours(count), from_s=from_s)


def _reads(reads_per_s: int, rank: int | None = None, from_s: float = 0.0) -> Case:
    name = f"{reads_per_s} reads a second" + ("" if rank is None else f" for rank {rank}")
    return Case("text", name, "input", faults.slow_reads(reads_per_s, rank), None if rank is None else [rank], from_s)


def _writes(workload: str, megabytes_per_s: float) -> Case:
    return Case(workload, f"saving at {megabytes_per_s:g} MB/s", "checkpoint", faults.slow_writes(megabytes_per_s))


def _cycle(workload: str, cycle_ms: int) -> Case:
    environment = {"HOROVOD_CYCLE_TIME": str(cycle_ms)}
    return Case(workload, f"Horovod cycle of {cycle_ms} ms", "communication", environment=environment)


_MIDWAY_S = 8.0

CASES = [
    _link("digits", 100),
    Case("digits"),
    _link("digits", 400),
    _link("digits", 200),
    Case("digits"),
    _link("digits", 800),
    _link("text", 100),
    Case("text"),
    _link("text", 300),
    _link("text", 200),
    Case("text"),
    _link("text", 400),
    _link("small digits", 300),
    Case("small digits"),
    _link("small digits", 1000),
    Case("digits, MPI"),
    _link("digits, MPI", 300),
    Case("digits, shared cores"),
    _link("digits, shared cores", 500),
    Case("digits, 4 ranks", "4 ranks on 2 cores", "cpu_contention"),
    Case("digits, 4 ranks", "link of 150 Mbit/s", "link", faults.capped_link(150)),
    _paused("digits, 4 ranks", 2, 0.8, 0.1),
    _paused("digits", 1, 0.25),
    _paused("digits", 0, 0.5),
    _paused("small digits", 1, 0.4, 0.5),
    _paused("text", 1, 0.7, 0.1),
    _paused("digits, MPI", 1, 0.5),
    _rationed("text", 0, 0.7),
    _rationed("digits, shared cores", 1, 0.4),
    Case("digits", "a busy process on host b", "straggler", faults.busy_neighbours(1, beside_rank=1), [1]),
    _neighbours("digits", 2),
    _neighbours("text", 4),
    _neighbours("digits, shared cores", 1),
    _neighbours("digits, shared cores", 3),
    _reads(40),
    _reads(25),
    _reads(12, rank=1),
    _writes("digits", 20),
    _writes("digits", 8),
    _writes("text", 4),
    _cycle("digits", 250),
    _cycle("small digits", 200),
    Case("digits", "link of 600 Mbit/s, flooded by another program", "link", faults.flooded_link(600)),
    Case("digits", "link of 200 Mbit/s", "link", faults.capped_link(200), from_s=_MIDWAY_S),
    _paused("text", 0, 0.6, from_s=_MIDWAY_S),
    _neighbours("small digits", 4, from_s=_MIDWAY_S),
    _reads(20, from_s=_MIDWAY_S),
    Case("small digits"),
]
