"""What MLflow and TensorBoard have in common here: each gets every point once."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from hvbench.rundir.manifest import read_manifest, write_manifest
from hvbench.rundir.reader import Run
from hvbench.terminal import Progress
from hvbench.tracking.series import Series

# As many as MLflow takes in one request.
_POINTS_AT_A_TIME = 1000


class Sent(BaseModel):
    run_id: str | None = None
    """MLflow's."""
    until_s: dict[str, float] = {}
    """By series."""


class Destination(ABC):
    name: str

    def __init__(self, record: Path) -> None:
        self._record = record
        self.sent = Sent()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """`hvbench send` may run beside a job's own sender."""
        self._record.parent.mkdir(exist_ok=True)
        with FileLock(self._record.with_suffix(".lock")):
            self.sent = read_manifest(self._record, Sent) if self._record.exists() else Sent()
            yield

    @abstractmethod
    def _write(self, series: list[Series]) -> None: ...

    def begin(self, run: Run) -> None:
        """Before each `send`."""

    @abstractmethod
    def end(self, run: Run) -> str:
        """After the last. Returns where to look."""

    def send(self, series: list[Series], shows_progress: bool) -> int:
        """Returns how many points were new."""
        new = [own.after(self.sent.until_s.get(own.name, float("-inf"))) for own in series]
        count, done = sum(len(own.values) for own in new), 0
        with Progress(f"Points to {self.name}:", count, shown=shows_progress) as progress:
            for group in _in_groups(new):
                self._write(group)
                self.sent.until_s |= {own.name: float(own.times_s.max()) for own in group}
                self.keep_record()
                progress.update(done := done + sum(len(own.values) for own in group))
        return count

    def keep_record(self) -> None:
        write_manifest(self._record, self.sent)


def _in_groups(series: list[Series]) -> list[list[Series]]:
    groups: list[list[Series]] = []
    room = 0
    for own in series:
        for start in range(0, len(own.values), _POINTS_AT_A_TIME):
            part = slice(start, start + _POINTS_AT_A_TIME)
            piece = Series(own.name, own.times_s[part], own.steps[part], own.values[part])
            if len(piece.values) > room:
                groups.append([])
                room = _POINTS_AT_A_TIME
            groups[-1].append(piece)
            room -= len(piece.values)
    return groups
