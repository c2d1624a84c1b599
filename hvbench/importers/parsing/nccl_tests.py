"""The tables that nccl-tests prints, from NCCL 1's to today's, and an allreduce's table as a calibration."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hvbench.errors import UserError
from hvbench.importers.options import MAX_RANKS
from hvbench.importers.parsing import nccl_tests_json
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir.allreduce_traffic import ring_share
from hvbench.rundir.netbench_result import AllreduceTime, NetbenchResult

ALLREDUCE = "all_reduce"

# Markdown swallows the hash marks of a paste, and one release puts them before the rows too.
_MESSAGE = (
    r"#? *(?P<bytes>\d{1,13})\s+(?P<count>\d{1,13})\s+"
    r"(?P<type>u?int\d{0,2}|char|half|b?float(?:16|32|64)?|double|fp?8_?e\dm\d)"
    r"(?:\s+(?P<operation>sum|prod|max|min|avg|mulsum|none))?(?:\s+(?P<root>-?\d{1,5}))?"
)
_TIME = r"\d{1,9}(?:\.\d{1,3})?(?:e\+\d\d)?"
_RATE = r"\d{1,6}\.\d\d?"
_WRONG = r"N/A|\d{1,9}|\d(?:\.\d+)?e[-+]\d\d"
_ROW = re.compile(
    rf"{_MESSAGE}\s+(?P<time>{_TIME})\s+(?P<algbw>{_RATE})\s+(?P<busbw>{_RATE})\s+(?P<wrong>{_WRONG})"
    rf"(?:(?:\s+{_TIME}){{4}})?"  # The statistics of single iterations.
    rf"\s+(?P<time_in_place>{_TIME})\s+{_RATE}\s+{_RATE}(?:\s+(?P<wrong_in_place>{_WRONG})(?!\S)|\s*$)"
)
_START_OF_ROW = re.compile(_MESSAGE)
_HEADER = re.compile(r"#? *(?:size\s+count|bytes\s+N)\s+type\b.*\balgbw\s+busbw\b")
_SETTINGS = re.compile(r"#? *nThread \d+ nGpus \d+ .*?(?:\biters: \d+ )?iters: +(?P<repeats>\d{1,9})")
_DEVICE = re.compile(
    r"#? *(?:Rank|Device) +(?P<rank>\d{1,5}) +(?:Group +(?P<group>\d+) +)?(?:Pid +\d+ +)?"
    r"(?:on +(?P<host>\S+) +device|uses device|->) +\d+ +\[[\w:.]+\] *(?P<gpu>.*)"
)
_PROGRAM = re.compile(
    r"\b(all_reduce|all_gather|reduce_scatter|reduce|broadcast|alltoallv?|sendrecv|scatter|gather|hypercube)_(?:perf|test)"
)
_SIGN = re.compile(rf"^(?:{_HEADER.pattern}|{_SETTINGS.pattern}|{_ROW.pattern})", re.MULTILINE)

_RATE_ROUNDING = 0.005e9
# Below this rate, its two decimals say too little about the time.
_LEAST_EXACT_RATE = 0.1e9
_SMALL_MESSAGE_BYTES = 4096
# NCCL's own model takes 0.6 to 14 microseconds for each hop of a ring.
_LEAST_HOP_S = 1e-6


class Row(NamedTuple):
    size_bytes: int
    times_s: tuple[float, ...]
    """Out of place and in place."""
    algbw_bytes_per_s: float
    busbw_bytes_per_s: float
    may_be_allreduce: bool


class Bandwidth(NamedTuple):
    size_bytes: int
    bus_bytes_per_s: float


@dataclass
class Table:
    """What one start of a test program printed."""

    program: str | None = None
    """Such as `all_reduce`. Only recent releases and a pasted command tell it."""
    repeats: int = 0
    shows_cpu_time: bool = False
    host_of_rank: dict[int, str] = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)
    gpu_name: str | None = None
    rows: list[Row] = field(default_factory=list)

    @property
    def is_allreduce(self) -> bool:
        if self.program:
            return self.program == ALLREDUCE
        return all(row.may_be_allreduce for row in self.rows)

    @property
    def is_split(self) -> bool:
        """Whether NCCL_TESTS_SPLIT made groups of the ranks, which each ran the test by themselves."""
        return len(self.groups) > 1

    @property
    def ranks(self) -> int | None:
        """The ranks that are listed or, if a paste left some out, the only number that fits the bandwidths."""
        listed = max(self.host_of_rank, default=-1) + 1
        if self.is_split or not self.is_allreduce:
            return listed or None
        fitting = self._fitting_ranks()
        if listed in fitting:
            return listed
        return fitting[0] if len(fitting) == 1 else None

    @property
    def rank_hosts(self) -> list[str]:
        """Each rank's host. Empty unless all are listed."""
        ranks = range(self.ranks or 0)
        if self.host_of_rank.keys() != set(ranks):
            return []
        return [self.host_of_rank[rank] for rank in ranks]

    @property
    def largest(self) -> Bandwidth:
        """The bus bandwidth of the largest message."""
        size_bytes, times_s = max(self.times_by_size_s().items())
        ranks = self.ranks
        if ranks and self.is_allreduce and not self.is_split:
            # The time has more digits than the rate that is printed.
            return Bandwidth(size_bytes, ring_share(ranks) * size_bytes / statistics.median(times_s))
        rates = [row.busbw_bytes_per_s for row in self.rows if row.size_bytes == size_bytes]
        return Bandwidth(size_bytes, statistics.median(rates))

    def times_by_size_s(self) -> dict[int, list[float]]:
        """A size has several rows if several types or cycles were asked for."""
        times_s: dict[int, list[float]] = defaultdict(list)
        for row in self.rows:
            times_s[row.size_bytes] += row.times_s
        return times_s

    def _fitting_ranks(self) -> range:
        """Every number n for which the fastest row's busbw, as printed, is 2(n-1)/n times its algbw."""
        row = max(self.rows, key=lambda row: row.algbw_bytes_per_s)
        # From 1000 GB/s on, there is one decimal fewer.
        rounding = _RATE_ROUNDING * (10 if row.busbw_bytes_per_s >= 1e12 or row.algbw_bytes_per_s >= 1e12 else 1.01)
        if row.algbw_bytes_per_s <= rounding:
            return range(1, MAX_RANKS + 1)
        least_share = (row.busbw_bytes_per_s - rounding) / (row.algbw_bytes_per_s + rounding)
        most_share = (row.busbw_bytes_per_s + rounding) / (row.algbw_bytes_per_s - rounding)
        return range(int(_ranks_with_share(least_share)) + 1, int(_ranks_with_share(most_share)) + 1)


