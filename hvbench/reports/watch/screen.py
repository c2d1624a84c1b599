"""The screen of `hvbench watch`: a line on the run, its alerts, and a row for each host."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from hvbench import units
from hvbench.analysis.measures.missing import sum_of_known
from hvbench.analysis.measures.recent import RecentHost
from hvbench.analysis.measures.timing import RankTime
from hvbench.reports.labels import COLOURS, PHASE_LABELS, status_label
from hvbench.reports.outline import Bar, BarChart, BarPart
from hvbench.reports.text import text_bar
from hvbench.reports.watch.snapshot import Snapshot
from hvbench.terminal import printable, text_table

_SILENT_S = 10.0
_BAR_WIDTH = 20
_STEP_COLUMN = "Slowest rank's step"
_PHASE_CHARACTERS = {"other_s": "o", "input_s": "i", "compute_s": "#", "wait_s": ".", "update_s": "u"}
_BAR_PARTS = [BarPart(label, COLOURS[phase], _PHASE_CHARACTERS[phase]) for phase, label in PHASE_LABELS.items()]


def screen(snapshot: Snapshot, max_hosts: int | None = None) -> Group:
    """One frame. If there are more than `max_hosts`, it shows those that are most likely to be at fault."""
    all_hosts = snapshot.activity.hosts
    hosts = all_hosts
    if max_hosts is not None and len(hosts) > max_hosts:
        hosts = sorted(hosts, key=lambda host: (not _is_silent(host, snapshot), _least_wait_s(host)))[:max_hosts]
    rows = [_cells(host, snapshot) for host in hosts]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    table = text_table(titles, [[row[title] for title in titles] for row in rows])

    notes = []
    if _STEP_COLUMN in titles:
        notes.append("  ".join(f"{part.character} {part.label}" for part in _BAR_PARTS))
    if len(hosts) < len(all_hosts):
        notes.append(f"{len(hosts)} of {len(all_hosts)} hosts: the silent ones, then those that the others wait for.")
    alerts = [Text(printable(alert.summary), "yellow") for alert in snapshot.alerts]
    return Group(Text(printable(_headline(snapshot)), "bold"), *alerts, table, *(Text(note, "dim") for note in notes))


def _headline(snapshot: Snapshot) -> str:
    activity = snapshot.activity
    status = status_label(snapshot.status, [alert.kind for alert in snapshot.alerts])
    parts = [f"{snapshot.name}: {status}"]
    if activity.steps:
        planned = f"/{snapshot.planned_steps:,}" if snapshot.planned_steps else ""
        parts.append(f"step {activity.steps:,}{planned}")
    if activity.step_s:
        parts.append(f"{units.duration(activity.step_s)}/step")
    if activity.loss is not None:
        parts.append(f"loss {activity.loss:.4f}")
    if snapshot.remaining_s:
        parts.append(f"ETA {units.duration(snapshot.remaining_s)}")
    if snapshot.synthetic_data:
        parts.append("synthetic data")
    if snapshot.message and snapshot.status != "failed":  # A failure's message is an alert.
        parts.append(snapshot.message)
    return "  ".join(parts)


def _cells(host: RecentHost, snapshot: Snapshot) -> dict[str, str | Text]:
    """A host's row, by the title of each column."""
    return {
        "Host": host.name,
        _STEP_COLUMN: _step_bar(host),
        "Cores": units.figure(None if host.cores_busy is None else round(host.cores_busy, 1)),
        "Memory": units.size(host.memory_used_bytes),
        "Sent": units.bit_rate(host.sent_bytes_per_s),
        "Received": units.bit_rate(host.received_bytes_per_s),
        "GPUs": _gpus_text(host),
        "Silent for": units.duration(host.silent_s) if _is_silent(host, snapshot) else "",
    }


def _is_silent(host: RecentHost, snapshot: Snapshot) -> bool:
    if host.silent_s is None:
        return False
    return host.silent_s > max(_SILENT_S, 2 * (snapshot.activity.step_s or 0))


def _wait_s(rank: RankTime) -> float:
    return rank.phases.wait_s or 0.0


def _least_wait_s(host: RecentHost) -> float:
    """The wait of the host's slowest rank, which is the one that waits least."""
    return min(map(_wait_s, host.ranks), default=0.0)


def _step_bar(host: RecentHost) -> Text:
    if not host.ranks:
        return Text()
    slowest = min(host.ranks, key=_wait_s)
    phases_s = slowest.phases.parts()
    total_s = sum_of_known(phases_s.values())
    if not total_s or slowest.phases.compute_s is None:
        return Text()
    lengths_s = [phases_s[phase] or 0.0 for phase in PHASE_LABELS]
    bar = Bar(label=f"rank {slowest.rank}", lengths_s=lengths_s, total_s=total_s)
    return text_bar(BarChart(_STEP_COLUMN, _BAR_PARTS, [bar]), bar, _BAR_WIDTH).append(f" {bar.label}")


def _gpus_text(host: RecentHost) -> str:
    ranges = [
        _range_text([gpu.utilization_pct for gpu in host.gpus], "%"),
        _range_text([gpu.power_w for gpu in host.gpus], " W"),
        _range_text([gpu.temperature_c for gpu in host.gpus], " °C"),
    ]
    return "  ".join(text for text in ranges if text)


def _range_text(readings: Sequence[float | None], unit: str) -> str:
    """Such as "43 W" or "43-250 W". Empty if no reading was taken."""
    values = [round(reading) for reading in readings if reading is not None]
    if not values:
        return ""
    if min(values) == max(values):
        return f"{values[0]}{unit}"
    return f"{min(values)}-{max(values)}{unit}"
