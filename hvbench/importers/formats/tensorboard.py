"""TensorBoard's scalars as the steps and evaluations of a job."""

import math
import statistics
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from hvbench import units
from hvbench.importers.capture import Capture, History, Record
from hvbench.importers.event_file import is_event_file, scalars
from hvbench.importers.formats.openseq2seq import bleu_score
from hvbench.importers.formats.tensorboard_tags import meaning_of, split_of_folder
from hvbench.importers.history import EPOCHS_MOVED_NOTE, move_epochs_to_steps, steps_beyond, time_steps
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source

# Tags that cover this much of what the widest one does are all good enough to stand for a column.
_WIDE_SHARE = 0.8

recognises = is_event_file


@dataclass
class _Curve:
    split: str | None
    """None for training."""
    column: str
    preference: int
    in_epochs: bool
    steps: array = field(default_factory=lambda: array("q"))
    times_s: array = field(default_factory=lambda: array("d"))
    values: array = field(default_factory=lambda: array("d"))

    def add(self, step: int, time_s: float, value: float) -> None:
        # Steps that were done again after a restart count once.
        while self.steps and self.steps[-1] >= step:
            del self.steps[-1], self.times_s[-1], self.values[-1]
        self.steps.append(step)
        self.times_s.append(time_s)
        self.values.append(value)

    @property
    def width_steps(self) -> int:
        return int(self.steps[-1] - self.steps[0])

    def extend_by(self, other: "_Curve") -> bool:
        """Takes over the other's points before this curve's first and after its last. Returns whether it had any."""
        points = list(zip(other.steps, other.times_s, other.values, strict=True))
        before = [point for point in points if point[0] < self.steps[0]]
        after = [point for point in points if point[0] > self.steps[-1]]
        # A tag whose times do not fit its steps counts something else, such as epochs.
        if before and before[-1][1] > self.times_s[0]:
            before = []
        if after and after[0][1] < self.times_s[-1]:
            after = []
        for place, kept in enumerate((self.steps, self.times_s, self.values)):
            kept[:0] = array(kept.typecode, [point[place] for point in before])
            kept.extend([point[place] for point in after])
        return bool(before or after)


def read(source: Source, options: Options) -> Capture:
    capture, by_tag = Capture(""), dict[str, _Curve | None]()
    folder_split = split_of_folder(source.path.resolve().parent)
    for tag, step, time_s, value in scalars(source, capture.notes):
        if tag not in by_tag:
            by_tag[tag] = _curve(tag, folder_split)
        if (curve := by_tag[tag]) and step >= 0 and math.isfinite(time_s):
            curve.add(step, time_s, value)
    curves = {tag: curve for tag, curve in by_tag.items() if curve and curve.steps}
    if not curves:
        found = f"Its scalars are {', '.join(list(by_tag)[:8])}." if by_tag else "It has no scalars."
        cause = " ".join([found, *capture.notes])
        raise NothingUsable(f"{source.path} holds no loss, learning rate, or validation accuracy or BLEU. {cause}")
    # Keras 2.2 and older write plain tags once an epoch.
    if "val_loss" in curves and "loss" in curves and list(curves["val_loss"].steps) == _counting(curves["loss"]):
        for curve in curves.values():
            curve.in_epochs = True
    curves = _on_one_axis(curves, options.steps_per_epoch, capture.notes)
    history = capture.history = _history(list(curves.values()), capture.notes)
    rows = history.steps or history.evaluations
    axis = "epochs" if history.in_epochs else "steps"
    capture.summary = f"{', '.join(curves)} for {axis} {rows[0]['step']:,} to {rows[-1]['step']:,}"
    if history.in_epochs and len(history.steps) > 1:
        curve = max(curves.values(), key=lambda curve: len(curve.steps))
        paces_s = [_pace_s(curve.steps, curve.times_s, at) for at in range(1, len(curve.steps))] or [math.nan]
        capture.notes.append(
            f"It counts epochs, not steps, and the median epoch took {units.duration(statistics.median(paces_s))}. "
            "Give --steps-per-epoch for a step time."
        )
    elif len(history.steps) > 1:
        capture.notes.append("Its step time is the wall time between scalars, and includes evaluation and saving.")
    return capture


def _counting(curve: _Curve) -> list[int]:
    return list(range(len(curve.steps)))


def _pace_s(steps: array, times_s: array, at: int) -> float:
    return float((times_s[at] - times_s[at - 1]) / (steps[at] - steps[at - 1]))


def _curve(tag: str, folder_split: str | None) -> _Curve | None:
    meaning = meaning_of(tag, folder_split)
    if meaning is None:
        return None
    return _Curve(meaning.split, meaning.column, meaning.preference, meaning.in_epochs)


