"""Turning batches of `nvidia-smi --query-gpu` rows into samples, a column at a time.

A column has few different cells, so each is parsed once, however many rows have it.
"""

import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hvbench.importers.capture import Gpu
from hvbench.importers.parsing import query_fields
from hvbench.importers.parsing.gpu_log import COLUMNS, Samples, SeenGpu, rows_by_code
from hvbench.importers.parsing.origins import Origin
from hvbench.importers.parsing.query_rows import RowBatch, cells_of
from hvbench.importers.parsing.values import YEARS, epoch_s, number
from hvbench.importers.source import Source

_TIMESTAMP_FORMAT = "%Y/%m/%d %H:%M:%S.%f"
# Lines never hold this character, so no cell does.
_SAFE_DELIMITER = "\x1f"
_PARSED_FIELDS = frozenset(
    [
        "timestamp",
        "index",
        *query_fields.READING_FIELDS,
        *query_fields.THROTTLE_FIELDS,
        *query_fields.DESCRIPTION_FIELDS,
    ]
)

_Parser = Callable[[str], float | None]


class _Coded(NamedTuple):
    """A value for each row, as the list of different values and each row's place in it."""

    values: list[Any]
    codes: np.ndarray

    def of_row(self, row: int) -> Any:
        return self.values[self.codes[row]]


class _Fault(NamedTuple):
    row: int
    cause: ValueError


class _Cells:
    """The cells of a batch by field. What cannot be parsed is collected in `faults`."""

    def __init__(self, batch: RowBatch) -> None:
        self.count = len(batch.texts)
        self.faults: list[_Fault] = []
        self._frame = _frame_of(batch)

    def present(self, fields: Sequence[str]) -> list[str]:
        return [field for field in fields if field in self._frame]

    def texts(self, field: str) -> _Coded:
        codes, cells = pd.factorize(self._frame[field].to_numpy())
        return _Coded(list(map(str.strip, cells.tolist())), codes)

    def numbers(self, parsers: dict[str, _Parser]) -> np.ndarray:
        """Each row's value from the first of these fields that has one, or NaN."""
        found = np.full(self.count, np.nan)
        for field in self.present(list(parsers)):
            texts = self.texts(field)
            is_open = np.isnan(found)
            values = np.array(self._parsed(texts, parsers[field], is_open), float)
            found = np.where(is_open, values[texts.codes], found)
        return found

    def gpus(self) -> _Coded:
        descriptions = {field: self.texts(field) for field in self.present(query_fields.DESCRIPTION_FIELDS)}
        codes, first_rows = _combinations([texts.codes for texts in descriptions.values()], self.count)
        rows = [{field: texts.of_row(row) for field, texts in descriptions.items()} for row in first_rows]
        gpus = self._parsed(_Coded(rows, codes), query_fields.described_gpu, np.ones(self.count, bool))
        return _Coded([gpu or Gpu() for gpu in gpus], codes)

    def times_s(self) -> np.ndarray:
        """Each row's local time, or NaN. pandas parses the form that nvidia-smi prints, and `epoch_s` any other."""
        if "timestamp" not in self._frame:
            return np.full(self.count, np.nan)
        cells = self._frame["timestamp"].to_numpy()
        moments = pd.to_datetime(cells, format=_TIMESTAMP_FORMAT, errors="coerce", cache=False)
        times_s = moments.to_numpy().astype("datetime64[us]").astype(np.int64) / 1e6
        # pandas takes a missing year for the year 0.
        is_parsed = (moments.year >= YEARS.start) & (moments.year < YEARS.stop)
        for row in np.flatnonzero(~is_parsed).tolist():
            text = cells[row].strip()
            try:
                times_s[row] = epoch_s(text) if text else math.nan
            except ValueError as error:
                self.faults.append(_Fault(row, error))
                break
        return times_s

    def _parsed(self, cells: _Coded, parse: Callable[[Any], Any], is_needed: np.ndarray) -> list[Any]:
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
        readings = np.column_stack([cells.numbers(_parsers_of(column)) for column in COLUMNS])
        if cells.faults:
            first = min(cells.faults, key=lambda fault: fault.row)
            raise self._source.fault(batch.line_numbers[first.row], first.cause)

        origins = _coded(batch.origins)
        self._fill_in_indices(indices, origins, self._identities(cells, gpus))
        device_codes, first_rows = _combinations([origins.codes, gpus.codes, pd.factorize(indices)[0]], cells.count)
        devices = [SeenGpu(origins.of_row(row), int(indices[row]), gpus.of_row(row)) for row in first_rows]
        follows_heading = np.zeros(cells.count, bool)
        follows_heading[batch.rows_after_headers] = True
        return Samples(devices, device_codes, local_s, readings, follows_heading)

    def _identities(self, cells: _Cells, gpus: _Coded) -> _Coded:
        """What tells each row's GPU from the host's others, such as its bus. None where nothing does."""
        fields = cells.present(query_fields.IDENTITY_FIELDS)
        if fields:
            return cells.texts(fields[0])
        if self._gpu_count is None:
            return _Coded([gpu.name for gpu in gpus.values], gpus.codes)
        return _Coded([None], np.zeros(cells.count, int))

    def _fill_in_indices(self, indices: np.ndarray, origins: _Coded, identities: _Coded) -> None:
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


def _frame_of(batch: RowBatch) -> pd.DataFrame:
    """The columns that are parsed, as text."""
    fields, delimiter = batch.layout
    text = "\n".join(batch.texts)
    if '"' in text:
        text = "\n".join(_SAFE_DELIMITER.join(cells_of(row, delimiter)) for row in batch.texts)
        delimiter = _SAFE_DELIMITER
    # Of two columns with one name, the later counts.
    place_of = {field: place for place, field in enumerate(fields) if field in _PARSED_FIELDS}
    titles = [field if place_of.get(field) == place else f"unused {place}" for place, field in enumerate(fields)]
    return pd.read_csv(
        io.BytesIO(f"{delimiter.join(titles)}\n{text}\n".encode()),
        sep=delimiter,
        usecols=list(place_of),
        dtype=object,
        index_col=False,
        quoting=csv.QUOTE_NONE,
        na_filter=False,
        # Skipping spaces slows the parser, and only timestamps are not stripped later.
        skipinitialspace=place_of.get("timestamp", 0) > 0,
        skip_blank_lines=False,
        low_memory=False,
    )


def _parsers_of(column: str) -> dict[str, _Parser]:
    """The fields that give a column of the gpus table, best first, each with its parser."""
    if column == "throttle_reasons":
        return dict.fromkeys(query_fields.THROTTLE_FIELDS, query_fields.throttle_reasons)
    unit, fields = query_fields.READINGS[column]
    return {field: partial(query_fields.reading, field, unit) for field in fields}


def _coded(values: list[Origin]) -> _Coded:
    codes, different = pd.factorize(np.fromiter(values, object, len(values)))
    return _Coded(different.tolist(), codes)


def _combinations(columns: list[np.ndarray], row_count: int) -> tuple[np.ndarray, list[int]]:
    """A code for each row that stands for its codes in all these columns, and the first row with each such code."""
    combined = np.zeros(row_count, np.int64)
    for codes in columns:
        combined, _ = pd.factorize(combined * (int(codes.max()) + 1) + codes)
    # pandas numbers values as they first appear, so a code's first row is where the highest code so far rises.
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(combined), prepend=-1))
    return combined, first_rows.tolist()