def _ranks_with_share(share: float) -> float:
    return min(2 / (2 - share), MAX_RANKS) if share < 2 else MAX_RANKS


def recognises(source: Source) -> bool:
    return bool(nccl_tests_json.SIGN.match(source.opening) or _SIGN.search(source.opening))


def read_tables(source: Source) -> list[Table]:
    """The tables that have rows, in the file's order. Raises NothingUsable if there is none."""
    tables = [Table()]
    interrupted = ""
    is_json = nccl_tests_json.SIGN.match(source.opening)
    for text in nccl_tests_json.printed_lines(source) if is_json else (line.text for line in source.lines()):
        row = _ROW.match(text) or _ROW.match(f"{interrupted} {text}")
        if row:
            interrupted = ""
            _add_row(tables[-1], row)
        elif " NCCL " in text:
            # A row is printed in parts, and NCCL's own messages can come between them.
            start = _START_OF_ROW.match(text)
            interrupted = start[0] if start else interrupted
        else:
            _take_heading(tables, text)
    tables = [table for table in tables if table.rows]
    if not tables:
        raise NothingUsable(
            f"{source.path} is the output of nccl-tests, but holds no whole row of times. "
            "The test failed or hung before its first message, or the file was cut off."
        )
    return tables


def _take_heading(tables: list[Table], text: str) -> None:
    program = None if "concluded" in text else _PROGRAM.search(text)
    settings = _SETTINGS.match(text)
    device = _DEVICE.match(text)
    header = _HEADER.match(text)
    if not (program or settings or device or header):
        return
    if tables[-1].rows:
        tables.append(Table())
    table = tables[-1]
    if device:
        table.host_of_rank[int(device["rank"])] = device["host"] or "localhost"
        table.groups.add(device["group"] or "0")
        table.gpu_name = table.gpu_name or device["gpu"] or None
    elif settings:
        table.repeats = int(settings["repeats"])
    elif header:
        table.shows_cpu_time = "cputime" in text
    elif program:
        table.program = program[1]


