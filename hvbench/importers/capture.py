"""What a reader takes from one file."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hvbench import units
from hvbench.importers.series import Series
from hvbench.rundir.manifest import HostFacts, Status
from hvbench.rundir.tables import Table

Record = dict[str, Any]
Span = tuple[float, float]
Timing = Literal["dated", "relative", "ordered"]
"""Times are seconds since 1970, seconds since any moment, or only the samples' numbers."""


@dataclass(frozen=True)
class Gpu:
    """What a log tells of a GPU besides its readings."""

    name: str | None = None
    bus_id: str | None = None
    uuid: str | None = None
    memory_total_bytes: int | None = None
    power_limit_w: float | None = None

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
        # The table shortens a long name to its beginning and three dots.
        starts = [(name or "").partition("...")[0].strip().lower() for name in (self.name, other.name)]
        shorter, longer = sorted(starts, key=len)
        return not longer.startswith(shorter)


@dataclass
class Machine:
    """One host as one file shows it. Its name is empty if the file does not tell."""

    facts: HostFacts = field(default_factory=lambda: HostFacts(name=""))
    samples: dict[tuple[Table, str | int | None], Series] = field(default_factory=dict)
    """By table and device: an interface's name, a GPU's index, or None for the whole host."""
    timing: Timing = "dated"
    snapshots: list["Machine"] = field(default_factory=list)
    """The same samples one by one, if there are so few that each may be from another host."""
    gpus: dict[int, Gpu] = field(default_factory=dict)
    host_number: int = 0
    """Two machines of one file that have different numbers are different hosts."""

    def series(self, table: Table, device: str | int | None, columns: tuple[str, ...]) -> Series:
        if (table, device) not in self.samples:
            self.samples[table, device] = Series(columns)
        return self.samples[table, device]

    @property
    def span(self) -> Span | None:
        times_s = [series.time_s for series in self.samples.values() if len(series)]
        return (float(min(t.min() for t in times_s)), float(max(t.max() for t in times_s))) if times_s else None

    def has_other_gpus_than(self, other: "Machine") -> bool:
        return any(gpu.differs_from(other.gpus.get(index, gpu)) for index, gpu in self.gpus.items())

    def is_simultaneous_with(self, other: "Machine") -> bool:
        """Whether both sampled the same device during most of the shorter one's time."""
        if not (self.timing == other.timing == "dated" and self.samples.keys() & other.samples.keys()):
            return False
        spans = [span for span in (self.span, other.span) if span]
        if len(spans) < 2:
            return False
        overlap_s = min(end_s for _, end_s in spans) - max(start_s for start_s, _ in spans)
        return overlap_s > min(end_s - start_s for start_s, end_s in spans) / 2


@dataclass
class History:
    """Rows of the steps and evaluations tables, in order."""

    steps: list[Record] = field(default_factory=list)
    evaluations: list[Record] = field(default_factory=list)
    span: Span | None = None
    dated: bool = True
    in_epochs: bool = False
    """`step` counts epochs of an unknown number of steps."""


@dataclass(eq=False)
class Capture:
    summary: str
    machines: list[Machine] = field(default_factory=list)
    history: History = field(default_factory=History)
    ranks: int | None = None
    rank_hosts: list[str] = field(default_factory=list)
    """Every rank's host, or nothing."""
    parameters: int | None = None
    collectives: str | None = None
    precision: str | None = None
    on_gpus: bool = False
    config: dict[str, Any] = field(default_factory=dict)
    ending: tuple[Status, str] | None = None
    """How the job ended, if badly, and the sign of it."""
    notes: list[str] = field(default_factory=list)
    path: str = ""
    kind: str = ""
    host: str | None = None
    """As the user named it, with HOST=FILE."""


def uneven_notes(lines: int) -> list[str]:
    return [f"Left out {units.counted(lines, 'line')} whose columns are not the header's."] if lines else []
