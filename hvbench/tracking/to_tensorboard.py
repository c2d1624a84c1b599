"""Event files in the run directory, through TensorBoard's own writer."""

from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from hvbench.launcher import shell_words
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import Run
from hvbench.tracking.destination import Destination
from hvbench.tracking.series import Series


class ToTensorBoard(Destination):
    name = "TensorBoard"

    def __init__(self, path: Path) -> None:
        self._folder = RunDirectory(path).tensorboard
        super().__init__(self._folder / "sent.json")
        self._writer: EventFileWriter | None = None

    def _write(self, series: list[Series]) -> None:
        self._writer = self._writer or EventFileWriter(str(self._folder), max_queue_size=1000)
        for own in series:
            for time_s, step, value in own.points():
                summary = Summary(value=[Summary.Value(tag=own.name, simple_value=value)])
                self._writer.add_event(Event(wall_time=time_s, step=step, summary=summary))
        self._writer.flush()

    def end(self, run: Run) -> str:
        if self._writer:
            self._writer.close()
        return shell_words("tensorboard", "--logdir", self._folder)