def _add_row(table: Table, row: re.Match[str]) -> None:
    size_bytes = int(row["bytes"])
    algbw_bytes_per_s = float(row["algbw"]) * 1e9
    times_s: tuple[float, ...] = (_seconds(row["time"]), _seconds(row["time_in_place"]))
    if table.shows_cpu_time:
        if algbw_bytes_per_s < _LEAST_EXACT_RATE:
            return
        times_s = (size_bytes / algbw_bytes_per_s,)
    if size_bytes and all(times_s):
        table.rows.append(
            Row(size_bytes, times_s, algbw_bytes_per_s, float(row["busbw"]) * 1e9, _may_be_allreduce(row))
        )


def _seconds(text: str) -> float:
    """Releases up to 2018 print milliseconds with three decimals, and later ones microseconds with fewer."""
    return float(text) * (1e-3 if re.fullmatch(r"\d+\.\d{3}", text) else 1e-6)


def _may_be_allreduce(row: re.Match[str]) -> bool:
    """Whether a row has none of the marks of the other collectives."""
    reduces = row["operation"] not in (None, "none")
    has_root = row["root"] not in (None, "-1")
    # reduce_scatter counts the elements of one rank's part.
    counts_all = int(row["count"]) * _element_bytes(row["type"]) == int(row["bytes"])
    # sendrecv cannot run in place, and so checks only its first result.
    checks_one_result = row["wrong"] != "N/A" and row["wrong_in_place"] == "N/A"
    return reduces and counts_all and not has_root and not checks_one_result


def _element_bytes(type_name: str) -> int:
    bits = re.search(r"\d+", type_name)
    if bits:
        return int(bits[0]) // 8
    return {"char": 1, "half": 2, "double": 8}.get(type_name, 4)


def main_table(tables: list[Table]) -> Table:
    """The table that says most about an exchange of gradients: the last allreduce of all ranks on the most ranks."""
    return max(reversed(tables), key=lambda table: (table.is_allreduce and not table.is_split, table.ranks or 0))


def is_nccl_tests(path: Path) -> bool:
    return recognises(Source(path))


def read_calibration(path: Path) -> NetbenchResult:
    """What `hvbench netbench` would have given on the cluster on which `all_reduce_perf` printed this file."""
    table = main_table(read_tables(Source(path)))
    if not table.is_allreduce:
        raise UserError(f"{path} times {table.program or 'another collective'}, not an allreduce. Run all_reduce_perf.")
    if table.is_split:
        raise UserError(f"{path} times {len(table.groups)} groups of ranks apart. Run it without NCCL_TESTS_SPLIT.")
    ranks = table.ranks
    if ranks == 1:
        raise UserError(
            f"{path} times a single rank. Build nccl-tests with MPI=1 and start it with mpirun, or give -g."
        )
    if ranks is None or not table.rank_hosts:
        raise UserError(f"{path} does not list all of its ranks. Keep every line that follows 'Using devices'.")
    sizes = [
        _allreduce_time(size_bytes, times_s, ranks, table.repeats)
        for size_bytes, times_s in sorted(table.times_by_size_s().items())
    ]
    return NetbenchResult(
        format="hvbench-netbench",
        ranks=ranks,
        hosts=list(dict.fromkeys(table.rank_hosts)),
        device="gpu",
        collectives="nccl",
        cycle_time_s=0.0,
        latency_s=_latency_s(sizes, ranks),
        sizes=sizes,
    )


def _allreduce_time(size_bytes: int, times_s: list[float], ranks: int, repeats: int) -> AllreduceTime:
    time_s = statistics.median(times_s)
    return AllreduceTime(
        bytes=size_bytes,
        repeats=repeats,
        time_s=time_s,
        low_s=min(times_s),
        high_s=max(times_s),
        cpu_s=0.0,  # Only an exchange on CPUs is judged by it.
        algbw_bytes_per_s=size_bytes / time_s,
        busbw_bytes_per_s=ring_share(ranks) * size_bytes / time_s,
    )


def _latency_s(sizes: list[AllreduceTime], ranks: int) -> float:
    """The time of a small message or, if none was timed, what the smallest took beyond its bytes at the best rate."""
    smallest = sizes[0]
    if smallest.bytes <= _SMALL_MESSAGE_BYTES:
        return smallest.time_s
    beyond_bytes_s = smallest.time_s - smallest.bytes / max(size.algbw_bytes_per_s for size in sizes)
    return min(max(beyond_bytes_s, 2 * (ranks - 1) * _LEAST_HOP_S), smallest.time_s)
