"""The run directory's tables: append-only CSV files, each with one writer. An empty cell is a reading not taken."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

Row = Mapping[str, float | str | None]

PHASES = ("input_s", "compute_s", "wait_s", "update_s", "other_s")
TEXT_COLUMNS = frozenset({"split", "name", "bleu_signature", "state", "through_tables"})
# Analysis leaves out at most this many first steps of a launch; the sidecar samples at the end of each.
MAX_WARMUP_STEPS = 10


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    counters: frozenset[str]
    """The columns that only ever rise, until they wrap."""

    @property
    def key(self) -> str | None:
        """In a table of samples, the column that tells a host's several sources apart."""
        return self.columns[1] if self.columns[1] in ("rank", "name", "index") else None


def _table(name: str, columns: str) -> Table:
    """A star marks a counter."""
    counters = frozenset(column[:-1] for column in columns.split() if column.endswith("*"))
    return Table(name, tuple(columns.replace("*", "").split()), counters)


STEPS = _table(
    "steps",
    f"""time_s step rank step_s {" ".join(PHASES)} examples target_tokens exchanged_bytes flops
    loss global_loss learning_rate gradient_norm loss_scale skipped compute_cpu_s wait_cpu_s span_steps allreduce_s
    overlap_s overlap_window_s overlap_cpu_s update_cpu_s user_code_s user_code_cpu_s xla_compiled""",
)
EVALUATIONS = _table(
    "evaluations",
    """time_s step duration_s split examples loss cross_entropy accuracy bleu bleu_signature auc wmape sparse_accuracy
    through_tables dense_loss dense_accuracy dense_auc dense_wmape""",
)
SAVES = _table("saves", "time_s step duration_s name writing_s")
CPU = _table("cpu", "time_s busy_s* idle_s* iowait_s* steal_s* memory_used_bytes memory_available_bytes")
CGROUP = _table("cgroup", "time_s periods* throttled_periods* throttled_s* memory_bytes")
PROCESSES = _table(
    "processes", "time_s rank user_s* system_s* rss_bytes state allowed_cores thread_running_s* thread_queued_s*"
)
DISK = _table("disk", "time_s read_bytes* written_bytes* free_bytes")
NICS = _table("nics", "time_s name sent_bytes* received_bytes* errors* drops*")
INFINIBAND = _table("infiniband", "time_s name sent_bytes* received_bytes* errors* send_wait_ticks*")
CONNECTIONS = _table(
    "connections", "time_s name sent_bytes* queued_bytes round_trip_s receiver_limited_s* retransmissions*"
)
GPUS = _table(
    "gpus",
    """time_s index utilization_pct memory_activity_pct memory_used_bytes power_w energy_j* temperature_c
    sm_clock_mhz memory_clock_mhz throttle_reasons pcie_sent_bytes* pcie_received_bytes*
    nvlink_sent_bytes* nvlink_received_bytes* sm_activity_pct sm_occupancy_pct tensor_activity_pct""",
)
ENERGY = _table("energy", "time_s name energy_j*")
SIDECAR = _table("sidecar", "time_s cpu_s* rss_bytes")

TABLES = (STEPS, EVALUATIONS, SAVES, CPU, CGROUP, PROCESSES, DISK, NICS, INFINIBAND, CONNECTIONS, GPUS, ENERGY, SIDECAR)


def stored_loss(loss: float | None) -> float | None:
    """NaN would read back as a loss that was not logged."""
    return math.inf if loss is not None and math.isnan(loss) else loss


class TableWriter:
    """Each append is one unbuffered write, so a kill loses at most the end of the last line."""

    def __init__(self, folder: Path, table: Table, suffix: str = "") -> None:
        self._path = folder / f"{table.name}{suffix}.csv"
        self._columns = table.columns
        self._file: io.FileIO | None = None
        self._unwritten = (",".join(table.columns) + "\n").encode()

    def append(self, rows: Iterable[Row]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([_cell(c, row.get(c)) for c in self._columns] for row in rows)
        if not text.tell():
            return
        self._file = self._file or self._path.open("ab", buffering=0)
        # A full disk can take half a line. Its rest goes first next time, or two lines would fuse.
        pending = self._unwritten + text.getvalue().encode(errors="backslashreplace")
        self._unwritten = pending[self._file.write(pending) :]

    def close(self) -> None:
        if self._file:
            self._file.close()


def _cell(column: str, value: float | str | None) -> float | str | None:
    if not isinstance(value, float):
        return value
    return round(value, 6) if column.endswith("_s") else f"{value:.10g}"
