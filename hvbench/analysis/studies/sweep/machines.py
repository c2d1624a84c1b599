"""The same test on other hosts and dates, and which results are slower than their peers.

A result's peers ran the same test on hardware with the same fingerprint.
"""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.speed import Interval, interval_of
from hvbench.analysis.studies.sweep.axes import PLACE_AXES, Axes, Distinction, axes_of, distinctions, key_of, without
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.runs import CountedRun, RunSummary
from hvbench.rundir.sweep import digest

# A result is slower if its whole interval lies below this share of a peer's speed.
_SLOWER_BELOW = 0.95
# One run cannot show how much the next will differ.
_SINGLE_RUN_SLOWER_BELOW = 0.9


class Setup(NamedTuple):
    """Which test ran where. Runs that agree in all of this are repeats of each other."""

    sweep: str
    test_fingerprint: str
    hardware_fingerprint: str
    software_fingerprint: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class HostsResult:
    """The runs of one test on one set of hosts in one sweep."""

    setup: Setup
    repeats: Repeats

    @property
    def started_s(self) -> float:
        return min(run.summary.started_s for run in self.repeats.runs)

    @property
    def summary(self) -> RunSummary:
        """The summary of the first run, whose hardware and software are those of all."""
        return self.repeats.runs[0].summary


@dataclass(frozen=True)
class AgainstPeers:
    """A result against the median of some of its peers."""

    ratio: Interval
    slower: bool
    peers: int
    median: HostsResult
    same_software: bool


@dataclass(frozen=True)
class ComparedResult:
    test: Distinction
    result: HostsResult
    other_nodes: AgainstPeers | None
    other_dates: AgainstPeers | None

    @property
    def is_slow_node(self) -> bool:
        return self.other_nodes is not None and self.other_nodes.slower

    @property
    def is_slow_date(self) -> bool:
        return self.other_dates is not None and self.other_dates.slower

    @property
    def is_slow(self) -> bool:
        return self.is_slow_node or self.is_slow_date


def compare_machines(runs_by_sweep: dict[str, list[CountedRun]]) -> list[ComparedResult]:
    """A row for each test, set of hosts and sweep. Slurm may put a point's repeats on different nodes."""
    runs_by_setup = defaultdict(list)
    for sweep, runs in runs_by_sweep.items():
        for run in runs:
            runs_by_setup[_setup_of(sweep, run)].append(run)
    results = [HostsResult(setup, Repeats(runs)) for setup, runs in runs_by_setup.items()]
    tests = list(grouped(results, lambda result: result.setup.test_fingerprint).values())
    names = distinctions([_test_axes(same_test[0].repeats.runs[0]) for same_test in tests])
    rows = []
    for name, same_test in zip(names, tests, strict=True):
        for result in sorted(same_test, key=_table_order):
            rows.append(_compared(name, result, same_test))
    return rows


def _setup_of(sweep: str, run: CountedRun) -> Setup:
    return Setup(
        sweep=sweep,
        test_fingerprint=digest([key_of(_test_axes(run)), run.planned.point.slots]),
        hardware_fingerprint=digest([dataclasses.asdict(machine) for machine in run.summary.hardware]),
        software_fingerprint=digest(run.summary.software),
        hosts=tuple(sorted(run.summary.hosts)),
    )


def _test_axes(run: CountedRun) -> Axes:
    """What was really run: `auto` is another test on other hardware, and the data's path is no part of a test."""
    planned = without(axes_of(run.planned.point), (*PLACE_AXES, "data.path"))
    used = {
        "device": run.summary.device,
        "precision": run.summary.precision,
        "data": "synthetic" if run.summary.synthetic_data else "real",
    }
    return planned | used


def _table_order(result: HostsResult) -> tuple[str, tuple[str, ...], float]:
    return result.setup.hardware_fingerprint, result.setup.hosts, result.started_s


def _compared(test: Distinction, result: HostsResult, same_test: list[HostsResult]) -> ComparedResult:
    hardware = result.setup.hardware_fingerprint
    peers = [other for other in same_test if other is not result and other.setup.hardware_fingerprint == hardware]
    on_other_hosts = [peer for peer in peers if peer.setup.hosts != result.setup.hosts]
    on_same_hosts = [peer for peer in peers if peer.setup.hosts == result.setup.hosts]
    return ComparedResult(
        test, result, other_nodes=_against(result, on_other_hosts), other_dates=_against(result, on_same_hosts)
    )


def _against(result: HostsResult, peers: list[HostsResult]) -> AgainstPeers | None:
    """Compare with the median peer. Of two in the middle it is the slower, so that one lucky peer flags nobody."""
    if not peers:
        return None
    median = sorted(peers, key=lambda peer: peer.repeats.speed.mean)[(len(peers) - 1) // 2]
    speed = result.repeats.speed
    ratio = interval_of(speed.mean / median.repeats.speed.mean, speed, median.repeats.speed)
    both_were_repeated = len(result.repeats.runs) > 1 and len(median.repeats.runs) > 1
    return AgainstPeers(
        ratio=ratio,
        slower=ratio.is_below(_SLOWER_BELOW if both_were_repeated else _SINGLE_RUN_SLOWER_BELOW),
        peers=len(peers),
        median=median,
        same_software=median.setup.software_fingerprint == result.setup.software_fingerprint,
    )
