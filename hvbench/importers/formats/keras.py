"""The progress lines of Keras's `fit`: a row for each epoch, with its loss, its scores and the time of its steps."""

import math
import re
from typing import NamedTuple

from hvbench import units
from hvbench.importers.capture import Capture, History, Record, Span
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.keras_bars import BAR, Bar, Style, drawings
from hvbench.importers.parsing.keras_epochs import Epoch, KerasLog, Pass
from hvbench.importers.parsing.progress_log import finish, job_lines
from hvbench.importers.source import NothingUsable, Source

_WHOLE_LOSS = re.compile(r" loss: (?:-?\d+\.\d{4}|nan|-?inf)")
_ACCURACIES = ("accuracy", "acc", "sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy")
# So many counts that are all multiples of one number are counts of examples, in batches of that size.
_FEWEST_TELLING_STATES = 4
# Keras 2 takes longer than this for a step of any model.
_SHORTEST_STEP_S = 250e-6
# Few epochs have this many steps, and few data sets have fewer examples.
_DOUBTFUL_COUNT = 5000
_LONGEST_EXAMPLE_S = 0.02


class _Counting(NamedTuple):
    """What a log's bars count."""

    counts_examples: bool
    batch: int | None
    stated_steps: int | None

    def steps_in_epoch(self, bar: Bar) -> int | None:
        count = bar.target or bar.done
        if self.stated_steps or not count:
            return self.stated_steps
        if not self.counts_examples:
            return count
        return math.ceil(count / self.batch) if self.batch else None


def recognises(source: Source) -> bool:
    candidates = (line for line in source.opening.split("\n") if "loss: " in line or "s/s" in line)
    return any(BAR.search(drawing) for line in candidates for drawing in drawings(line))


def read(source: Source, options: Options) -> Capture:
    capture = Capture(may_be_of_one_rank=True)
    log = KerasLog()
    for line in job_lines(source, capture):
        if line.may_be_cut and not _WHOLE_LOSS.search(line.text):
            break
        if log.take(line.text):
            capture.ending = None
    fits = log.fits
    epochs = fits[-1] if fits else log.unheaded
    if not epochs:
        raise NothingUsable(
            f"{source.path} has Keras's progress bars, but no whole one with a loss. Give the output of `fit`."
        )
    if not fits:
        capture.notes.append("It has no line such as 'Epoch 1/5', so its first bar is taken for one epoch of training.")
    if len(fits) > 1:
        capture.notes.append(f"Its epochs start again {units.counted(len(fits) - 1, 'time')}. The last fit counts.")
    counting = _counting([epoch.training for epoch in epochs], log, options)
    capture.parameters = log.parameters
    capture.history = _history(epochs, counting)
    capture.notes += _notes(epochs, counting, capture.history)
    finish(capture)
    return capture


def _counting(passes: list[Pass], log: KerasLog, options: Options) -> _Counting:
    """Keras up to 2.3 counts the examples of arrays, and calls them steps. TensorFlow up to 2.1 calls them samples."""
    bars = [one.last for one in passes]
    stride = math.gcd(*(one.stride for one in passes))
    batch = stride if sum(one.states for one in passes) >= _FEWEST_TELLING_STATES else None
    counts_examples = log.counts_examples or any(bar.counts_examples for bar in bars)
    if bars[-1].style is Style.KERAS_2 and stride != 1:
        counts_examples = counts_examples or bool(batch) or any(map(_is_too_fast_for_steps, bars))
    return _Counting(counts_examples, batch, options.steps_per_epoch)


def _is_too_fast_for_steps(bar: Bar) -> bool:
    pace = bar.pace
    if pace is None or bar.is_eta:
        return False
    # Only the releases that count examples write `acc`, or end an epoch without a time for each step.
    is_old = " acc: " in bar.rest or "s/step" not in bar.rest
    if is_old and (bar.target or 0) >= _DOUBTFUL_COUNT:
        return pace.seconds < _LONGEST_EXAMPLE_S
    return pace.seconds < _SHORTEST_STEP_S


def _history(epochs: list[Epoch], counting: _Counting) -> History:
    lengths = [counting.steps_in_epoch(epoch.training.last) for epoch in epochs]
    history = History(dated=False, in_epochs=None in lengths)
    now_s = 0.0
    steps_before = 0
    number_before = 0
    for epoch, length in zip(epochs, lengths, strict=True):
        training = epoch.training
        row: Record = {"time_s": now_s, "step": epoch.number - 1} | _training_columns(training.last)
        scored_step = row["step"]
        if length and not history.in_epochs:
            steps_before += (epoch.number - number_before - 1) * length  # A paste may leave out epochs.
            row["span_steps"] = max(1, round(length * training.last.share_done))
            row["step"] = steps_before + row["span_steps"] - 1
            if training.training_s:
                row["step_s"] = training.training_s / row["span_steps"]
            steps_before += length
            scored_step = steps_before
            number_before = epoch.number
        history.steps.append(row)
        scores = _scores(training.last)
        if scores:
            scores |= {"step": scored_step, "split": "validation", "time_s": now_s + (training.training_s or 0)}
            if training.validation_s:
                scores["duration_s"] = training.validation_s
            history.evaluations.append(scores)
        now_s += training.length_s or 0
    if epochs[0].number == 1 and any("step_s" in row for row in history.steps[1:]):
        history.steps[0].pop("step_s", None)  # It holds the tracing and compiling.
    history.span = Span(0.0, now_s)
    return history


def _training_columns(bar: Bar) -> Record:
    metrics = bar.metrics
    columns = {"global_loss": metrics.get("loss"), "learning_rate": metrics.get("learning_rate", metrics.get("lr"))}
    return {column: value for column, value in columns.items() if value is not None}


def _scores(bar: Bar) -> Record:
    metrics = bar.metrics
    accuracy = next((metrics[f"val_{name}"] for name in _ACCURACIES if f"val_{name}" in metrics), None)
    columns = {"loss": metrics.get("val_loss"), "accuracy": accuracy}
    return {column: value for column, value in columns.items() if value is not None}


def _notes(epochs: list[Epoch], counting: _Counting, history: History) -> list[str]:
    if history.in_epochs:
        return ["It counts examples or nothing, so it gives no step time. Give --steps-per-epoch."]
    notes = []
    passes = [epoch.training for epoch in epochs]
    bar = passes[-1].last
    may_count_examples = (bar.target or 0) >= _DOUBTFUL_COUNT and bar.style is not Style.KERAS_3
    if counting.counts_examples and not counting.stated_steps:
        notes.append(
            f"Its bars are taken to count examples, {counting.batch} to a step. If not, give --steps-per-epoch."
        )
    elif may_count_examples and not counting.stated_steps and not counting.batch:
        notes.append(f"If its {bar.target:,} are examples, as in Keras up to 2.3, give --steps-per-epoch.")
    if any(one.last.is_validated and not one.validation_s for one in passes):
        notes.append("Its time per step is an epoch's mean, and may include the validation.")
    return notes


FORMAT = Format(kind="keras", description="the progress lines of Keras", recognises=recognises, read=read)
