"""The plain table of steps, which anyone can write from their own logs: a CSV with `step`, `rank` and `step_s`."""

import csv
import math
import re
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
from hvbench.importers.source import Line, NothingUsable, Source

MAX_TABLE_BYTES = 200_000_000
_REQUIRED = ("step", "rank", "step_s")
_PHASES = ("input_s", "compute_s", "wait_s", "update_s")
_DELIMITER = re.compile("[,;\t|]")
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


class _Table:
    def __init__(self, header: str) -> None:
        self._delimiter = max(",;\t|", key=header.count)
        self._names = [name.lower() for name in self._cells(header)]
        self._places = {name: self._names.index(name) for name in _READERS if name in self._names}
        self.columns = {name: array("d") for name in (*self._places, "line")}
        self.hosts: dict[int, str] = {}
        self.moved_ranks: set[int] = set()
        """Those that are on more than one host."""
        self.uneven_lines = 0
        self.ignored_names = [name for name in self._names if name and name not in (*_READERS, "host")]

    @property
    def repeated_names(self) -> list[str]:
        return [name for name in self._places if self._names.count(name) > 1]

    def take(self, line: Line) -> None:
        if self._delimiter not in line.text or not line.text.strip(",;\t|:- "):
            return
        cells = self._cells(line.text)
        if cells[0].lower() == self._names[0] and [cell.lower() for cell in cells] == self._names:
            return  # The header again, from files that were joined.
        if self._delimiter == "\t" and not line.may_be_cut:  # Empty cells at a line's end are stripped with the space.
            cells += [""] * (len(self._names) - len(cells))
        if len(cells) != len(self._names):
            self.uneven_lines += 1
            return
        row = {name: _READERS[name](cells[place]) for name, place in self._places.items()}
        if row["step"] is None or row["rank"] is None:
            raise ValueError("it lacks its step or its rank")
        if row["rank"] >= MAX_RANKS:
            raise ValueError(f"its rank is over the limit of {MAX_RANKS:,}")
        for name, value in row.items():
            self.columns[name].append(math.nan if value is None else value)
        self.columns["line"].append(line.number)
        if "host" in self._names and (host := cells[self._names.index("host")]) and not line.may_be_cut:
            rank = int(row["rank"])
            if self.hosts.get(rank, host) != host:
                self.moved_ranks.add(rank)
            self.hosts[rank] = host

    def _cells(self, text: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))]


def _names_in(line: str) -> set[str]:
    return {name.strip(" \"'") for name in _DELIMITER.split(line.lower())}


def _is_header(line: str) -> bool:
    names = _names_in(line)
    return "step" in names and not names.isdisjoint(("rank", "step_s", *_PHASES))


def recognises(source: Source) -> bool:
    return any(map(_is_header, source.opening.split("\n", 50)[:50]))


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
    if table.ignored_names:
        notes.append(f"These columns are not used: {units.listed(name[:40] for name in table.ignored_names)}.")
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
    lines = source.lines()
    header = next(line for line in lines if _is_header(line.text))
    missing = [name for name in _REQUIRED if name not in _names_in(header.text)]
    if missing:
        raise NothingUsable(
            f"{source.path} looks like a table of steps, but has no column {missing[0]}. "
            "It needs step, rank and step_s, which is in seconds."
        )
    line = header
    try:
        table = _Table(header.text)
        if table.repeated_names:
            raise ValueError(f"the column {table.repeated_names[0]} is there twice")
        if not set(_REQUIRED) <= set(table.columns):
            raise ValueError("the header does not have one delimiter between all its names")
        for line in lines:
            table.take(line)
    except (ValueError, csv.Error) as error:
        raise source.fault(line.number, error) from None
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
