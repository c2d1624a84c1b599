"""Bolt's text formats, one example a line: svm, csv and click logs. They are streamed."""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hvbench.data.text_files import read_lines
from hvbench.errors import UserError
from hvbench.terminal import say, shell_words
from hvbench.units import counted

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SVM_HEADER = re.compile(r"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*")
_SVM_LINE = re.compile(r"\s*([^\s,:]++(?:\s*,\s*[^\s,:]++(?!:))*+(?!:),?)?(.*)", re.DOTALL)
_SVM_PAIR = re.compile(r"\d{1,18}:[^\s:]+")
_SVM_PAIRS = re.compile(rf"\s*+(?:{_SVM_PAIR.pattern}+\s*+)*+")
_COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")  # Not a spreadsheet's #N/A or #DIV/0!
_SNIFFED_LINES = 1000
_LABEL_TITLE = re.compile(r'\s*"?(label|labels|y|target|class|click)"?\s*([,;|\t ]|$)', re.IGNORECASE)
_EMPTY_ROW = re.compile(r'[\s,;|"]*')
_FEWEST_COLUMN_NUMBERS = 5
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_PLAIN_THOUSANDS = re.compile(r"-?[1-9]\d{3,}(,\d+)?")


class Example(NamedTuple):
    labels: Sequence[float]
    ids: Sequence[int]
    """The features' indices in svm, and the categorical features in a click log."""
    values: Sequence[float]


@dataclass(frozen=True)
class SvmHeader:
    examples: int
    features: int
    labels: int


