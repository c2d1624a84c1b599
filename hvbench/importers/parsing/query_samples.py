"""Turning batches of `nvidia-smi --query-gpu` rows into samples, a column at a time.

A column has few different cells, so each is parsed once, however many rows have it.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hvbench.importers.capture import Gpu
from hvbench.importers.parsing import query_fields
from hvbench.importers.parsing.columns import Coded, Column, combinations, split_columns
from hvbench.importers.parsing.gpu_log import COLUMNS, Samples, SeenGpu, rows_by_code
from hvbench.importers.parsing.origins import Origin
from hvbench.importers.parsing.query_rows import DIGITS_TO_ZERO, RowBatch, cells_of
from hvbench.importers.parsing.values import YEARS, epoch_s, number
from hvbench.importers.source import Source

_REMEMBERED_CELLS = 1 << 17
_TIMESTAMP_FORMAT = "%Y/%m/%d %H:%M:%S.%f"
_USUAL_TIME = b"0000/00/00 00:00:00.000"
# Lines never hold this character, so no cell does.
_SAFE_DELIMITER = "\x1f"
_PARSED_FIELDS = frozenset(
    [
        "timestamp",
        "index",
        *query_fields.READING_FIELDS,
        *query_fields.THROTTLE_FIELDS,
        *query_fields.BIT_OF_REASON_FIELD,
        *query_fields.DESCRIPTION_FIELDS,
    ]
)

_Parser = Callable[[str], float | None]


class _Fault(NamedTuple):
    row: int
    cause: ValueError


class _Cells:
    """The cells of a batch by field. What cannot be parsed is collected in `faults`."""

    def __init__(self, batch: RowBatch) -> None:
        self.count = len(batch.texts)
        self.faults: list[_Fault] = []
        self._columns = _columns_of(batch)

    def present(self, fields: Sequence[str]) -> list[str]:
        return [field for field in fields if field in self._columns]

    def texts(self, field: str) -> Coded:
        return self._columns[field].coded()

    def numbers(self, parsers: dict[str, _Parser]) -> np.ndarray:
        """Each row's value from the first of these fields that has one, or NaN."""
        found = np.full(self.count, np.nan)
        for field in self.present(list(parsers)):
            texts = self.texts(field)
            is_open = np.isnan(found)
            values = np.array(self._parsed(texts, parsers[field], is_open), float)
            found = np.where(is_open, values[texts.codes], found)
        return found

    def readings(self, column: str) -> np.ndarray:
        """A column of the gpus table."""
        found = self.numbers(_parsers_of(column))
        if column == "throttle_reasons":
            return np.where(np.isnan(found), self._bits_of_single_reasons(), found)
        return found

    def _bits_of_single_reasons(self) -> np.ndarray:
        bits = np.zeros(self.count, int)
        was_read = np.zeros(self.count, bool)
        for field in self.present(list(query_fields.BIT_OF_REASON_FIELD)):
            is_active = self.numbers({field: query_fields.is_active})
            was_read |= ~np.isnan(is_active)
            bits[is_active == 1] |= query_fields.BIT_OF_REASON_FIELD[field]
        return np.where(was_read, bits, np.nan)

    def gpus(self) -> Coded:
        descriptions = {field: self.texts(field) for field in self.present(query_fields.DESCRIPTION_FIELDS)}
        codes, first_rows = combinations([texts.codes for texts in descriptions.values()], self.count)
        rows = [{field: texts.of_row(row) for field, texts in descriptions.items()} for row in first_rows]
        gpus = self._parsed(Coded(rows, codes), query_fields.described_gpu, np.ones(self.count, bool))
        return Coded([gpu or Gpu() for gpu in gpus], codes)

    def times_s(self) -> np.ndarray:
        """Each row's local time, or NaN. `epoch_s` parses those that are not in nvidia-smi's form."""
        if "timestamp" not in self._columns:
            return np.full(self.count, np.nan)
        column = self._columns["timestamp"]
        moments = _moments(column)
        times_s = moments.astype(np.int64) / 1e6
        # pandas takes a missing year for the year 0.
        is_parsed = (moments >= np.datetime64(str(YEARS.start))) & (moments < np.datetime64(str(YEARS.stop)))
        other_rows = np.flatnonzero(~is_parsed)
        for row, text in zip(other_rows.tolist(), column.texts_of(other_rows), strict=True):
            try:
                times_s[row] = epoch_s(text) if text else math.nan
            except ValueError as error:
                self.faults.append(_Fault(row, error))
                break
        return times_s

    def _parsed(self, cells: Coded, parse: Callable[[Any], Any], is_needed: np.ndarray) -> list[Any]:
        """Each different cell, parsed. One that cannot be gives None, and a fault at the first row that needs it."""
        values = []
        errors: dict[int, ValueError] = {}
        for code, cell in enumerate(cells.values):
            try:
                values.append(parse(cell))
            except ValueError as error:
                values.append(None)
                errors[code] = error
        if errors:
            for row in np.flatnonzero(np.isin(cells.codes, list(errors)) & is_needed)[:1]:
                self.faults.append(_Fault(row, errors[cells.codes[row]]))
        return values


