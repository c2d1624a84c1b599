"""The progress lines of PyTorch's ImageNet example, and of the many scripts that were made from it."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from hvbench.importers.capture import Capture, History, Record
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.progress_log import finish, job_lines
from hvbench.importers.parsing.running_means import Progress, Times, times_since_line_before
from hvbench.importers.parsing.steps import history_from_durations
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir.manifest import ProgramFacts

_NUMBER = r"(-?\d{1,12}\.\d+(?:e[-+]\d\d)?|nan|-?inf)"
_TRAINING = re.compile(r"Epoch:? ?\[ *(?P<epoch>\d{1,6})(?:/\d+)?\] ?\[ *(?P<index>\d{1,9})/ *(?P<steps>\d{1,9})\]")
_VALIDATION = re.compile(r"Test: ?\[ *\d+/ *\d+\]")
_SIGN = re.compile(
    rf"{_TRAINING.pattern}.{{0,200}}\b(?:Time|Batch(?: ?[Tt]ime)?):? +\d+\.\d+s? \(|{_VALIDATION.pattern}\s+Time "
)
_TIME = re.compile(r"(?<!Data )\b(?:Time|Batch(?: ?[Tt]ime)?):? +(\d{1,6}\.\d+)s? \( *(\d{1,6}\.\d+)s?\)")
_DATA = re.compile(r"\bData(?: ?[Tt]ime| [Ll]oad)?:? +(\d{1,6}\.\d+)s? \( *(\d{1,6}\.\d+)s?\)")
_LOSS = re.compile(rf"\bLoss:? +{_NUMBER} \( *{_NUMBER}\)")
_ACCURACY = re.compile(r"\* +(?:Acc|Prec)@1 +(\d{1,3}\.\d{3})")
_START = re.compile(r"=> (?:creating model|using pre-trained model|loading checkpoint) ")
# The exchange keeps the ranks of one job closer together than this.
_SAME_JOB_SHARE = 0.25


class _Place(NamedTuple):
    epoch: int
    batch: int


@dataclass
class _Printed:
    """What the ranks printed for one step."""

    last: Times
    mean: Times
    losses: list[float] = field(default_factory=list)
    copies: int = 0

    def is_of_another_job_than(self, other: "_Printed") -> bool:
        return not math.isclose(self.mean.step_s, other.mean.step_s, rel_tol=_SAME_JOB_SHARE)

    def join(self, other: "_Printed") -> None:
        """The rank that waits longest for its data is the one for which the others wait."""
        if (other.mean.input_s or 0) > (self.mean.input_s or 0):
            self.last = other.last
            self.mean = other.mean
        self.losses += other.losses
        self.copies += 1


class _Log:
    def __init__(self) -> None:
        self.printed: dict[_Place, _Printed] = {}
        self.evaluations: dict[int, Record] = {}
        self.steps_per_epoch = 0
        self.has_started_again = False
        self._epoch: int | None = None
        self._validation_loss: float | None = None
        self._has_just_started = False

    def take(self, text: str) -> bool:
        """Returns whether the line shows a training step."""
        training = _TRAINING.search(text)
        if training:
            # A rank's buffer can end within a line, and another rank's line then follows at once.
            *_, training = _TRAINING.finditer(text)
            return self._take_step(training, text[training.end() :])
        if _VALIDATION.search(text):
            loss = _LOSS.search(text)
            self._validation_loss = float(loss[2]) if loss else self._validation_loss
        elif (accuracy := _ACCURACY.search(text)) and self._epoch is not None:
            scores = self.evaluations.setdefault(self._epoch, {"split": "validation"})
            scores["accuracy"] = float(accuracy[1]) / 100
            if self._validation_loss is not None:
                scores["loss"] = self._validation_loss
            self._validation_loss = None
        elif _START.search(text):
            self._has_just_started = True
            self._epoch = None
        return False

    def _take_step(self, training: re.Match[str], meters: str) -> bool:
        printed = _printed(meters)
        place = _Place(int(training["epoch"]), int(training["index"]))
        steps_per_epoch = int(training["steps"])
        if printed is None or place.batch > steps_per_epoch:
            return False
        known = self.printed.get(place)
        if steps_per_epoch != self.steps_per_epoch:
            self._forget_from(_Place(0, 0))
        elif self._has_just_started or (known and known.is_of_another_job_than(printed)):
            self._forget_from(place)
        self.steps_per_epoch = steps_per_epoch
        self._has_just_started = False
        self._epoch = place.epoch
        self.printed.setdefault(place, _Printed(printed.last, printed.mean)).join(printed)
        return True

    def _forget_from(self, first: _Place) -> None:
        kept = {place: printed for place, printed in self.printed.items() if place < first}
        if len(kept) < len(self.printed) - 1:
            self.has_started_again = True
        self.printed = kept
        self.evaluations = {epoch: scores for epoch, scores in self.evaluations.items() if epoch < first.epoch}


def _printed(meters: str) -> _Printed | None:
    time = _TIME.search(meters)
    if time is None or not float(time[2]):
        return None
    data = _DATA.search(meters)
    loss = _LOSS.search(meters)
    return _Printed(
        last=Times(float(time[1]), float(data[1]) if data else None),
        mean=Times(float(time[2]), float(data[2]) if data else None),
        losses=[float(loss[1])] if loss else [],
    )


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    capture = Capture(program=ProgramFacts(framework="pytorch", has_loader_workers=True), may_be_of_one_rank=True)
    log = _Log()
    for line in job_lines(source, capture):
        if line.may_be_cut and _TRAINING.search(line.text) and not _LOSS.search(line.text) and log.printed:
            break
        if log.take(line.text):
            capture.ending = None
        elif "Use GPU: " in line.text:
            capture.on_gpus = True
    if not log.printed:
        raise NothingUsable(
            f"{source.path} looks like the log of PyTorch's ImageNet example, but holds no whole line of training, "
            "such as 'Epoch: [0][11/5005] Time 0.3 (0.4) Data 0.1 (0.2)'. Lines that start with 'Test:' are no steps."
        )
    capture.history = _history(log)
    capture.notes += _notes(log, capture)
    finish(capture)
    return capture


def _history(log: _Log) -> History:
    # Releases up to 2022 count the batches from 0.
    first_number = 0 if any(place.batch == 0 for place in log.printed) else 1
    rows: list[Record] = []
    for epoch, places in itertools.groupby(sorted(log.printed), key=lambda place: place.epoch):
        printed = {place.batch + 1 - first_number: log.printed[place] for place in places}
        rows += _rows_of_epoch(printed, epoch * log.steps_per_epoch, is_first=not rows)
    evaluations = [scores | {"step": (epoch + 1) * log.steps_per_epoch} for epoch, scores in log.evaluations.items()]
    return history_from_durations(rows, sorted(evaluations, key=lambda scores: scores["step"]))


def _rows_of_epoch(printed: dict[int, _Printed], steps_before: int, is_first: bool) -> list[Record]:
    """`printed` has the epoch's lines by the steps done."""
    lines = [Progress(steps_done, line.last, line.mean) for steps_done, line in printed.items()]
    times: list[Times | None]
    if len(lines) == 1 or lines[0].steps_done > lines[1].steps_done - lines[0].steps_done + 1:
        # An excerpt. Its few lines may all fall between two waits, so the mean since the epoch began says more.
        times = [lines[-1].mean] * len(lines)
    elif is_first and lines[0].steps_done == 1:
        times = [None, *times_since_line_before(lines[1:], start=lines[0])]  # The job's first step warms up.
    else:
        if lines[0].steps_done == 1 and lines[1].steps_done > 2:
            del lines[0]  # The loader starts again in this step. It would weigh as much as all steps of another row.
        times = [*times_since_line_before(lines)]
    rows = []
    steps_done = 0
    for line, mean in zip(lines, times, strict=True):
        row: Record = {"step": steps_before + line.steps_done - 1, "span_steps": line.steps_done - steps_done}
        steps_done = line.steps_done
        losses = printed[steps_done].losses
        if losses:
            row["global_loss"] = sum(losses) / len(losses)
        if mean:
            row |= {column: seconds for column, seconds in mean._asdict().items() if seconds is not None}
        rows.append(row)
    return rows


def _notes(log: _Log, capture: Capture) -> list[str]:
    notes = []
    copies = max(printed.copies for printed in log.printed.values())
    if copies > 1:
        notes.append(f"{copies} ranks print each step. The loss is their mean, and the wait for data their longest.")
    if log.has_started_again:
        notes.append("The job starts again within the file. Only the steps of the later start count from there on.")
    if any("loss" in scores for scores in capture.history.evaluations):
        notes.append("Its validation loss is one rank's mean up to the last batch that was printed.")
    return notes


FORMAT = Format(
    kind="pytorch-imagenet", description="the log of PyTorch's ImageNet example", recognises=recognises, read=read
)
