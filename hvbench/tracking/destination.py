"""What MLflow and TensorBoard have in common here: each gets every point once."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from hvbench.rundir.manifest import read_manifest, write_manifest
from hvbench.rundir.reader import Run
from hvbench.terminal import Progress
from hvbench.tracking.metrics import Metric

# As many as MLflow takes in one request.
_POINTS_PER_BATCH = 1000


class Sent(BaseModel):
    """What a destination has got so far. It is stored in the run directory."""

    run_id: str | None = None
    """The run's id in MLflow."""
    until_s: dict[str, float] = {}
    """By the name of a metric, the time of the last point that was sent."""


class Destination(ABC):
    name: str

    def __init__(self, record: Path) -> None:
        self._record = record
        self.sent = Sent()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other senders out and reads what they sent, because `hvbench send` may run beside a job's sender."""
        self._record.parent.mkdir(exist_ok=True)
        with FileLock(self._record.with_suffix(".lock")):
            self.sent = read_manifest(self._record, Sent) if self._record.exists() else Sent()
            yield

    @abstractmethod
    def _write(self, metrics: list[Metric]) -> None:
        """Hands one batch of points over."""

    def begin(self, run: Run) -> None:
        """Prepares the destination. It is called before each `send`."""

    @abstractmethod
    def end(self, run: Run) -> str:
        """Finishes after the last `send`, and returns where the user can see the run."""

    def send(self, metrics: list[Metric], shows_progress: bool) -> int:
        """Sends the points that are new, and returns how many there were."""
        unsent = [metric.after(self.sent.until_s.get(metric.name, -math.inf)) for metric in metrics]
        total_points = sum(len(metric) for metric in unsent)
        sent_points = 0
        with Progress(f"Points to {self.name}:", total_points, shown=shows_progress) as progress:
            for batch in _in_batches(unsent):
                self._write(batch)
                for metric in batch:
                    self.sent.until_s[metric.name] = float(metric.times_s.max())
                    sent_points += len(metric)
                self.save_record()
                progress.update(sent_points)
        return total_points

    def save_record(self) -> None:
        write_manifest(self._record, self.sent)


def _in_batches(metrics: list[Metric]) -> list[list[Metric]]:
    batches: list[list[Metric]] = []
    free_points = 0
    for metric in metrics:
        for start in range(0, len(metric), _POINTS_PER_BATCH):
            piece = metric.part(slice(start, start + _POINTS_PER_BATCH))
            if len(piece) > free_points:
                batches.append([])
                free_points = _POINTS_PER_BATCH
            batches[-1].append(piece)
            free_points -= len(piece)
    return batches
