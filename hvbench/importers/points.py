"""The table of points, as people write it and as spreadsheets save it. docs/predict.md has its columns."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.options import MAX_RANKS
from hvbench.importers.parsing import values
from hvbench.importers.parsing.plain_table import PlainTable
from hvbench.importers.source import Source
from hvbench.rundir.points import Choice, PointRow

MAX_TABLE_BYTES = 20_000_000
MAX_MEASURED_ROWS = 100_000
MAX_ASKED_ROWS = 10_000
MAX_BATCH = 10**9
MAX_ACCUMULATION = 65_536
MAX_PRICE = 1e9
_MAX_NAME_LETTERS = 100
_SIZE_COLUMNS = ("hosts", "ranks")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CURRENCY = re.compile(r"^[$€£¥]\s*|\s*[$€£¥]$")
_COMMA_IN_DOUBT = re.compile(r"[1-9]\d{0,2},\d{3}")
_POINTS_FOR_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3}){2,}")
_PLAIN_SECONDS = re.compile(r"(?P<number>[^a-z]*\d) ?s?", re.IGNORECASE)
_TRANSPORTS = {
    **dict.fromkeys(("tcp", "socket", "sockets"), "tcp"),
    **dict.fromkeys(("rdma", "ib", "infiniband", "roce", "efa"), "rdma"),
}


@dataclass
class PointTable:
    path: Path
    rows: list[PointRow] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    untimed_lines: list[int] = field(default_factory=list)
    """The rows of a table of measurements that were left out because they have no step."""


def _count(most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        value = values.coarse_number(text)
        if value is None or not (1 <= value <= most and value.is_integer()):
            raise ValueError(f"{text[:40]} is not a whole number from 1 to {most:,}")
        return int(value)

    return read


def _between(least: float, most: float, value: float | None, text: str) -> float:
    if value is None or not least <= value <= most:
        raise ValueError(f"{text[:40]} is outside {least:,.6g} to {most:,.0f}")
    return value


def _seconds(text: str) -> float:
    plain = _PLAIN_SECONDS.fullmatch(text)
    seconds = values.fraction(plain["number"]) if plain else units.seconds(text, "the value")
    return _between(1e-6, 1e6, seconds, text)


def _price(text: str) -> float:
    has_words = any(map(str.isalpha, text))
    price = units.price(text, "the value") if has_words else values.fraction(_CURRENCY.sub("", text))
    return _between(0, MAX_PRICE, price, text)


def _size_bytes(text: str) -> float:
    if _POINTS_FOR_THOUSANDS.fullmatch(text):
        text = text.replace(".", "")
    size = units.size_bytes(text, "the value") if text[-1].isalpha() else values.coarse_number(text)
    return _between(4, 1e14, size, text)


def _link(text: str) -> float:
    return units.link_bits_per_s(text, "the value")


def _one_of(meanings: dict[str, str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in meanings:
            raise ValueError(f"{text[:40]!r} is not {' or '.join(dict.fromkeys(meanings.values()))}")
        return meanings[text.lower()]

    return read


_READERS: dict[str, Callable[[str], Any]] = {
    "hosts": _count(MAX_RANKS),
    "ranks": _count(MAX_RANKS),
    "batch": _count(MAX_BATCH),
    "accumulation": _count(MAX_ACCUMULATION),
    "link": _link,
    "transport": _one_of(_TRANSPORTS),
    "gradient_bytes": _size_bytes,
    "name": lambda text: text[:_MAX_NAME_LETTERS],
    "price_per_host_hour": _price,
    "step_s": _seconds,
    "collectives": _one_of({name: name for name in ("nccl", "gloo", "mpi")}),
}


def read_measured_points(path: Path) -> PointTable:
    """A table of steps that were measured."""
    table = _read(path, required=(*_SIZE_COLUMNS, "step_s"), ignored=(), most_rows=MAX_MEASURED_ROWS)
    table.untimed_lines = [row.line for row in table.rows if row.step_s is None]
    table.rows = [row for row in table.rows if row.step_s is not None]
    if not table.rows:
        raise UserError(f"{path} has no row with a step_s. Give a table of points to predict for with --at.")
    return table


def read_asked_points(path: Path) -> PointTable:
    """A table of choices, of which each gives its hosts, its ranks or both."""
    return _read(path, required=(), ignored=("step_s", "collectives"), most_rows=MAX_ASKED_ROWS)


def _read(path: Path, required: tuple[str, ...], ignored: tuple[str, ...], most_rows: int) -> PointTable:
    source = Source(path)
    plain = _plain_table(source)
    for name in required:
        if name not in plain.names:
            raise UserError(f"{path} has no column {name}. A table of points needs hosts, ranks and step_s in seconds.")

    table = PointTable(path, ignored_columns=plain.unknown_names)
    read_names = [name if name in _READERS and name not in ignored else None for name in plain.names]
    for line, cells, _ in plain.rows():
        try:
            found = _read_cells(read_names, cells, plain.delimiter)
            table.rows.append(_row(line, found, needs_both_sizes=bool(required)))
        except ValueError as error:
            raise source.fault(line, error) from None
        if len(table.rows) > most_rows:
            raise UserError(f"{path} has over {most_rows:,} rows, which is the limit.")
    if not table.rows:
        raise UserError(f"{path} has a header and no rows.")
    return table


def _plain_table(source: Source) -> PlainTable:
    path = source.path
    if source.head.startswith(_WORKBOOK_STARTS):
        raise UserError(f"{path} is a workbook or an archive. Save the table as CSV.")
    if source.size_bytes > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over {units.size(MAX_TABLE_BYTES)}, the limit for a table of points.")
    plain = PlainTable.of(source, _READERS, fits=lambda names: not names.isdisjoint(_SIZE_COLUMNS))
    if plain is None:
        raise UserError(f"{path} is no table of points: it has no header that names the columns hosts and ranks.")
    return plain


def _read_cells(names: list[str | None], cells: list[str], delimiter: str) -> dict[str, Any]:
    if any(cells[len(names) :]):
        hint = "; write decimals with a point, and numbers without commas" if delimiter == "," else ""
        raise ValueError(f"it has {len(cells)} cells, and the header has {len(names)}{hint}")
    found = {}
    for name, cell in zip(names, cells, strict=False):
        if name is None or values.is_not_taken(cell) or cell.lower() in ("nan", "null", "none"):
            continue
        try:
            if name == "price_per_host_hour" and delimiter == "," and _COMMA_IN_DOUBT.search(cell) and "." not in cell:
                raise ValueError(f"the comma in {cell[:40]} may mark thousands or decimals")
            found[name] = _READERS[name](cell)
        except (ValueError, UserError) as error:
            raise ValueError(f"in the column {name}, {str(error)[:200].rstrip('.')}") from None
    return found


def _row(line: int, cells: dict[str, Any], needs_both_sizes: bool) -> PointRow:
    missing = [name for name in _SIZE_COLUMNS if name not in cells]
    if len(missing) == len(_SIZE_COLUMNS) or (missing and needs_both_sizes):
        raise ValueError(f"it has no {' and no '.join(missing)}")
    if not missing and cells["hosts"] > cells["ranks"]:
        raise ValueError(f"it has {cells['hosts']} hosts for {cells['ranks']} ranks; ranks counts those of all hosts")
    step_s = cells.pop("step_s", None)
    collectives = cells.pop("collectives", None)
    link_bits_per_s = cells.pop("link", None)
    return PointRow(line, Choice(link_bits_per_s=link_bits_per_s, **cells), step_s, collectives)
