"""The checks of a cluster's files: the working directory, the data and the free space."""

import os
import tempfile
from pathlib import Path

from hvbench import units
from hvbench.doctor.check import Check, Outcome
from hvbench.doctor.host_questions import file_sizes, folder_facts
from hvbench.doctor.hosts import Connections, ask_all, differences
from hvbench.terminal import shell_words

_LOW_DISK_BYTES = 5e9
_NO_DISK_BYTES = 1e8


def working_directory_check(connections: Connections, rank_0_host: str) -> Check:
    name = "Working directory"
    here = Path.cwd()
    facts_by_host = ask_all(connections, folder_facts, str(here))
    missing = [host for host, facts in facts_by_host.items() if not facts.exists]
    if missing:
        advice = "Ranks there would start in the home directory: make it, or give every path in full."
        return Check(name, "problem", f"{here} does not exist on {', '.join(missing)}. {advice}")
    if rank_0_host in facts_by_host and not facts_by_host[rank_0_host].is_writable:
        detail = f"{here} cannot be written on {rank_0_host}, where rank 0 records. Give --run-dir."
        return Check(name, "warning", detail)
    if shell_words(here) != str(here):
        advice = "Use `python -m hvbench.launch`, which does, or start from another folder."
        return Check(name, "warning", f"{here}: horovodrun itself does not quote it for other hosts. {advice}")
    return Check(name, "ok", f"{here} exists on every host{_note_on_sharing(connections, here)}")


def _note_on_sharing(connections: Connections, folder: Path) -> str:
    """The end of a sentence that says whether all hosts see a file that this host makes in the folder."""
    if len(connections) == 1 or not os.access(folder, os.W_OK):
        return ""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".hvbench-doctor-") as file:
        listings = ask_all(connections, file_sizes, file.name)
    apart = [host for host, listing in listings.items() if listing is None]
    if apart:
        return f"; not shared with {', '.join(apart)}, so a run stays on rank 0's host"
    return " and is shared"


def data_check(connections: Connections, data: Path | None) -> Check:
    if data is None:
        return Check("Data", "warning", "not checked. Give --data PATH.")
    answers = ask_all(connections, file_sizes, str(data))
    listings = {host: listing for host, listing in answers.items() if listing}
    missing = [host for host in connections if host not in listings]
    if missing:
        return Check("Data", "problem", f"{data} is missing or empty on {', '.join(missing)}. Copy it there.")

    size_by_file = {}
    for listing in listings.values():
        size_by_file.update(listing)
    for file in sorted(size_by_file):
        found = differences({host: _size_in_words(listing.get(file)) for host, listing in listings.items()})
        if found:
            return Check("Data", "problem", f"{data / file} differs: {found}. Copy it again.")
    amount = f"{units.counted(len(size_by_file), 'file')}, {units.size(sum(size_by_file.values()))}"
    return Check("Data", "ok", f"{amount}, with the same names and sizes on every host")


def _size_in_words(size_bytes: int | None) -> str:
    return "missing" if size_bytes is None else f"{size_bytes:,} bytes"


def disk_check(connections: Connections) -> Check:
    facts_by_host = ask_all(connections, folder_facts, str(Path.cwd()))
    detail = ", ".join(f"{units.size(facts.free_bytes)} on {host}" for host, facts in facts_by_host.items())
    least_bytes = min(facts.free_bytes for facts in facts_by_host.values())
    if least_bytes >= _LOW_DISK_BYTES:
        return Check("Free disk", "ok", detail)
    outcome: Outcome = "problem" if least_bytes < _NO_DISK_BYTES else "warning"
    return Check("Free disk", outcome, f"{detail}. Checkpoints and records may not fit: free some, or give --run-dir.")
