"""Sentence pairs from a tab-separated file, which may have a title, a header, comments and more columns."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hvbench.data.column_titles import TitleReader
from hvbench.data.text_files import Pair, read_lines
from hvbench.errors import UserError

_SNIFFED_ROWS = 50
_HEADER_WITHIN_ROWS = 10
_FEWEST_SENTENCES = 3
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_SENTENCE_END = re.compile(r"""[.!?…\u3002\uff01\uff1f]["'“”»«)]*$""")
_COLUMN_NAME = re.compile(r"\w*_\w*|[A-Za-z]+ ?\d|\d|[A-Z]")
_FIRST_RELEASE_SPELLINGS = {
    "src": "source",
    "tgt": "target",
    "trg": "target",
    "english": "en",
    "german": "de",
    "deutsch": "de",
}
_ADD_A_HEADER = "If it is a pair, put the header source<TAB>target in the line above it."


@dataclass(frozen=True)
class Row:
    line_number: int
    cells: tuple[str, ...]

    @property
    def filled_cells(self) -> int:
        return sum(1 for cell in self.cells if cell)

    @property
    def is_comment(self) -> bool:
        """Whether the row is one cell that begins with #. A pair may begin with # too, but it has a second cell."""
        return self.cells[0].startswith("#") and len(self.cells) == 1

    def __str__(self) -> str:
        return " | ".join(cell[:40] for cell in self.cells)


@dataclass(frozen=True)
class TableLayout:
    """Where a table has its pairs. The `repr` of this class and of `Row` is part of the cache's keys."""

    header: Row | None = None
    source_column: int = 0
    target_column: int = 1
    quoted_cells: str | None = None
    """Which cells a spreadsheet quoted, besides those with quotes inside: `all`, or those with `commas`."""


def has_tabs(path: Path) -> bool:
    return any(len(row.cells) > 1 for row in itertools.islice(_rows(path), _SNIFFED_ROWS))


def find_layout(path: Path, titles: TitleReader) -> TableLayout:
    """The layout that a table's first rows show. The source is the first column, unless a header says otherwise."""
    head = list(itertools.islice(_rows(path), _SNIFFED_ROWS))
    for place, row in enumerate(head[:_HEADER_WITHIN_ROWS]):
        above = head[:place]
        pairs_above = [other for other in above if other.filled_cells > 1 and not other.cells[0].startswith("#")]
        columns = _header_columns(row, titles)
        if columns is None:
            continue
        # Further down, only the two languages are surely a header. A word list may well hold "input, output".
        if pairs_above and not _names_both_languages(row, titles):
            continue
        if pairs_above:
            raise UserError(
                f"{path}, line {pairs_above[0].line_number:,} ({pairs_above[0]}), stands above the header in line "
                f"{row.line_number:,}. If it is a title, remove it. If it is a pair, move the header above it."
            )
        below = head[place + 1 :]
        return TableLayout(row, *columns, _quoted_cells(below, columns))
    _refuse_doubtful_first_row(path, head, titles)
    return TableLayout(quoted_cells=_quoted_cells(head, (0, 1)))


def first_release_layout(path: Path, source_language: str, target_language: str) -> TableLayout:
    """The table as release 0.1.0 read it, so that a run from then resumes on the same pairs."""
    head = list(itertools.islice(_rows(path), _SNIFFED_ROWS))
    is_all_quoted = all(_QUOTED_CELL.fullmatch(cell) for cell in _cells_in(head, (0, 1)))
    plain = TableLayout(quoted_cells="all" if is_all_quoted else None)
    if not head:
        return plain
    role_of = {source_language.lower(): "source", target_language.lower(): "target"}
    role_of |= {"source": "source", "target": "target"}
    titles = [_unquoted(cell, plain).lower() for cell in head[0].cells[:2]]
    roles = [role_of.get(_FIRST_RELEASE_SPELLINGS.get(title, title)) for title in titles]
    if set(roles) != {"source", "target"}:
        return plain
    return TableLayout(head[0], roles.index("source"), roles.index("target"), plain.quoted_cells)


def _header_columns(row: Row, titles: TitleReader) -> tuple[int, int] | None:
    """The source's and the target's column, if the row is a header that names them."""
    if len(row.cells) < 2:
        return None
    roles = titles.roles_of(row.cells)
    if roles.count("source") == 1 and roles.count("target") == 1:
        return roles.index("source"), roles.index("target")
    return None


def _names_both_languages(row: Row, titles: TitleReader) -> bool:
    languages = {title.language for title in map(titles.read, row.cells) if title}
    return {titles.source_language, titles.target_language} <= languages


