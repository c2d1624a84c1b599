"""The runs of the benchmark, each with the verdict that it should get."""

from dataclasses import dataclass, field

from benchmarks.verdicts.faults import cores, disk, network
from benchmarks.verdicts.faults.job import Fault


@dataclass(frozen=True)
class Workload:
    """What is trained, and how its ranks are placed on the lab's two hosts."""

    preset: str
    settings: dict[str, object]
    launcher: str = "--gloo"
    ranks_per_host: int = 1
    share_cores: bool = False
    healthy_as: str | None = None
    """For a workload with too few cores to be healthy, the one that has the same batch and a core for each rank."""


# The links of the cases are chosen for the 13 MB of Deep MNIST's whole gradients.
_WHOLE = {"exchange.factors": "false"}
WORKLOADS = {
    "digits": Workload("deep-mnist", _WHOLE | {"checkpoint.every_steps": 20}),
    "small digits": Workload("deep-mnist", _WHOLE | {"batch.size": 16}),
    "digits, MPI": Workload("deep-mnist", _WHOLE, launcher="--mpi"),
    "digits, shared cores": Workload("deep-mnist", _WHOLE | {"threads": 1}, share_cores=True),
    "digits, 4 ranks": Workload(
        "deep-mnist", _WHOLE, ranks_per_host=2, share_cores=True, healthy_as="digits, shared cores"
    ),
    "text": Workload("transformer-tiny", {"batch.tokens": 512, "checkpoint.every_steps": 15}),
}


@dataclass(frozen=True)
class Case:
    """One run of a workload, with its fault and the cause that the report should name."""

    workload: str
    fault_name: str = "none"
    cause: str = "compute"
    fault: Fault | None = None
    ranks: list[int] | None = None
    """The ranks at fault, or None if the fault does not single any out."""
    from_s: float = 0.0
    """The time from the first step to the start of the fault."""
    link_mbit: float | None = None
    """The link's rate, if it is capped in both directions for the whole run."""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables that are added to the job's environment."""
    settings: dict[str, object] = field(default_factory=dict)
    """Settings of `hvbench train` that go on top of the workload's."""
    held_out: bool = False
    """Whether the case was added after the report's rules were written, and without sight of them."""


def _link(workload: str, mbit: float) -> Case:
    return Case(workload, f"link of {mbit:g} Mbit/s", "link", network.capped_link(mbit), link_mbit=mbit)


def _paused(workload: str, rank: int, share: float, period_s: float = 0.04, from_s: float = 0.0) -> Case:
    name = f"rank {rank} paused {share:.0%} of every {period_s * 1000:.0f} ms"
    return Case(workload, name, "straggler", cores.paused_rank(rank, share, period_s), [rank], from_s)


def _rationed(workload: str, rank: int, quota_cores: float) -> Case:
    name = f"rank {rank} held to {quota_cores:g} core"
    return Case(workload, name, "straggler", cores.rationed_rank(rank, quota_cores), [rank])


def _neighbours(workload: str, count: int, from_s: float = 0.0) -> Case:
    name = f"{count} busy processes on the machine"
    if count == 1:
        name = "1 busy process on the machine"
    return Case(workload, name, "cpu_contention", cores.busy_neighbours(count), from_s=from_s)


def _reads(reads_per_s: int, rank: int | None = None, from_s: float = 0.0) -> Case:
    name = f"{reads_per_s} reads a second"
    ranks = None
    if rank is not None:
        name += f" for rank {rank}"
        ranks = [rank]
    return Case("text", name, "input", disk.slow_reads(reads_per_s, rank), ranks, from_s)


def _writes(workload: str, megabytes_per_s: float) -> Case:
    return Case(workload, f"saving at {megabytes_per_s:g} MB/s", "checkpoint", disk.slow_writes(megabytes_per_s))


def _cycle(workload: str, cycle_ms: int) -> Case:
    environment = {"HOROVOD_CYCLE_TIME": str(cycle_ms)}
    return Case(workload, f"Horovod cycle of {cycle_ms} ms", "communication", environment=environment)


_MIDWAY_S = 8.0

CASES = [
    _link("digits", 100),
    Case("digits"),
    _link("digits", 400),
    Case("digits"),
    _link("digits", 800),
    _link("text", 100),
    Case("text"),
    Case("text"),
    _link("text", 400),
    Case("small digits"),
    _link("small digits", 1000),
    Case("digits, MPI"),
    _link("digits, MPI", 300),
    Case("digits, shared cores"),
    _link("digits, shared cores", 500),
    Case("digits, 4 ranks", "4 ranks on 2 cores", "cpu_contention"),
    Case("digits, 4 ranks", "link of 150 Mbit/s", "link", network.capped_link(150)),
    _paused("digits, 4 ranks", 2, 0.8, 0.1),
    _paused("digits", 1, 0.25),
    _paused("small digits", 1, 0.4, 0.5),
    _paused("text", 1, 0.7, 0.1),
    _paused("digits, MPI", 1, 0.5),
    _rationed("text", 0, 0.7),
    _rationed("digits, shared cores", 1, 0.4),
    Case("digits", "a busy process on host b", "straggler", cores.busy_neighbours(1, beside_rank=1), [1]),
    _neighbours("digits", 2),
    _neighbours("text", 4),
    _neighbours("digits, shared cores", 1),
    _reads(40),
    _reads(12, rank=1),
    _writes("digits", 20),
    _writes("text", 4),
    _cycle("digits", 250),
    _cycle("small digits", 200),
    Case("digits", "link of 600 Mbit/s, flooded by another program", "link", network.flooded_link(600)),
    Case("digits", "link of 200 Mbit/s", "link", network.capped_link(200), from_s=_MIDWAY_S),
    _paused("text", 0, 0.6, from_s=_MIDWAY_S),
    _neighbours("small digits", 4, from_s=_MIDWAY_S),
    _reads(20, from_s=_MIDWAY_S),
    Case("small digits"),
    Case(
        "text",
        "rank 1 at idle priority beside a half-busy process",
        "straggler",
        cores.idle_priority_rank(1, 0.5),
        [1],
        held_out=True,
    ),
    Case(
        "digits",
        "rank 0 frozen at random, half of the time",
        "straggler",
        cores.frozen_rank(0, 0.5),
        [0],
        held_out=True,
    ),
    Case(
        "digits, shared cores",
        "both ranks pinned to one core",
        "cpu_contention",
        cores.ranks_on_one_core,
        held_out=True,
    ),
    Case("text", "all ranks held to 1 core together", "cpu_contention", cores.rationed_job(1.0), held_out=True),
    Case(
        "digits",
        "4 processes copy memory for 1.4 s of every 2 s",
        "cpu_contention",
        cores.copying_neighbours(4, 0.7, 2.0),
        held_out=True,
    ),
    Case("digits", "host b sends at 400 Mbit/s", "link", network.capped_uplink(400), held_out=True),
    Case(
        "digits, MPI",
        "link of 300 Mbit/s for 3 s of every 4 s",
        "link",
        network.wavering_link(300, 0.75, 4.0),
        held_out=True,
    ),
    Case("digits", "MTU of 576 bytes without offload", "communication", network.small_packets(576), held_out=True),
    Case("text", "disk delivers 40% of the bytes wanted", "input", disk.narrow_reads(0.4), held_out=True),
    Case(
        "digits",
        "saving in the foreground at every step",
        "checkpoint",
        settings={"checkpoint.every_steps": 1, "checkpoint.background": "false"},
        held_out=True,
    ),
]
