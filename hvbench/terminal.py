"""Lines, tables and progress on standard output. Users' text is never read as markup or as escape codes."""

import contextlib
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hvbench import units
from hvbench.errors import UserError, explain
from hvbench.probe.identity import launched_as

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"-?\d[\d,.e+-]*( ?[A-Za-z%/]+)?|n/a|")
_PIPE_WIDTH = 200
# Every rank meets the same mistake. Rank 0 reports it and exits, and the launcher ends the others in this time.
_LEAVE_IT_TO_RANK_0_S = 6.0


def printable(text: str) -> str:
    """The text with its control characters written as escapes, so that a terminal shows them and does not obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def console() -> Console:
    # Open MPI gives its ranks a pseudo-terminal for output only, and prefixes each line of it.
    interactive = sys.stdout.isatty() and sys.stderr.isatty()
    width = None if interactive else _PIPE_WIDTH
    return Console(force_terminal=interactive, width=width, markup=False, emoji=False, highlight=False)


def say(text: str = "") -> None:
    # One write, or mpirun puts its prefix between the line and its end.
    sys.stdout.write(printable(text) + "\n")
    sys.stdout.flush()


@contextlib.contextmanager
def exit_on_user_error() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        if launched_as()[0] != 0:
            time.sleep(_LEAVE_IT_TO_RANK_0_S)
        print(f"Error: {printable(explain(error))}", file=sys.stderr, flush=True)
        sys.exit(getattr(error, "exit_status", UserError.exit_status))


def text_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    cells = [[cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(header):
        numeric = all(_NUMBER.fullmatch(row[column].plain) for row in cells)
        table.add_column(Text(printable(title)), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    return table


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    console().print(text_table(header, rows))


class _PaceStart(NamedTuple):
    """The moment from which the pace is measured, and the items done by then."""

    time_s: float
    done: int


class Progress:
    """A bar with an ETA on a terminal; elsewhere a plain line every `every_s`. `total` may be unknown."""

    updates = 0
    """The updates of all instances in this process, shown or not. It is the sign that work goes on."""

    def __init__(
        self,
        label: str,
        total: int | None = None,
        *,
        every_s: float = 10.0,
        shown: bool = True,
        unit: str = "",
        on_update: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_update = on_update
        self._label = label
        self._total = total
        self._every_s = every_s
        self._shown = shown
        self._unit = unit
        self._pace_start: _PaceStart | None = None
        self._printed_s = time.monotonic()
        self._bar: progress.Progress | None = None
        if shown and console().is_terminal:
            text = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
            columns = (progress.BarColumn(bar_width=12, table_column=Column(min_width=12, no_wrap=True)), text)
            self._bar = progress.Progress(*columns, console=console(), refresh_per_second=4, transient=True)
            self._task = self._bar.add_task(printable(label), total=total)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: int, detail: str = "", *, always_print: bool = False) -> None:
        Progress.updates += 1
        self._on_update()
        if not self._shown:
            return
        now_s = time.monotonic()
        # The pace is taken from the first update on, because the first item carries the start-up cost.
        if self._pace_start is None:
            self._pace_start = _PaceStart(now_s, done)
        if always_print or (not self._bar and now_s - self._printed_s >= self._every_s):
            self._printed_s = now_s
            say(self._line(done, detail, now_s, self._pace_start))
        if self._bar:
            line = printable(self._line(done, detail, now_s, self._pace_start))
            self._bar.update(self._task, completed=done, description=line)

    def leave_out_of_pace(self) -> None:
        """Notes that one item took no work, so that it does not shorten the ETA."""
        if self._pace_start is not None:
            self._pace_start = self._pace_start._replace(done=self._pace_start.done + 1)

    def _line(self, done: int, detail: str, now_s: float, start: _PaceStart) -> str:
        if self._unit == "%":  # A build's percent counts files of very different cost, so it gives no ETA.
            return f"{self._label} {done}%"
        line = f"{self._label} {self._amount(done)}"
        if self._total:
            line += f"/{self._amount(self._total)}"
        if detail:
            line += f"  {detail}"
        if self._total and start.done < done < self._total:
            remaining_s = (now_s - start.time_s) / (done - start.done) * (self._total - done)
            line += f"  ETA {units.duration(max(1, round(remaining_s)))}"
        return line

    def _amount(self, count: int) -> str:
        return units.size(count) if self._unit == "bytes" else f"{count:,}"


def shell_words(*words: object) -> str:
    """A command that the user can paste."""
    return shlex.join(map(str, words))
