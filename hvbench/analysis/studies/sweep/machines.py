"""The same test on other hosts and dates, and which of them are slower than their peers."""

import datetime
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from hvbench.analysis.studies.sweep.results import Repeats, RunResult, interval
from hvbench.analysis.studies.sweep.series import PLACE_AXES, axes_of, distinctions, key_of, without
from hvbench.rundir.sweep import digest

# The whole interval must lie below this share of a peer's speed. One run cannot show how much the next will differ.
SLOWER_BELOW, SINGLE_RUN_SLOWER_BELOW = 0.95, 0.9


@dataclass(frozen=True)
class _Entry:
    sweep: str
    test: str
    hardware: str
    software: str
    hosts: tuple[str, ...]
    repeats: Repeats

    @property
    def date(self) -> str:
        started_s = min(run.facts["started_s"] for run in self.repeats.runs)
        return f"{datetime.datetime.fromtimestamp(started_s, datetime.UTC):%Y-%m-%d %H:%M}"


def _test_axes(run: RunResult) -> dict[str, Any]:
    """What was really run: `auto` is another test on other hardware, and the data's path is no part of it."""
    used = {key: run.facts[key] for key in ("device", "precision")}
    data = {"data": "synthetic" if run.facts["synthetic_data"] else "real"}
    return without(axes_of(run.planned.point), (*PLACE_AXES, "data.path")) | used | data


def machine_comparison(results_by_sweep: dict[str, list[RunResult]]) -> list[dict[str, Any]]:
    """A row for each test, set of hosts and sweep. Slurm may put a point's repeats on different nodes."""
    groups = defaultdict(list)
    for sweep, results in results_by_sweep.items():
        for run in (run for run in results if run.speed):
            test = digest([key_of(_test_axes(run)), run.planned.point.slots])
            fingerprints = digest(run.facts["hardware"]), digest(run.facts["software"])
            groups[sweep, test, *fingerprints, tuple(sorted(run.facts["hosts"]))].append(run)
    by_test = defaultdict(list)
    for key, runs in groups.items():
        by_test[key[1]].append(_Entry(*key, Repeats(runs[0].planned.point, runs)))
    names = distinctions([_test_axes(entries[0].repeats.runs[0]) for entries in by_test.values()])
    return [
        _row(entry, ", ".join(words), [peer for peer in entries if peer.hardware == entry.hardware])
        for words, entries in zip(names, by_test.values(), strict=True)
        for entry in sorted(entries, key=lambda entry: (entry.hardware, entry.hosts, entry.date))
    ]


def _row(entry: _Entry, name: str, alike: list[_Entry]) -> dict[str, Any]:
    point, speed, facts = entry.repeats.point, entry.repeats.speed, entry.repeats.runs[0].facts
    return {
        "test": name,
        "test_fingerprint": entry.test,
        **{key: getattr(point, key) for key in ("ranks", "engine", "exchange", "partition", "unit")},
        "hosts": list(entry.hosts),
        "sweep": entry.sweep,
        "date": entry.date,
        "repeats": len(entry.repeats.runs),
        **interval("speed", speed.mean, speed),
        "hardware_fingerprint": entry.hardware,
        "software_fingerprint": entry.software,
        **{key: facts[key] for key in ("hardware", "memory_bytes", "software", "synthetic_data")},
        "other_nodes": _against(entry, [peer for peer in alike if peer.hosts != entry.hosts]),
        "other_dates": _against(entry, [peer for peer in alike if peer.hosts == entry.hosts and peer is not entry]),
    }


def _against(entry: _Entry, peers: list[_Entry]) -> dict[str, Any] | None:
    """Their median. Of two in the middle it is the slower, so that one lucky peer flags nobody."""
    if not peers:
        return None
    peer = sorted(peers, key=lambda peer: peer.repeats.speed.mean)[(len(peers) - 1) // 2]
    own, other = entry.repeats.speed, peer.repeats.speed
    ratio = interval("ratio", own.mean / other.mean, own, other)
    is_repeated = min(len(entry.repeats.runs), len(peer.repeats.runs)) > 1
    return ratio | {
        "slower": ratio["ratio_high"] < (SLOWER_BELOW if is_repeated else SINGLE_RUN_SLOWER_BELOW),
        "peers": len(peers),
        "median_hosts": list(peer.hosts),
        "median_date": peer.date,
        "same_software": peer.software == entry.software,
    }
