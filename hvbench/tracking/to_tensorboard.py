"""A run for TensorBoard, as event files in the run directory."""

import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import Run
from hvbench.terminal import shell_words
from hvbench.tracking.destination import Destination
from hvbench.tracking.metrics import Metric


class ToTensorBoard(Destination):
    name = "TensorBoard"

    def __init__(self, path: Path) -> None:
        self._folder = RunDirectory(path).tensorboard
        super().__init__(self._folder / "sent.json")
        self._file = self._folder / f"events.out.tfevents.{time.time():.0f}.hvbench.{os.getpid()}"

    def _write(self, metrics: list[Metric]) -> None:
        # TensorBoard's writer of whole files would load TensorFlow.
        with self._file.open("ab") as file:
            writer = RecordWriter(file)
            if not file.tell():
                writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            for metric in metrics:
                for point in metric.points():
                    summary = Summary(value=[Summary.Value(tag=metric.name, simple_value=point.value)])
                    writer.write(Event(wall_time=point.time_s, step=point.step, summary=summary).SerializeToString())

    def end(self, run: Run) -> str:
        return shell_words("tensorboard", "--logdir", self._folder)
