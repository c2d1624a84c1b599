"""The scores that `hvbench evaluate` gave a run's checkpoints: one JSON object a line, in launch-N/scores.jsonl."""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from hvbench.files import read_at_most
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, Timestamp

_MAX_FILE_BYTES = 64_000_000


class Scoring(BaseModel):
    """One split, scored with one checkpoint. Keys that a later release adds are ignored."""

    time_s: Timestamp
    checkpoint: str
    """The path, relative to the run directory if it lies inside."""
    is_runs_checkpoint: bool
    """Whether the run itself saved it. An export, an average or another run's checkpoint is not the run's."""
    step: int | None = Field(ge=0, lt=2**62)
    split: Literal["validation", "test"]
    data: str | None
    """Where the examples were read. None for synthetic data."""
    is_runs_data: bool
    """Whether the examples are those of the run's split of the same name."""
    settings: dict[str, Any] = {}
    """What was changed for this scoring with --set, by dotted key."""

    examples: int
    loss: float | None = None
    cross_entropy: float | None = None
    accuracy: float | None = None
    bleu: float | None = None
    bleu_signature: str | None = None
    auc: float | None = None
    wmape: float | None = None
    sparse_accuracy: float | None = None
    through_tables: str | None = None
    dense_loss: float | None = None
    dense_accuracy: float | None = None
    dense_auc: float | None = None
    dense_wmape: float | None = None

    @property
    def is_runs_score(self) -> bool:
        """Whether the run could have recorded this score itself: its checkpoint, its data and its settings."""
        return self.is_runs_checkpoint and self.is_runs_data and not self.settings


def append_scorings(run: RunDirectory, launch_number: int, scorings: Iterable[Scoring]) -> None:
    """Adds the scorings to the folder of the launch that was the run's last when they were made."""
    # Each line starts with its line break, so a line that a kill cut short cannot fuse with the next.
    text = "".join("\n" + json.dumps(scoring.model_dump(), default=str) for scoring in scorings)
    # A run directory may come from anyone, so a link or a pipe in the file's place is refused.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.fdopen(os.open(_file_of(run, launch_number), flags, 0o666), "a") as file:
        file.write(text)


def read_scorings(run: RunDirectory, launches: dict[int, Launch]) -> list[Scoring]:
    """The scorings in order of time, without damaged lines, and without those of steps that a later launch redid."""
    scorings = []
    for number in launches:
        later_starts = [launch.start_step for later, launch in launches.items() if later > number]
        for scoring in _read_file(_file_of(run, number)):
            was_redone = any(start_step < (scoring.step or 0) for start_step in later_starts)
            if not (scoring.is_runs_checkpoint and was_redone):
                scorings.append(scoring)
    return scorings


def _file_of(run: RunDirectory, launch_number: int) -> Path:
    return run.launch(launch_number) / "scores.jsonl"


def _read_file(path: Path) -> list[Scoring]:
    if not path.is_file():
        return []
    scorings = []
    for line in read_at_most(path, _MAX_FILE_BYTES).splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            scorings.append(Scoring.model_validate(json.loads(line)))
    return scorings
