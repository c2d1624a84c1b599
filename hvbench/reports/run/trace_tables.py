"""The tables on what a profiler's trace showed."""

from hvbench import units
from hvbench.analysis.measures.gpu_time import GpuShares, GpuTime
from hvbench.analysis.report import RunReport
from hvbench.reports.outline import Table
from hvbench.rundir.manifest import NamedTime

_MAX_RANK_ROWS = 16
_MAX_NAME_LETTERS = 70


def trace_tables(facts: RunReport) -> list[Table]:
    tables = [_gpu_time(facts.gpu_time)] if facts.gpu_time else []
    if facts.profile:
        overlap = "An annotation may lie inside another, so these can overlap."
        tables += [
            _named_times("The longest kernels", ["Kernel", "In a step"], facts.profile.kernels),
            _named_times("The longest collectives", ["Collective", "Exposed in a step"], facts.profile.collectives),
            _named_times("Where the GPU idles", ["The host is in", "Idle in a step"], facts.profile.idle_in, overlap),
        ]
    return tables


def _gpu_time(time: GpuTime) -> Table:
    rows = []
    if len(time.by_rank) <= _MAX_RANK_ROWS:
        rows = [[str(rank), *_percentages(shares)] for rank, shares in time.by_rank.items()]
    if len(time.by_rank) > 1:
        rows.append(["mean", *_percentages(time.mean)])
    header = ["Rank", "Compute", "Exposed exchange", "Idle", "All exchange", "Host in the loader"]
    return Table("What the GPU does in a step", header, rows, is_main=True)


def _percentages(shares: GpuShares) -> list[str]:
    parts = (shares.compute, shares.exposed_exchange, shares.idle, shares.exchange, shares.loader)
    return [units.percent(part, decimals=1) for part in parts]


def _named_times(title: str, header: list[str], times: list[NamedTime], note: str = "") -> Table:
    rows = [[_shortened(time.name), units.duration(time.seconds), units.figure(time.calls)] for time in times]
    return Table(title, [*header, "Calls"], rows, note)


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LETTERS else f"{name[: _MAX_NAME_LETTERS - 1]}…"