def _one_for_each_column(curves: dict[str, _Curve], notes: list[str]) -> dict[str, _Curve]:
    rivals: dict[tuple[str | None, str], dict[str, _Curve]] = defaultdict(dict)
    for tag, curve in sorted(curves.items(), key=lambda item: item[1].in_epochs):
        rivals[curve.split, curve.column][tag] = curve
    return {tag: curves[tag] for tag in (_main_tag(same_column, notes) for same_column in rivals.values())}


def _main_tag(curves: dict[str, _Curve], notes: list[str]) -> str:
    """Of one column's tags, the one that covers the run. Other spellings of its name fill in what it lacks."""
    # Steps come before epochs, unless their tag was given up early.
    longest_s = max(curve.times_s[-1] - curve.times_s[0] for curve in curves.values())
    in_steps = {tag: curve for tag, curve in curves.items() if not curve.in_epochs}
    if any(curve.times_s[-1] - curve.times_s[0] >= longest_s / 2 for curve in in_steps.values()):
        curves = in_steps
    else:
        curves = {tag: curve for tag, curve in curves.items() if curve.in_epochs} or curves
    widest_steps = max(curve.width_steps for curve in curves.values())
    wide = [tag for tag, curve in curves.items() if curve.width_steps >= _WIDE_SHARE * widest_steps]
    main = min(wide, key=lambda tag: (curves[tag].preference, -len(curves[tag].steps)))
    for tag, curve in curves.items():
        # A lone point is a summary, such as the mean loss of the whole run.
        is_other_spelling = tag != main and curve.preference == curves[main].preference and len(curve.steps) > 1
        if is_other_spelling and curves[main].extend_by(curve):
            notes.append(f"{tag} fills in the steps that {main} does not reach.")
    return main


def _on_one_axis(curves: dict[str, _Curve], steps_per_epoch: int | None, notes: list[str]) -> dict[str, _Curve]:
    """One curve for each column, all in steps or all in epochs."""
    chosen = _one_for_each_column(curves, notes)
    for tag, curve in chosen.items():
        # Keras writes each validation twice, by epoch and by step, but its training loss only by epoch.
        twin = f"epoch_{tag.removeprefix('evaluation_').removesuffix('_vs_iterations')}"
        if tag.endswith("_vs_iterations") and twin in curves:
            curve.steps, curve.times_s, curve.values = curves[twin].steps, curves[twin].times_s, curves[twin].values
            curve.in_epochs = True
        if curve.in_epochs and steps_per_epoch:
            # A step's row has the step's own number; an evaluation's has the count of steps done.
            last = 0 if curve.split else 1
            curve.steps = array("q", ((min(epoch, 10**9) + 1) * steps_per_epoch - last for epoch in curve.steps))
            curve.in_epochs = False
    in_epochs = [tag for tag, curve in chosen.items() if curve.in_epochs]
    if in_epochs and len(in_epochs) < len(chosen):
        notes.append(f"Left out {', '.join(in_epochs)}, counted in epochs. Give --steps-per-epoch to keep them.")
        return {tag: curve for tag, curve in chosen.items() if not curve.in_epochs}
    return chosen


def _history(curves: list[_Curve], notes: list[str]) -> History:
    by_split: dict[str | None, dict[int, Record]] = defaultdict(dict)
    for curve in curves:
        for step, time_s, value in zip(curve.steps, curve.times_s, _scaled(curve, notes), strict=True):
            by_split[curve.split].setdefault(step, {"step": step, "time_s": time_s})[curve.column] = value
    in_epochs = curves[0].in_epochs
    steps = [row for _, row in sorted(by_split.pop(None, {}).items())]
    evaluations = [row | {"split": split} for split, rows in by_split.items() for _, row in sorted(rows.items())]
    span = min(curve.times_s[0] for curve in curves), max(curve.times_s[-1] for curve in curves)
    if steps and not in_epochs:
        logged = [(row["time_s"], row["step"]) for row in steps]
        if move_epochs_to_steps(evaluations, logged):
            notes.append(EPOCHS_MOVED_NOTE)
    if steps:
        steps += steps_beyond(steps, evaluations)
    return History(time_steps(steps, in_epochs), evaluations, span, in_epochs=in_epochs)


def _scaled(curve: _Curve, notes: list[str]) -> list[float | None]:
    """Accuracy from 0 to 1, and BLEU from 0 to 100."""
    highest = max(filter(math.isfinite, curve.values), default=0)
    if curve.column == "bleu" and highest <= 1:
        notes.append("Its BLEU scores are at most 1, so they are read as fractions of 100.")
        return [bleu_score(value, step) for step, value in zip(curve.steps, curve.values, strict=True)]
    return [value / 100 if curve.column == "accuracy" and highest > 1 else value for value in curve.values]
