"""The comparison of hosts and dates as plain text. It is all of the report on a folder of sweeps."""

import shlex
from collections import Counter
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.outline import Outline, Table
from hvbench.reports.sweep.wording import UNIT_LABELS, listed, method, with_interval

Rows = list[dict[str, Any]]
_PEERS = {"other_nodes": "node", "other_dates": "date"}


def folder_outline(findings: Findings) -> Outline:
    rows, sweeps = findings["machines"], findings["sweeps"]
    (answer,) = answers(rows) or [
        {"answer": "Nothing to compare yet.", "detail": "No test ran twice on the same kind of hardware."}
    ]
    figures = {
        "Sweeps": len(sweeps),
        "Tests": len({row["test_fingerprint"] for row in rows}),
        "Hosts": len({host for row in rows for host in row["hosts"]}),
        "Flagged results": sum(bool(flags(row)) for row in rows),
    }
    listing = [
        [own["name"], units.clock_time(own["created_s"]), own["status"], shlex.join(next(iter(own["commands"]), []))]
        for own in sweeps
    ]
    synthetic = list(dict.fromkeys(row["test"] for row in rows if row["synthetic_data"]))
    return Outline(
        title=findings["name"],
        status="complete" if all(own["status"] == "complete" for own in sweeps) and sweeps else "incomplete",
        subtitle=f"{units.counted(len(sweeps), 'sweep')}, compared across hosts and dates",
        notices=[f"{own['name']} is left out. {own['cause']}" for own in findings["left_out"]]
        + [f"On synthetic data, so timing is valid and quality is not: {listed(synthetic)}."] * bool(synthetic),
        figures=[(label, f"{count:,}") for label, count in figures.items()],
        verdict=(answer["answer"].removesuffix("."), answer["detail"]),
        lesser_causes=[],
        answers=[],
        monitoring="",
        tables=[table for table in [comparison(rows, is_main=True)] if table.rows],
        appendix=[*fingerprints(rows), Table("Sweeps", ["Sweep", "Began", "Status", "Command"], listing)],
    )


def test_title(row: dict[str, Any]) -> str:
    return f"{row['test']}, {units.counted(row['ranks'], 'rank')}, {method(row)}"


def flags(row: dict[str, Any]) -> list[str]:
    return [kind for key, kind in _PEERS.items() if row[key] and row[key]["slower"]]


def answers(rows: Rows) -> list[dict[str, str]]:
    if not (compared := sum(any(row[key] for key in _PEERS) for row in rows)):
        return []
    flagged = [row for row in rows if flags(row)]
    who = dict.fromkeys(", ".join(row["hosts"]) + f" on {row['date']}" * ("date" in flags(row)) for row in flagged)
    details = [_slower(row, key) for row in flagged for key, kind in _PEERS.items() if kind in flags(row)]
    return [
        {
            "question": "Is a node or a date slower than its peers?",
            "answer": f"Slower than its peers: {'; '.join(who)}." if who else "None is clearly slower than its peers.",
            "detail": " ".join([*details[:12], f"{compared} of {units.counted(len(rows), 'result')} had a peer."]),
        }
    ]


def _slower(row: dict[str, Any], key: str) -> str:
    peer = row[key]
    other = f"on {peer['median_date']}" if key == "other_dates" else f"on {', '.join(peer['median_hosts'])}"
    return (
        f"{test_title(row)} on {', '.join(row['hosts'])}, {row['date']}: {with_interval(peer, 'ratio', units.percent)} "
        f"of the speed {other}{', with other software' * (not peer['same_software'])}."
    )


def comparison(rows: Rows, is_main: bool) -> Table:
    columns = {
        "Test": test_title,
        "Hosts": lambda row: listed(row["hosts"], 4) + f" ({row['partition']})" * bool(row["partition"]),
        "Date, UTC": lambda row: row["date"],
        "Runs": lambda row: str(row["repeats"]),
        "Speed": lambda row: f"{with_interval(row, 'speed')} {UNIT_LABELS[row['unit']]}",
        "Flag": lambda row: ", ".join(f"slow {kind}" for kind in flags(row)),
        "Hardware": lambda row: row["hardware_fingerprint"],
        "Software": lambda row: row["software_fingerprint"],
    }
    note = "In brackets: 95% intervals. Peers ran the same test on hardware with the same fingerprint."
    return Table(
        "Hosts and dates", list(columns), [[cell(r) for cell in columns.values()] for r in rows], note, is_main
    )


def hardware_words(row: dict[str, Any]) -> str:
    def words(machine: dict[str, Any]) -> str:
        gpus = [f"{count} × {name or 'unnamed GPU'}" for name, count in Counter(machine["gpus"]).items()]  # noqa: RUF001
        cores = f"{units.figure(machine['usable_cores'])} of {units.figure(machine['cores'])} cores"
        return ", ".join([machine["cpu"] or "unnamed CPU", cores, *gpus])

    machines = Counter(map(words, row["hardware"]))
    return "; ".join(f"{count} machines with " * (count > 1) + text for text, count in machines.items())


def fingerprints(rows: Rows) -> list[Table]:
    hardware = {row["hardware_fingerprint"]: [hardware_words(row), units.size(row["memory_bytes"])] for row in rows}
    software = {row["software_fingerprint"]: [", ".join(row["software"])] for row in rows}
    return [
        Table(title, ["Fingerprint", *header], [[key, *cells] for key, cells in found.items()])
        for title, header, found in (("Hardware", ["What", "Memory"], hardware), ("Software", ["Versions"], software))
        if found
    ]
