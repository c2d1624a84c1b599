"""Bolt's text formats, one example a line: svm, csv and click logs. They are streamed."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hvbench.data.text_files import read_lines
from hvbench.errors import UserError
from hvbench.terminal import say

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SVM_HEADER = re.compile(r"\s*(\d+)\s+\d+\s+\d+\s*")
_SVM_LINE = re.compile(r"\s*([^\s,:]++(?:\s*,\s*[^\s,:]++(?!:))*+(?!:),?)?(.*)", re.DOTALL)
_SVM_PAIR = re.compile(r"\d{1,18}:[^\s:]+")
_SVM_PAIRS = re.compile(rf"\s*+(?:{_SVM_PAIR.pattern}+\s*+)*+")
_COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")  # Not a spreadsheet's #N/A or #DIV/0!
_SNIFFED_LINES = 1000


class Example(NamedTuple):
    labels: Sequence[float]
    ids: Sequence[int]
    """Of the features in svm, and the categorical ones in a click log."""
    values: Sequence[float]


@dataclass(frozen=True)
class FeatureFormat:
    name: str
    input_dim: int
    classes: int | None
    """None where the label is the value to predict."""
    delimiter: str = ","
    categorical_features: int = 0
    hexadecimal_ids: bool = False

    def read(self, path: Path) -> Iterator[Example]:
        parse = {"svm": self._svm, "csv": self._csv, "click": self._click}[self.name]
        announced, count = None, 0
        for number, line in enumerate(read_lines(path), 1):
            if not line.strip() or _COMMENT.match(line):
                continue
            if self.name == "svm" and not count and announced is None and (header := _SVM_HEADER.fullmatch(line)):
                announced = int(header[1][:18])
                continue
            try:
                yield parse(line)
            except (ValueError, csv.Error) as error:
                raise UserError(f"{path}, line {number:,}: {error}.") from None
            count += 1
        if announced not in (None, count):
            say(f"Warning: {path} has {count:,} examples, but its header says {announced:,}. Is it cut short?")

    def _svm(self, line: str) -> Example:
        match = _SVM_LINE.fullmatch(_COMMENT.split(line, 1)[0])
        assert match
        if not _SVM_PAIRS.fullmatch(match[2]):
            wrong = next(word for word in match[2].split() if not _SVM_PAIR.fullmatch(word))
            raise ValueError(f"{wrong[:40]!r} is not index:value. A line of svm is like 3,17 5:0.5 902:1")
        words = match[2].replace(":", " ").split()
        ids = list(map(int, words[::2]))
        if ids and max(ids) >= self.input_dim:
            raise ValueError(
                f"it has index {max(ids):,}, but input_dim is {self.input_dim:,}. Indices are used as given, "
                "so input_dim must be above the largest"
            )
        labels = list(dict.fromkeys(map(self._label, filter(None, (match[1] or "").split(",")))))
        if not self.classes and len(labels) != 1:
            raise ValueError(f"it has {len(labels)} labels, and a last layer of dim 1 needs one")
        return Example(labels, ids, _numbers(words[1::2]))

    def _csv(self, line: str) -> Example:
        (fields,) = csv.reader([line], delimiter=self.delimiter, skipinitialspace=self.delimiter == " ")
        if len(fields) != 1 + self.input_dim:
            others = [mark for mark in "\t;,| " if mark != self.delimiter and line.count(mark) == self.input_dim]
            hint = f". Its separator seems to be {others[0]!r}: set delimeter in [dataset]" if others else ""
            raise ValueError(f"it has {len(fields):,} fields, not a label and {self.input_dim:,} values{hint}")
        if self.delimiter == ";":  # As spreadsheets write it where the comma is the decimal mark.
            fields = [field.replace(",", ".") for field in fields]
        return Example([self._label(fields[0])], (), _numbers(fields[1:]))

    def _click(self, line: str) -> Example:
        fields, dense = _click_fields(line), self.input_dim
        if len(fields) != 1 + dense + self.categorical_features:
            raise ValueError(
                f"it has {len(fields):,} fields, not a label, {dense:,} dense and {self.categorical_features:,} "
                "categorical features. Tabs part them, also around an empty field"
            )
        label, values = self._label(fields[0]), _numbers(fields[1 : 1 + dense])
        return Example([label], list(map(self._id, fields[1 + dense :])), values)

    def _id(self, field: str) -> int:
        try:
            return int(field or "0", 16 if self.hexadecimal_ids else 10) & 0xFFFFFFFF
        except ValueError:
            hint = "hexadecimal id" if self.hexadecimal_ids else "decimal id. See data.hexadecimal_ids"
            raise ValueError(f"{field[:40]!r} is not a {hint}") from None

    def _label(self, field: str) -> float:
        if not field.strip():
            raise ValueError("it has no label")
        (label,) = _numbers([field], "a label. If the line is a header, remove it")
        if self.classes and not (label.is_integer() and 0 <= label < self.classes):
            raise ValueError(f"it has the label {field.strip()[:40]}, but the last layer has 0 to {self.classes - 1:,}")
        return label


def _numbers(fields: list[str], kind: str = "a finite number") -> list[float]:
    """An empty field is 0."""
    numbers = []
    for field in fields:
        try:
            number = float(field)
        except ValueError:
            number = np.nan if field.strip() else 0.0
        if not abs(number) <= _LARGEST_FLOAT32:
            raise ValueError(f"{field[:40]!r} is not {kind}")
        numbers.append(number)
    return numbers


def _click_fields(line: str) -> list[str]:
    return line.split("\t") if "\t" in line else line.split()


def has_hexadecimal_ids(path: Path, dense_features: int) -> bool:
    lines = (line for line in itertools.islice(read_lines(path), _SNIFFED_LINES) if not _COMMENT.match(line))
    return any(re.search("[a-fA-F]", "".join(_click_fields(line)[1 + dense_features :])) for line in lines)
