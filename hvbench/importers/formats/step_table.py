"""The plain table of steps, which anyone can write from their own logs: a CSV with `step`, `rank` and `step_s`."""

import io
import math
from array import array
from collections.abc import Callable

import numpy as np
import pandas as pd

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, RankSteps
from hvbench.importers.format import Format
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.parsing import values
from hvbench.importers.parsing.notes import uneven_notes
from hvbench.importers.parsing.plain_table import PlainTable, Row, find_header
from hvbench.importers.source import NothingUsable, Source

MAX_TABLE_BYTES = 200_000_000
_REQUIRED = ("step", "rank", "step_s")
_PHASES = ("input_s", "compute_s", "wait_s", "update_s")
_MAX_COUNT = 1e15
_MAX_SECONDS = 1e6
# Phases that were each rounded, or timed by another clock, may add up to a little more than their step.
_MOST_OF_A_STEP = 1.1
_ROUNDING_S = 0.002


def _count(text: str) -> float | None:
    value = values.coarse_number(text)
    if value is not None and not (0 <= value < _MAX_COUNT and value.is_integer()):
        raise ValueError(f"{text[:40]} is not a count")
    return value


def _seconds(text: str) -> float | None:
    value = values.fraction(text)
    if value is not None and not -_ROUNDING_S <= value <= _MAX_SECONDS:
        raise ValueError(f"{text[:40]} is outside 0 to {_MAX_SECONDS:,.0f} seconds")
    return value and max(0.0, value)


def _loss(text: str) -> float | None:
    return math.inf if text.lower().lstrip("+-") in ("nan", "inf", "infinity") else values.fraction(text)


_READERS: dict[str, Callable[[str], float | None]] = {
    "step": _count,
    "rank": _count,
    "step_s": _seconds,
    **dict.fromkeys(_PHASES, _seconds),
    "loss": _loss,
    "examples": _count,
}
_KNOWN = (*_READERS, "host")


class _Table:
    def __init__(self, plain: PlainTable) -> None:
        self._names = plain.names
        self._has_tabs = plain.delimiter == "\t"
        self._places = {name: self._names.index(name) for name in _READERS if name in self._names}
        self.columns = {name: array("d") for name in (*self._places, "line")}
        self.hosts: dict[int, str] = {}
        self.moved_ranks: set[int] = set()
        """Those that are on more than one host."""
        self.uneven_lines = 0
        self.unknown_names = plain.unknown_names

    def take(self, row: Row) -> None:
        cells = row.cells
        if len(cells) == 1:  # Prose around the table.
            return
        if self._has_tabs and not row.may_be_cut:  # Editors strip the tabs of empty cells at a line's end.
            cells += [""] * (len(self._names) - len(cells))
        if len(cells) < len(self._names) or any(cells[len(self._names) :]):
            self.uneven_lines += 1
            return
        read = {name: _READERS[name](cells[place]) for name, place in self._places.items()}
        if read["step"] is None or read["rank"] is None:
            raise ValueError("it lacks its step or its rank")
        if read["rank"] >= MAX_RANKS:
            raise ValueError(f"its rank is over the limit of {MAX_RANKS:,}")
        for name, value in read.items():
            self.columns[name].append(math.nan if value is None else value)
        self.columns["line"].append(row.line)
        if "host" in self._names and (host := cells[self._names.index("host")]) and not row.may_be_cut:
            rank = int(read["rank"])
            if self.hosts.get(rank, host) != host:
                self.moved_ranks.add(rank)
            self.hosts[rank] = host


def _is_header(names: set[str]) -> bool:
    return "step" in names and not names.isdisjoint(("rank", "step_s", *_PHASES))


def recognises(source: Source) -> bool:
    return find_header(io.StringIO(source.opening), _KNOWN, _is_header) is not None


def read(source: Source, options: Options) -> Capture:
    if source.size_bytes > MAX_TABLE_BYTES:
        raise UserError(
            f"{source.path} is over {units.size(MAX_TABLE_BYTES)}, the limit for a table of steps. "
            "Import its beginning: cut it with `head`."
        )
    table = _table_in(source)
    frame = pd.DataFrame({name: np.array(column) for name, column in table.columns.items()})
    frame = frame[frame["step_s"] > 0]
    if frame.empty:
        cause = "its lines have other columns than its header" if table.uneven_lines else "has no step with a time"
        raise NothingUsable(f"{source.path} is a table of steps, but {cause}.")
    notes = uneven_notes(table.uneven_lines)
    _require_phases_within_steps(frame, source)
    if table.unknown_names:
        notes.append(
            f"These columns are not used: {units.listed(table.unknown_names)}. The known ones are {', '.join(_KNOWN)}."
        )
    is_repeated = frame.duplicated(["step", "rank"], keep=False)
    if table.moved_ranks and is_repeated.mean() > 0.5:
        raise UserError(
            f"{source.path} has the same steps of rank {min(table.moved_ranks)} on several hosts. "
            "Give each rank's number in the whole job, and not that on its host."
        )
    if is_repeated.any():
        notes.append("Some steps are there twice for a rank, as after a resume. The later line counts.")
    frame = frame.drop_duplicates(["step", "rank"], keep="last").drop(columns="line").sort_values(["step", "rank"])
    ranks = frame["rank"].nunique()
    return Capture(
        summary=f"{units.counted(frame['step'].nunique(), 'step')} of {units.counted(ranks, 'rank')}",
        rank_steps=RankSteps(frame, dated=False),
        host_of_rank=table.hosts,
        notes=notes,
    )


def _table_in(source: Source) -> _Table:
    plain = PlainTable.of(source, _KNOWN, _is_header)
    missing = [name for name in _REQUIRED if plain is None or name not in plain.names]
    if plain is None or missing:
        raise NothingUsable(
            f"{source.path} looks like a table of steps, but has no column {missing[0]}. "
            "It needs step, rank and step_s, which is in seconds."
        )
    table = _Table(plain)
    for row in plain.rows():
        try:
            table.take(row)
        except ValueError as error:
            raise source.fault(row.line, error) from None
    return table


def _require_phases_within_steps(frame: pd.DataFrame, source: Source) -> None:
    """Single steps may be out, as when a phase is booked to the next step. Most steps may not."""
    phases_s = frame[[phase for phase in _PHASES if phase in frame]].sum(axis=1)
    is_too_long = phases_s > _MOST_OF_A_STEP * frame["step_s"] + _ROUNDING_S
    if is_too_long.mean() > 0.5:
        first = frame[is_too_long].iloc[0]
        raise UserError(
            f"{source.path}, line {first['line']:,.0f}: The phases add up to {phases_s[is_too_long].iloc[0]:g}, and "
            f"step_s is {first['step_s']:g}. All must be in seconds, and the phases must not overlap."
        )


FORMAT = Format(kind="steps", description="a table of steps", recognises=recognises, read=read, is_whole_file=True)
