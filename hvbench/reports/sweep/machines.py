"""The comparison of hosts and dates, in sentences and tables."""

from collections import Counter

from hvbench import units
from hvbench.analysis.studies.sweep.machines import AgainstPeers, ComparedResult
from hvbench.analysis.studies.sweep.runs import MachineHardware
from hvbench.reports.intervals import interval_text
from hvbench.reports.outline import Headline, Table
from hvbench.reports.sweep.wording import UNIT_LABELS, date_text, point_title

_MOST_SLOW_RESULTS_TOLD = 12
_MOST_HOSTS_LISTED = 4


def test_title(row: ComparedResult) -> str:
    return point_title(row.test, row.result.repeats.point)


def hosts_text(row: ComparedResult) -> str:
    return ", ".join(row.result.setup.hosts)


def slow_kinds(row: ComparedResult) -> list[str]:
    """Whether the result is slow for its "node", its "date", both or neither."""
    kinds = []
    if row.is_slow_node:
        kinds.append("node")
    if row.is_slow_date:
        kinds.append("date")
    return kinds


def peers_verdict(rows: list[ComparedResult]) -> Headline | None:
    """Which results are slower than their peers. There is no verdict if no result has a peer."""
    with_peers = sum(bool(row.other_nodes or row.other_dates) for row in rows)
    if not with_peers:
        return None
    slow_rows = [row for row in rows if row.is_slow]
    details = [text for row in slow_rows for text in _slowness_texts(row)][:_MOST_SLOW_RESULTS_TOLD]
    details.append(f"{with_peers} of {units.counted(len(rows), 'result')} had a peer.")
    if not slow_rows:
        return Headline("None is clearly slower than its peers", " ".join(details))
    culprits = dict.fromkeys(_culprit(row) for row in slow_rows)
    return Headline(f"Slower than its peers: {'; '.join(culprits)}", " ".join(details))


def _culprit(row: ComparedResult) -> str:
    if row.is_slow_date:
        return f"{hosts_text(row)} on {date_text(row.result.started_s)}"
    return hosts_text(row)


def _slowness_texts(row: ComparedResult) -> list[str]:
    texts = []
    if row.other_nodes and row.other_nodes.slower:
        texts.append(_slowness_text(row, row.other_nodes, ", ".join(row.other_nodes.median.setup.hosts)))
    if row.other_dates and row.other_dates.slower:
        texts.append(_slowness_text(row, row.other_dates, date_text(row.other_dates.median.started_s)))
    return texts


def _slowness_text(row: ComparedResult, against: AgainstPeers, peer_name: str) -> str:
    software = "" if against.same_software else ", with other software"
    return (
        f"{test_title(row)} on {hosts_text(row)}, {date_text(row.result.started_s)}: "
        f"{interval_text(against.ratio, units.percent)} of the speed on {peer_name}{software}."
    )


def hosts_and_dates_table(rows: list[ComparedResult], *, is_main: bool) -> Table:
    header = ["Test", "Hosts", "Date, UTC", "Runs", "Speed", "Flag", "Hardware", "Software"]
    note = "In brackets: 95% intervals. Peers ran the same test on hardware with the same fingerprint."
    return Table("Hosts and dates", header, [_cells(row) for row in rows], note, is_main)


def _cells(row: ComparedResult) -> list[str]:
    setup = row.result.setup
    repeats = row.result.repeats
    hosts = units.listed(setup.hosts, _MOST_HOSTS_LISTED)
    if repeats.point.partition:
        hosts += f" ({repeats.point.partition})"
    return [
        test_title(row),
        hosts,
        date_text(row.result.started_s),
        str(len(repeats.runs)),
        f"{interval_text(repeats.speed_interval)} {UNIT_LABELS[repeats.point.unit]}",
        ", ".join(f"slow {kind}" for kind in slow_kinds(row)),
        setup.hardware_fingerprint,
        setup.software_fingerprint,
    ]


def hardware_text(machines: list[MachineHardware]) -> str:
    """Describe some machines, and count those that are alike."""
    counts = Counter(_machine_text(machine) for machine in machines)
    return "; ".join(text if count == 1 else f"{count} machines with {text}" for text, count in counts.items())


def _machine_text(machine: MachineHardware) -> str:
    gpus = [f"{count} × {name or 'unnamed GPU'}" for name, count in Counter(machine.gpus).items()]  # noqa: RUF001
    cores = f"{units.figure(machine.usable_cores)} of {units.figure(machine.cores)} cores"
    return ", ".join([machine.cpu or "unnamed CPU", cores, *gpus])


def fingerprint_tables(rows: list[ComparedResult]) -> list[Table]:
    """What each fingerprint stands for."""
    hardware = {row.result.setup.hardware_fingerprint: row.result.summary for row in rows}
    software = {row.result.setup.software_fingerprint: row.result.summary for row in rows}
    hardware_rows = [
        [fingerprint, hardware_text(summary.hardware), units.size(summary.memory_bytes)]
        for fingerprint, summary in hardware.items()
    ]
    software_rows = [[fingerprint, ", ".join(summary.software)] for fingerprint, summary in software.items()]
    return [
        Table("Hardware", ["Fingerprint", "What", "Memory"], hardware_rows),
        Table("Software", ["Fingerprint", "Versions"], software_rows),
    ]
