"""The run directory's tables: append-only CSV files, each with one writer. An empty cell is a reading not taken."""

import csv
import enum
import io
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

Row = Mapping[str, float | str | None]

PHASES = ("input_s", "compute_s", "wait_s", "update_s", "other_s")
PARTS_OF_OTHER = ("user_code_s", "gc_s", "compile_s")
TEXT_COLUMNS = frozenset({"split", "name", "bleu_signature", "state", "through_tables", "own_address"})
# Analysis leaves out at most this many first steps of a launch; the agent samples at the end of each.
MAX_WARMUP_STEPS = 10


class Kind(enum.Enum):
    EVENTS = "events"
    """Each row is something that the job did, such as a step or a save."""
    SAMPLES = "samples"
    """Each row is a reading of a host's hardware or processes at one moment."""


@dataclass(frozen=True)
class Table:
    name: str
    kind: Kind
    columns: tuple[str, ...]
    counters: frozenset[str]
    """The columns that only ever rise, until they wrap."""
    key: str | None
    """In a table of samples, the column that tells a host's devices or processes apart. None if it has only one."""


def _events(name: str, columns: str) -> Table:
    return Table(name=name, kind=Kind.EVENTS, columns=tuple(columns.split()), counters=frozenset(), key=None)


def _samples(name: str, columns: str, key: str | None = None) -> Table:
    """A table of samples. A star in `columns` marks a counter."""
    names = tuple(columns.replace("*", "").split())
    counters = frozenset(column.removesuffix("*") for column in columns.split() if column.endswith("*"))
    return Table(name=name, kind=Kind.SAMPLES, columns=names, counters=counters, key=key)


STEPS = _events(
    "steps",
    f"""time_s step rank step_s {" ".join(PHASES)} examples target_tokens exchanged_bytes flops
    loss global_loss learning_rate gradient_norm loss_scale skipped compute_cpu_s wait_cpu_s span_steps allreduce_s
    overlap_s overlap_window_s overlap_cpu_s update_cpu_s user_code_s user_code_cpu_s xla_compiled gc_s compile_s
    input_cpu_s loader_cpu_s input_values passes exchanges small_collectives small_wait_s sampled_from
    loader_starts loader_s kernel_s gpu_idle_s launch_idle_s buffer_wait_s""",
)
EVALUATIONS = _events(
    "evaluations",
    """time_s step duration_s split examples loss cross_entropy accuracy bleu bleu_signature auc wmape sparse_accuracy
    through_tables dense_loss dense_accuracy dense_auc dense_wmape rank""",
)
SAVES = _events("saves", "time_s step duration_s name writing_s rank")
CPU = _samples("cpu", "time_s busy_s* idle_s* iowait_s* steal_s* memory_used_bytes memory_available_bytes")
CGROUP = _samples("cgroup", "time_s periods* throttled_periods* throttled_s* memory_bytes memory_held_bytes")
PROCESSES = _samples(
    "processes",
    "time_s rank user_s* system_s* rss_bytes state allowed_cores thread_running_s* thread_queued_s*",
    key="rank",
)
DISK = _samples("disk", "time_s read_bytes* written_bytes* free_bytes")
NICS = _samples("nics", "time_s name sent_bytes* received_bytes* errors* drops*", key="name")
INFINIBAND = _samples("infiniband", "time_s name sent_bytes* received_bytes* errors* send_wait_ticks*", key="name")
CONNECTIONS = _samples(
    "connections",
    "time_s name sent_bytes* queued_bytes round_trip_s receiver_limited_s* retransmissions*",
    key="name",
)
PEERS = _samples(
    "peers",
    """time_s name own_address sent_bytes* queued_bytes round_trip_s receiver_limited_s* retransmissions* packets*
    needless_retransmissions* recent_round_trip_s delivery_bytes_per_s busy_s*""",
    key="name",
)
GPUS = _samples(
    "gpus",
    """time_s index utilization_pct memory_activity_pct memory_used_bytes power_w energy_j* temperature_c
    sm_clock_mhz memory_clock_mhz throttle_reasons pcie_sent_bytes* pcie_received_bytes*
    nvlink_sent_bytes* nvlink_received_bytes* sm_activity_pct sm_occupancy_pct tensor_activity_pct""",
    key="index",
)
ENERGY = _samples("energy", "time_s name energy_j*", key="name")
SIDECAR = _samples("sidecar", "time_s cpu_s* rss_bytes")

TABLES = (
    STEPS,
    EVALUATIONS,
    SAVES,
    CPU,
    CGROUP,
    PROCESSES,
    DISK,
    NICS,
    INFINIBAND,
    CONNECTIONS,
    PEERS,
    GPUS,
    ENERGY,
    SIDECAR,
)


def stored_loss(loss: float | None) -> float | None:
    """A loss as it is stored. NaN becomes infinity, because it would read back as a loss that was not logged."""
    if loss is not None and math.isnan(loss):
        return math.inf
    return loss


class TableWriter:
    """Adds rows to one file. Each append is one unbuffered write, so a kill loses at most the end of the last line."""

    def __init__(self, folder: Path, table: Table, suffix: str = "") -> None:
        self._path = folder / f"{table.name}{suffix}.csv"
        self._columns = table.columns
        self._file: io.FileIO | None = None
        self._unwritten = (",".join(table.columns) + "\n").encode()

    def append(self, rows: Iterable[Row]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in rows:
            writer.writerow([stored_cell(column, row.get(column)) for column in self._columns])
        if text.tell() == 0:
            return
        if self._file is None:
            self._file = self._path.open("ab", buffering=0)
        # A full disk can take half a line. Its rest goes first next time, or two lines would fuse.
        pending = self._unwritten + text.getvalue().encode(errors="backslashreplace")
        written_bytes = self._file.write(pending)
        self._unwritten = pending[written_bytes:]

    def close(self) -> None:
        if self._file:
            self._file.close()


def stored_cell(column: str, value: float | str | None) -> float | str | None:
    """A value as it is stored: times to the microsecond, and other fractions to ten digits."""
    if not isinstance(value, float):
        return value
    if column.endswith("_s"):
        return round(value, 6)
    return f"{value:.10g}"
