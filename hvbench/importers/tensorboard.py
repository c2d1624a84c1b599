"""TensorBoard's scalars, by the tags that OpenSeq2Seq, Keras and most scripts give them."""

import math
import re
import statistics
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from hvbench import units
from hvbench.importers.capture import Capture, History, Record
from hvbench.importers.event_file import is_event_file, scalars
from hvbench.importers.openseq2seq import bleu_score
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source

_SPLITS = dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation") | {"test": "test"}
_FILLERS = {"train", "training", "epoch", "batch", "step", "vs", "iterations", "optimization", "score", "metrics"}
_TRAINING = {
    "loss": "global_loss",
    "total loss": "global_loss",
    "learning rate": "learning_rate",
    "lr": "learning_rate",
    "global gradient norm": "gradient_norm",
    "gradient norm": "gradient_norm",
    "grad norm": "gradient_norm",
    "loss scale": "loss_scale",
}
_EVALUATION = {
    "loss": "loss",
    "bleu": "bleu",
    **dict.fromkeys(("accuracy", "acc", "categorical accuracy", "sparse categorical accuracy"), "accuracy"),
}

recognises = is_event_file


@dataclass
class _Curve:
    split: str | None
    """None for training."""
    column: str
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


def read(source: Source, options: Options) -> Capture:
    capture, by_tag = Capture(""), dict[str, _Curve | None]()
    folder_split = _folder_split(source.path.resolve().parent)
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


def _folder_split(folder: Path) -> str | None:
    word = re.split("[-_]", folder.name.lower())[0]
    # Many a project's folder is called test or dev.
    return None if word in ("test", "dev") and not (folder.parent / "train").is_dir() else _SPLITS.get(word)


def _counting(curve: _Curve) -> list[int]:
    return list(range(len(curve.steps)))


def _pace_s(steps: array, times_s: array, at: int) -> float:
    return float((times_s[at] - times_s[at - 1]) / (steps[at] - steps[at - 1]))


def _curve(tag: str, folder_split: str | None) -> _Curve | None:
    words = re.findall("[a-z]+", tag.lower().replace("loss_optimization/", ""))
    split = next((_SPLITS[word] for word in words if word in _SPLITS), None if "train" in words else folder_split)
    name = " ".join(word for word in words if word not in _FILLERS and word not in _SPLITS)
    column = (_EVALUATION if split else _TRAINING).get(name)
    return _Curve(split, column, in_epochs=words[0] == "epoch") if column else None


def _on_one_axis(curves: dict[str, _Curve], steps_per_epoch: int | None, notes: list[str]) -> dict[str, _Curve]:
    """One curve for each column. Those in steps come before those in epochs."""
    best: dict[tuple[str | None, str], str] = {}
    for tag, curve in sorted(curves.items(), key=lambda item: item[1].in_epochs):
        best.setdefault((curve.split, curve.column), tag)
    chosen = {tag: curves[tag] for tag in best.values()}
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
    before: tuple[int, float] | None = None
    for row in steps:
        end = row["step"], row["time_s"]
        if not in_epochs:
            row["span_steps"] = end[0] - before[0] if before else 1
        if before and end[1] > before[1]:
            row["time_s"] = before[1]
            row["step_s"] = None if in_epochs else (end[1] - before[1]) / row["span_steps"]
        before = end
    return History(steps, evaluations, span, in_epochs=in_epochs)


def _scaled(curve: _Curve, notes: list[str]) -> list[float | None]:
    """Accuracy from 0 to 1, and BLEU from 0 to 100."""
    highest = max(filter(math.isfinite, curve.values), default=0)
    if curve.column == "bleu" and highest <= 1:
        notes.append("Its BLEU scores are at most 1, so they are read as fractions of 100.")
        return [bleu_score(value, step) for step, value in zip(curve.steps, curve.values, strict=True)]
    return [value / 100 if curve.column == "accuracy" and highest > 1 else value for value in curve.values]
