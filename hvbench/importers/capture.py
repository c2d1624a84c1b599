"""What a format's reader takes from one file."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd

from hvbench.importers.parsing.dumps import RankDump
from hvbench.importers.series import Series
from hvbench.rundir.manifest import HostFacts, Location, Profile, ProgramFacts, Status, Transport
from hvbench.rundir.tables import Table

Record = dict[str, Any]
"""A row of the steps or the evaluations table, by the columns' names."""
INPUT_BY_RANK = "input_s_by_rank"
"""The key under which a row of steps may hold each rank's own wait for data."""
Timing = Literal["dated", "relative", "ordered"]
"""Times are seconds since 1970, seconds since any moment, or only the samples' numbers."""


class Span(NamedTuple):
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


class Device(NamedTuple):
    """What a series of samples is of."""

    table: Table
    key: str | int | None
    """An interface's name, a GPU's index, or None for the whole host."""


class Ending(NamedTuple):
    """How a job ended that did not end well."""

    status: Status
    message: str


@dataclass(frozen=True)
class Gpu:
    """What a log tells of a GPU besides its readings."""

    name: str | None = None
    bus_id: str | None = None
    uuid: str | None = None
    memory_total_bytes: int | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    max_sm_clock_mhz: float | None = None
    has_mig: bool | None = None

    def differs_from(self, other: "Gpu") -> bool:
        """Whether a fact that both have shows them to be two devices."""
        if self == other:
            return False
        if self.uuid and other.uuid:
            return self.uuid != other.uuid
        if self.bus_id and other.bus_id and self.bus_id.lstrip("0") != other.bus_id.lstrip("0"):
            return True
        if self.memory_total_bytes and other.memory_total_bytes and self.memory_total_bytes != other.memory_total_bytes:
            return True
        shorter, longer = sorted([self._start_of_name, other._start_of_name], key=len)
        return not longer.startswith(shorter)

    @property
    def _start_of_name(self) -> str:
        """nvidia-smi's table shortens a long name to its beginning and three dots."""
        return (self.name or "").partition("...")[0].strip().lower()


@dataclass
class Machine:
    """One host as one file shows it. Its name is empty if the file does not tell."""

    facts: HostFacts = field(default_factory=lambda: HostFacts(name=""))
    samples: dict[Device, Series] = field(default_factory=dict)
    timing: Timing = "dated"
    snapshots: list["Machine"] = field(default_factory=list)
    """The same samples one by one, if there are so few that each may be from another host."""
    gpus: dict[int, Gpu] = field(default_factory=dict)
    host_number: int = 0
    """Two machines of one file that have different numbers are different hosts."""

    def series(self, table: Table, key: str | int | None, columns: tuple[str, ...]) -> Series:
        """The series of one device, which is made with these columns when it is first asked for."""
        device = Device(table, key)
        if device not in self.samples:
            self.samples[device] = Series(columns)
        return self.samples[device]

    @property
    def span(self) -> Span | None:
        """The time from the first sample to the last. None if there are no samples."""
        times_s = [series.time_s for series in self.samples.values() if len(series)]
        if not times_s:
            return None
        return Span(float(min(part.min() for part in times_s)), float(max(part.max() for part in times_s)))

    def has_other_gpus_than(self, other: "Machine") -> bool:
        return any(gpu.differs_from(other.gpus.get(index, gpu)) for index, gpu in self.gpus.items())

    def is_simultaneous_with(self, other: "Machine") -> bool:
        """Whether both sampled the same device during most of the shorter one's time."""
        if not (self.timing == other.timing == "dated" and self.samples.keys() & other.samples.keys()):
            return False
        span = self.span
        other_span = other.span
        if span is None or other_span is None:
            return False
        overlap_s = min(span.end_s, other_span.end_s) - max(span.start_s, other_span.start_s)
        return overlap_s > min(span.length_s, other_span.length_s) / 2


@dataclass
class History:
    """Rows of the steps and evaluations tables, in order. `parsing/steps.py` makes one from what a log printed."""

    steps: list[Record] = field(default_factory=list)
    evaluations: list[Record] = field(default_factory=list)
    span: Span | None = None
    dated: bool = True
    """Whether the times are seconds since 1970."""
    in_epochs: bool = False
    """Whether `step` counts epochs of an unknown number of steps."""

    @property
    def step_unit(self) -> str:
        return "epoch" if self.in_epochs else "step"

    @property
    def start_s(self) -> float:
        return self.span.start_s if self.span else 0.0


@dataclass(eq=False)
class RankSteps:
    """Rows of the steps table that each have their rank."""

    frame: pd.DataFrame
    dated: bool
    knows_ranks: bool = True
    """False for a trace whose rank is only that in its file's name, or 0."""
    profile: Profile | None = None
    loader_line: Location | None = None
    """The user's line that asks for the next batch."""
    is_warm: bool = False
    """Whether warm-up is left out already."""


class RankedDump(NamedTuple):
    rank: int
    content: RankDump


@dataclass(eq=False, kw_only=True)
class Capture:
    summary: str = ""
    """What was taken, for the user, such as "120 samples of 2 GPUs"."""
    machines: list[Machine] = field(default_factory=list)
    history: History = field(default_factory=History)
    rank_steps: RankSteps | None = None
    may_be_of_one_rank: bool = False
    """Whether every rank prints such a log, so that each may have a file of its own."""
    rank: int | None = None
    """The one rank that wrote such a log."""
    dump: RankedDump | None = None
    program: ProgramFacts | None = None
    ranks: int | None = None
    rank_hosts: list[str] = field(default_factory=list)
    """The name of every rank's host. Empty if the file does not show them all."""
    host_of_rank: dict[int, str] = field(default_factory=dict)
    """The hosts of the ranks that it does show. Those of several files are joined into `rank_hosts`."""
    host_total: int | None = None
    """The number of the job's hosts, where a file that does not show them all tells it."""
    is_benchmark: bool = False
    """Whether the file is of a test of the network, and not of the job."""
    parameters: int | None = None
    collectives: str | None = None
    transport: Transport | None = None
    interfaces: list[str] = field(default_factory=list)
    rdma_fault: str | None = None
    allreduce_bytes_per_s: float | None = None
    precision: str | None = None
    on_gpus: bool = False
    config: dict[str, Any] = field(default_factory=dict)
    """The job's settings, by hvbench's dotted keys."""
    ending: Ending | None = None
    notes: list[str] = field(default_factory=list)
    """A sentence for each thing that the reader assumed or left out."""
    # The assembly fills in the rest.
    path: str = ""
    kind: str = ""
    host: str | None = None
    """The host that the user named with HOST=FILE."""
    beside: list["Capture"] = field(default_factory=list)
    """The logs of the job's other ranks, whose steps have been joined into this one's."""

    @property
    def host_count(self) -> int:
        """The number of hosts that the file is known to show."""
        return len({machine.host_number for machine in self.machines})
