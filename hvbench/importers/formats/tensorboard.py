"""TensorBoard's scalars as the steps and evaluations of a job."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hvbench import units
from hvbench.importers.capture import Capture, History, Record, Span
from hvbench.importers.format import Format
from hvbench.importers.formats.openseq2seq import bleu_score
from hvbench.importers.options import Options
from hvbench.importers.parsing.curves import Curve, on_one_axis
from hvbench.importers.parsing.event_file import is_event_file, scalars
from hvbench.importers.parsing.steps import EPOCHS_MOVED_NOTE, history_from_times, move_epochs_to_steps
from hvbench.importers.parsing.tensorboard_tags import meaning_of, split_of_folder
from hvbench.importers.source import NothingUsable, Source

_LISTED_TAGS = 8


def read(source: Source, options: Options) -> Capture:
    notes: list[str] = []
    curves = _curves_in(source, notes)
    if _is_of_old_keras(curves):
        for curve in curves.values():
            curve.in_epochs = True
    curves = on_one_axis(curves, options.steps_per_epoch, notes)
    history = _history(list(curves.values()), notes)
    if history.in_epochs and len(history.steps) > 1:
        longest = max(curves.values(), key=lambda curve: len(curve.steps))
        notes.append(
            f"It counts epochs, not steps, and the median epoch took {units.duration(_median_pace_s(longest))}. "
            "Give --steps-per-epoch for a step time."
        )
    elif len(history.steps) > 1:
        notes.append("Its step time is the wall time between scalars, and includes evaluation and saving.")
    rows = history.steps or history.evaluations
    summary = f"{', '.join(curves)} for {history.step_unit}s {rows[0]['step']:,} to {rows[-1]['step']:,}"
    return Capture(summary=summary, history=history, notes=notes)


def _curves_in(source: Source, notes: list[str]) -> dict[str, Curve]:
    """The curves of all tags that hvbench has a column for."""
    folder_split = split_of_folder(source.path.resolve().parent)
    by_tag: dict[str, Curve | None] = {}

    def is_wanted(tag: str) -> bool:
        """Whether a tag is new or has a column. The name of any other is noted once, for the message below."""
        return tag not in by_tag or by_tag[tag] is not None

    for tag, step, time_s, value in scalars(source, is_wanted, notes):
        if tag not in by_tag:
            meaning = meaning_of(tag, folder_split)
            by_tag[tag] = None if meaning is None else Curve(meaning, meaning.in_epochs)
        curve = by_tag[tag]
        if curve and step >= 0 and math.isfinite(time_s):
            curve.add(step, time_s, value)
    curves = {tag: curve for tag, curve in by_tag.items() if curve and curve.steps}
    if not curves:
        found = f"Its scalars are {', '.join(list(by_tag)[:_LISTED_TAGS])}." if by_tag else "It has no scalars."
        cause = " ".join([found, *notes])
        raise NothingUsable(f"{source.path} holds no loss, learning rate, or validation accuracy or BLEU. {cause}")
    return curves


def _is_of_old_keras(curves: dict[str, Curve]) -> bool:
    """Whether plain tags count epochs, as under Keras 2.2 and older, which wrote both losses once an epoch."""
    if "val_loss" not in curves or "loss" not in curves:
        return False
    return list(curves["val_loss"].steps) == list(range(len(curves["loss"].steps)))


def _median_pace_s(curve: Curve) -> float:
    if len(curve.steps) < 2:
        return math.nan
    return float(statistics.median(np.diff(curve.times_s) / np.diff(curve.steps)))


def _history(curves: list[Curve], notes: list[str]) -> History:
    by_split: dict[str | None, dict[int, Record]] = defaultdict(dict)
    for curve in curves:
        rows = by_split[curve.meaning.split]
        for step, time_s, value in zip(curve.steps, curve.times_s, _in_our_units(curve, notes), strict=True):
            row = rows.setdefault(step, {"step": step, "time_s": time_s})
            row[curve.meaning.column] = value
    training = by_split.pop(None, {})
    steps = [training[step] for step in sorted(training)]
    evaluations = []
    for split, rows in by_split.items():
        evaluations += [rows[step] | {"split": split} for step in sorted(rows)]
    in_epochs = curves[0].in_epochs
    if steps and not in_epochs:
        logged = [(row["time_s"], row["step"]) for row in steps]
        if move_epochs_to_steps(evaluations, logged):
            notes.append(EPOCHS_MOVED_NOTE)
    history = history_from_times(steps, evaluations, in_epochs)
    # A row has the time of its first scalar, and the last row's other scalars came a little later.
    history.span = Span(min(curve.times_s[0] for curve in curves), max(curve.times_s[-1] for curve in curves))
    return history


def _in_our_units(curve: Curve, notes: list[str]) -> Sequence[float | None]:
    """A curve's values, with accuracy from 0 to 1 and BLEU from 0 to 100."""
    highest = max(filter(math.isfinite, curve.values), default=0)
    if curve.meaning.column == "bleu" and highest <= 1:
        notes.append("Its BLEU scores are at most 1, so they are read as fractions of 100.")
        return [bleu_score(value, step) for step, value in zip(curve.steps, curve.values, strict=True)]
    if curve.meaning.column == "accuracy" and highest > 1:
        return [value / 100 for value in curve.values]
    return curve.values


FORMAT = Format(
    kind="tensorboard", description="a TensorBoard event file", recognises=is_event_file, read=read, is_whole_file=True
)