def _refuse_doubtful_first_row(path: Path, head: Sequence[Row], titles: TitleReader) -> None:
    """Refuses a first row that may be a header or a title, so that it is neither dropped nor trained on."""
    rows = [row for row in head if row.filled_cells > 1]
    if not rows:
        return
    first = rows[0]
    where = f"{path}, line {first.line_number:,} ({first}),"
    found = [title for title in map(titles.read, first.cells) if title]
    languages = list(dict.fromkeys(title.language for title in found if title.language))
    if len(languages) > 1:
        raise UserError(
            f"{where} looks like a header, but not for {titles.source_language} to {titles.target_language}. Say which "
            f"way to translate: --set data.source_language={languages[0]} --set data.target_language={languages[1]}. "
            + _ADD_A_HEADER
        )
    if _looks_like_a_heading(first, rows[1:], titles):
        raise UserError(f"{where} may be a header or a title. If so, remove it. {_ADD_A_HEADER}")


def _looks_like_a_heading(first: Row, others: Sequence[Row], titles: TitleReader) -> bool:
    cells = [cell.strip('"') for cell in first.cells[:2]]
    if cells[0].startswith("# ") and not cells[1].startswith("#"):
        return True
    if all(map(_COLUMN_NAME.fullmatch, cells)) and cells[0] != cells[1]:
        return not any(_COLUMN_NAME.fullmatch(row.cells[0]) for row in others)
    # A pair says one thing twice. Two titles that differ, such as "text" and "translation", are no pair.
    if len(set(map(titles.read, cells)) - {None}) > 1:
        return True
    if any(map(_SENTENCE_END.search, cells)) or len(others) < _FEWEST_SENTENCES:
        return False
    sentences = sum(1 for row in others if _SENTENCE_END.search(row.cells[0]) or len(row.cells[0].split()) > 2)
    if sentences < 0.9 * len(others):
        return False
    gaps = [below.line_number - above.line_number for above, below in itertools.pairwise([first, *others])]
    is_set_apart = gaps[0] > 1 and max(gaps[1:]) == 1
    # Short words such as "no", "ja" and "cat" are languages' codes too.
    long_cells = [cell for cell in cells if any(len(word) > 3 for word in cell.split())]
    has_title = any(titles.read(cell) for cell in long_cells)
    return has_title or is_set_apart or cells[0].endswith(":")


def _cells_in(rows: Sequence[Row], columns: Sequence[int]) -> Iterator[str]:
    for row in rows:
        yield from (cell for column, cell in enumerate(row.cells) if column in columns)


def _quoted_cells(rows: Sequence[Row], columns: Sequence[int]) -> str | None:
    """The `quoted_cells` of a layout, judged by these columns of the first rows."""
    cells = [cell for cell in _cells_in(rows, columns) if cell]
    quoted = [cell for cell in cells if _QUOTED_CELL.fullmatch(cell)]
    if cells and quoted == cells:
        return "all"
    # Excel quotes the cells with a comma, even between tabs. One such cell alone may be speech.
    with_comma_or_quote = [cell for cell in cells if re.search('[,"]', cell[1:-1])]
    if quoted == with_comma_or_quote and sum(1 for cell in quoted if '""' not in cell) > 1:
        return "commas"
    return None


def read_table(path: Path, layout: TableLayout) -> Iterator[Pair]:
    header = layout.header
    last_column = max(layout.source_column, layout.target_column)
    width = len(header.cells) if header else 2
    for row in _rows(path):
        # Files that were joined repeat their header.
        if header and (row.line_number < header.line_number or row.cells == header.cells):
            continue
        surplus = row.cells[width:]
        # Tatoeba's exports credit the authors in a third column.
        if len(row.cells) <= last_column or any(cell and not cell.lstrip('"').startswith("CC-BY") for cell in surplus):
            raise _wrong_columns(path, row, header)
        source = _unquoted(row.cells[layout.source_column], layout)
        target = _unquoted(row.cells[layout.target_column], layout)
        yield source, target


def _wrong_columns(path: Path, row: Row, header: Row | None) -> UserError:
    where = f"{path}, line {row.line_number:,},"
    if len(row.cells) == 1:
        return UserError(
            f"{where} has no tab. Each line must be a source, one tab and a target. Begin a title or a remark with #."
        )
    if header:
        return UserError(f"{where} has {len(row.cells)} columns, but the header has {len(header.cells)}.")
    return UserError(
        f"{where} has {len(row.cells)} columns. Each line must be a source, one tab and a target, unless a header "
        "calls two of the columns source and target."
    )


def _rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        row = Row(number, tuple(map(str.strip, line.split("\t"))))
        if any(row.cells) and not row.is_comment:
            yield row


def _unquoted(cell: str, layout: TableLayout) -> str:
    """The cell without a spreadsheet's quoting, which doubles the quotes inside. Other quotes are speech, and stay."""
    if not cell.startswith('"'):
        return cell
    match = _QUOTED_CELL.fullmatch(cell)
    by_spreadsheet = layout.quoted_cells == "all" or '""' in cell or (layout.quoted_cells == "commas" and "," in cell)
    if match and by_spreadsheet:
        return match[1].replace('""', '"')
    return cell