@dataclass(frozen=True)
class FeatureFormat:
    """How to read one kind of file. Its fields' values, in this order, are part of the cache's keys."""

    name: str
    input_dim: int
    classes: int | None
    """The number of classes, or None where the label is the value to predict."""
    delimiter: str = ","
    categorical_features: int = 0
    hexadecimal_ids: bool = False

    def read(self, path: Path) -> Iterator[Example]:
        parse = self._parser()
        for number, line in self._example_lines(path):
            try:
                yield parse(line)
            except (ValueError, csv.Error) as error:
                raise UserError(f"{path}, line {number:,}: {error}.") from None

    def has_examples(self, path: Path) -> bool:
        """Whether any of the first lines is an example with a feature."""
        parse = self._parser()
        for _, line in itertools.islice(self._example_lines(path), _SNIFFED_LINES):
            with contextlib.suppress(ValueError, csv.Error):
                example = parse(line)
                if example.values or example.ids:
                    return True
        return False

    def _parser(self) -> Callable[[str], Example]:
        return {"svm": self._svm, "csv": self._csv, "click": self._click}[self.name]

    def _example_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """Yields the number and text of each line that is not empty, a comment or the header."""
        for place, (number, line) in enumerate(_content_lines(path)):
            if place > 0 or not self._is_header(line):
                yield number, line

    def _is_header(self, first_line: str) -> bool:
        if self.name == "svm":
            return bool(_SVM_HEADER.fullmatch(first_line))
        return bool(_LABEL_TITLE.match(first_line))

    def has_hexadecimal_ids(self, path: Path) -> bool:
        for _, line in itertools.islice(self._example_lines(path), _SNIFFED_LINES):
            if re.search("[a-fA-F]", "".join(_click_fields(line)[1 + self.input_dim :])):
                return True
        return False

    def declared_sizes(self, path: Path) -> SvmHeader | None:
        _, first_line = next(_content_lines(path), (0, ""))
        match = _SVM_HEADER.fullmatch(first_line)
        if self.name == "svm" and match:
            return SvmHeader(*map(int, match.groups()))
        return None

    def require_whole(self, path: Path, examples: int, ids: int) -> None:
        """Refuses a file whose every line can be read, but whose `examples`, with their `ids`, cannot be meant."""
        if not examples:
            raise UserError(f"{path} has no examples.")
        if self.name == "svm":
            self._require_whole_svm(path, examples, ids)
            return
        self._refuse_column_numbers(path)
        if self.name == "click" or self.delimiter == ";":
            self._refuse_thousands_points(path)

    def _refuse_thousands_points(self, path: Path) -> None:
        """Among counts or decimal commas, 1.382 is likely a spreadsheet's 1382, unless another number rules it out."""
        doubtful = None
        for number, line in itertools.islice(self._example_lines(path), _SNIFFED_LINES):
            for field in self._fields(line)[1 : 1 + self.input_dim]:
                value = field.strip()
                if _THOUSANDS_POINT.fullmatch(value):
                    if doubtful is None:
                        doubtful = (number, value)
                elif "." in value or _PLAIN_THOUSANDS.fullmatch(value):
                    return
        if doubtful:
            number, value = doubtful
            raise UserError(
                f"{path}, line {number:,}: {value} may mean {value.replace('.', '')}. Save the file without thousands "
                f"separators or, if this is a decimal point, write {value}0 there."
            )

    def _refuse_column_numbers(self, path: Path) -> None:
        number, first_line = next(_content_lines(path))
        fields = re.findall(r'[^\s,;|"]+', first_line)
        if len(fields) >= _FEWEST_COLUMN_NUMBERS and fields == [str(column) for column in range(len(fields))]:
            raise UserError(
                f"{path}, line {number:,}, counts 0, 1, 2 and so on, as pandas numbers columns. If it is a header, "
                "remove it. If it is an example, write its label as 0.0."
            )

    def _require_whole_svm(self, path: Path, examples: int, ids: int) -> None:
        if not ids:
            raise UserError(f"{path} has labels, but not one index:value. If it is csv, use --set model.format=csv.")
        header = self.declared_sizes(path)
        if header is None or examples == header.examples:
            return
        counts = f"{path} has {counted(examples, 'example')}, but its header says {header.examples:,}"
        if examples > header.examples:
            say(f"Warning: {counts}. All of them are used.")
            return
        # An example with no label and no feature is written as a blank line.
        blank_lines = sum(1 for line in read_lines(path) if not line.strip())
        if examples + blank_lines < header.examples:
            raise UserError(
                f"{counts}, so it is cut short. Get the file again. If it is meant as a sample, correct the header's "
                "first number or remove the header."
            )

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
        label_fields = [field for field in (match[1] or "").split(",") if field]
        labels = list(dict.fromkeys(map(self._label, label_fields)))
        if not self.classes and len(labels) != 1:
            raise ValueError(f"it has {len(labels)} labels, and a last layer of dim 1 needs one")
        return Example(labels, ids, _numbers(words[1::2]))

    def _fields(self, line: str) -> list[str]:
        if self.name == "click":
            return _click_fields(line)
        (fields,) = csv.reader([line], delimiter=self.delimiter, skipinitialspace=self.delimiter == " ")
        return fields

    def _csv(self, line: str) -> Example:
        fields = _without_last_separator(self._fields(line), 1 + self.input_dim)
        if len(fields) != 1 + self.input_dim:
            others = [mark for mark in "\t;,| " if mark != self.delimiter and line.count(mark) == self.input_dim]
            hint = ""
            if others:
                setting = shell_words("--set", f"data.delimiter={json.dumps(others[0])}")
                hint = f". Its separator seems to be {others[0]!r}: set delimeter in [dataset], or use {setting}"
            raise ValueError(f"it has {len(fields):,} fields, not a label and {self.input_dim:,} values{hint}")
        if self.delimiter == ";":  # As spreadsheets write it where the comma is the decimal mark.
            fields = [field.replace(",", ".") for field in fields]
        return Example([self._label(fields[0])], (), _numbers(fields[1:]))

    def _click(self, line: str) -> Example:
        dense = self.input_dim
        fields = _without_last_separator(self._fields(line), 1 + dense + self.categorical_features)
        if len(fields) != 1 + dense + self.categorical_features:
            raise ValueError(
                f"it has {len(fields):,} fields, not a label, {dense:,} dense and {self.categorical_features:,} "
                "categorical features. Tabs part them, also around an empty field"
            )
        label = self._label(fields[0])
        values = _numbers(fields[1 : 1 + dense])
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
        (label,) = _numbers([field], "a label, which must come first. If the line is a header, remove it")
        if self.classes and not (label.is_integer() and 0 <= label < self.classes):
            raise ValueError(f"it has the label {field.strip()[:40]}, but the last layer has 0 to {self.classes - 1:,}")
        return label


def _numbers(fields: list[str], kind: str = "a finite number") -> list[float]:
    """The fields as numbers that float32 can hold. An empty field is 0. `kind` says in an error what was expected."""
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


def _without_last_separator(fields: list[str], expected: int) -> list[str]:
    """Drops the empty last field of a line that ends every field with a separator, as some programs write it."""
    if len(fields) == expected + 1 and not fields[-1].strip():
        return fields[:-1]
    return fields


def _click_fields(line: str) -> list[str]:
    line = line.replace('"', "")
    for separator in ("\t", ";", ","):
        if separator in line:
            return line.split(separator)
    return line.split()


def _content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the number and text of each line that is no comment and not empty. A row of only separators is empty."""
    for number, line in enumerate(read_lines(path), 1):
        if not _EMPTY_ROW.fullmatch(line) and not _COMMENT.match(line.lstrip()):
            yield number, line