class SampleParser:
    """Parses the batches of one file in turn.

    `gpu_count` is how many GPUs take turns in rows that name none. None if nothing shows it.
    """

    def __init__(self, source: Source, gpu_count: int | None) -> None:
        self._source = source
        self._gpu_count = gpu_count
        self._rows_without_index: Counter[Origin] = Counter()
        self._index_of_identity: dict[Origin, dict[str, int]] = defaultdict(dict)

    def parse(self, batch: RowBatch) -> Samples:
        cells = _Cells(batch)
        gpus = cells.gpus()
        indices = np.trunc(cells.numbers({"index": number}))
        local_s = cells.times_s()
        readings = np.column_stack([cells.readings(column) for column in COLUMNS])
        if cells.faults:
            first = min(cells.faults, key=lambda fault: fault.row)
            raise self._source.fault(batch.line_numbers[first.row], first.cause)

        origins = _coded(batch.origins)
        self._fill_in_indices(indices, origins, self._identities(cells, gpus))
        device_codes, first_rows = combinations([origins.codes, gpus.codes, indices], cells.count)
        devices = [SeenGpu(origins.of_row(row), int(indices[row]), gpus.of_row(row)) for row in first_rows]
        follows_heading = np.zeros(cells.count, bool)
        follows_heading[batch.rows_after_headers] = True
        return Samples(devices, device_codes, local_s, readings, follows_heading)

    def _identities(self, cells: _Cells, gpus: Coded) -> Coded:
        """What tells each row's GPU from the host's others, such as its bus. None where nothing does."""
        fields = cells.present(query_fields.IDENTITY_FIELDS)
        if fields:
            return cells.texts(fields[0])
        if self._gpu_count is None:
            return Coded([gpu.name for gpu in gpus.values], gpus.codes)
        return Coded([None], np.zeros(cells.count, int))

    def _fill_in_indices(self, indices: np.ndarray, origins: Coded, identities: Coded) -> None:
        """Numbers the GPUs of rows without an index: by their identities as they first appear, or else in turn."""
        without_index = np.flatnonzero(np.isnan(indices))
        if without_index.size == 0:
            return
        for places in rows_by_code(origins.codes[without_index]):
            rows = without_index[places]
            origin = origins.of_row(rows[0])
            turns = self._rows_without_index[origin] + np.arange(len(rows))
            self._rows_without_index[origin] += len(rows)
            indices[rows] = turns % (self._gpu_count or 1)
            known = self._index_of_identity[origin]
            for same_gpu in sorted(rows_by_code(identities.codes[rows]), key=lambda places: places[0]):
                identity = identities.of_row(rows[same_gpu[0]])
                if identity is not None:
                    indices[rows[same_gpu]] = known.setdefault(identity, len(known))


def _columns_of(batch: RowBatch) -> dict[str, Column]:
    """The columns that are parsed, by field."""
    fields, delimiter = batch.layout
    text = "\n".join(batch.texts)
    if '"' in text:
        text = "\n".join(_SAFE_DELIMITER.join(cells_of(row, delimiter)) for row in batch.texts)
        delimiter = _SAFE_DELIMITER
    # Of two columns with one name, the later counts.
    places = {field: place for place, field in enumerate(fields) if field in _PARSED_FIELDS}
    return split_columns(text, delimiter, places)


def _moments(column: Column) -> np.ndarray:
    """The times that have nvidia-smi's form, and NaT for the others. NumPy is quicker, if all have three decimals."""
    cells = column.first_bytes(len(_USUAL_TIME)).tobytes()
    row_count = len(column.lengths)
    if (column.lengths == len(_USUAL_TIME)).all() and cells.translate(DIGITS_TO_ZERO) == _USUAL_TIME * row_count:
        iso_times = np.frombuffer(cells.replace(b"/", b"-"), f"S{len(_USUAL_TIME)}")
        # From a list, because casting a long array with an impossible date crashes NumPy 2.4.
        with contextlib.suppress(ValueError):
            return np.array(iso_times.tolist(), "datetime64[us]")
    texts = np.array(column.texts_of(np.arange(row_count)), object)
    moments = pd.to_datetime(texts, format=_TIMESTAMP_FORMAT, errors="coerce", cache=False)
    return moments.to_numpy().astype("datetime64[us]")


@cache
def _parsers_of(column: str) -> dict[str, _Parser]:
    """The fields that give a column of the gpus table, best first, each with a parser that remembers its results."""
    if column == "throttle_reasons":
        return dict.fromkeys(query_fields.THROTTLE_FIELDS, query_fields.throttle_reasons)
    unit, fields = query_fields.READINGS[column]
    return {field: lru_cache(_REMEMBERED_CELLS)(partial(query_fields.reading, field, unit)) for field in fields}


def _coded(values: list[Origin]) -> Coded:
    if values.count(values[0]) == len(values):  # This is usual, and much cheaper than hashing each.
        return Coded(values[:1], np.zeros(len(values), int))
    codes, different = pd.factorize(np.fromiter(values, object, len(values)))
    return Coded(different.tolist(), codes)
