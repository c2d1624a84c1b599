"""The curves of TensorBoard's scalars, and choosing one for each column where several tags give it."""

import bisect
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from hvbench.importers.parsing.tensorboard_tags import Meaning

# Tags that cover this much of what the widest one does are all good enough to stand for a column.
_WIDE_SHARE = 0.8
_MAX_EPOCH = 10**9


@dataclass
class Curve:
    """The points of one tag, in order of their steps."""

    meaning: Meaning
    in_epochs: bool
    """Whether `steps` counts epochs."""
    steps: array = field(default_factory=lambda: array("q"))
    times_s: array = field(default_factory=lambda: array("d"))
    values: array = field(default_factory=lambda: array("d"))

    @property
    def width_steps(self) -> int:
        return int(self.steps[-1] - self.steps[0])

    @property
    def length_s(self) -> float:
        return float(self.times_s[-1] - self.times_s[0])

    def add(self, step: int, time_s: float, value: float) -> None:
        # Steps that were done again after a restart count once.
        while self.steps and self.steps[-1] >= step:
            del self.steps[-1], self.times_s[-1], self.values[-1]
        self.steps.append(step)
        self.times_s.append(time_s)
        self.values.append(value)

    def extend_by(self, other: "Curve") -> bool:
        """Takes over the other's points before this curve's first and after its last. Returns whether it had any."""
        end_before = bisect.bisect_left(other.steps, self.steps[0])
        start_after = bisect.bisect_right(other.steps, self.steps[-1])
        # A tag whose times do not fit its steps counts something else, such as epochs.
        if end_before > 0 and other.times_s[end_before - 1] > self.times_s[0]:
            end_before = 0
        if start_after < len(other.steps) and other.times_s[start_after] < self.times_s[-1]:
            start_after = len(other.steps)
        self.steps = other.steps[:end_before] + self.steps + other.steps[start_after:]
        self.times_s = other.times_s[:end_before] + self.times_s + other.times_s[start_after:]
        self.values = other.values[:end_before] + self.values + other.values[start_after:]
        return end_before > 0 or start_after < len(other.steps)

    def count_in_steps(self, steps_per_epoch: int) -> None:
        steps_done = [(min(epoch, _MAX_EPOCH) + 1) * steps_per_epoch for epoch in self.steps]
        # An evaluation's row has the count of steps done; a step's has the step's own number.
        if self.meaning.split:
            self.steps = array("q", steps_done)
        else:
            self.steps = array("q", [count - 1 for count in steps_done])
        self.in_epochs = False


def on_one_axis(curves: dict[str, Curve], steps_per_epoch: int | None, notes: list[str]) -> dict[str, Curve]:
    """One curve for each column, by its tag. All count steps, or all count epochs."""
    chosen = _one_for_each_column(curves, notes)
    for tag, curve in chosen.items():
        # Keras writes each validation twice, by epoch and by step, but its training loss only by epoch.
        twin = curves.get(f"epoch_{tag.removeprefix('evaluation_').removesuffix('_vs_iterations')}")
        if twin and tag.endswith("_vs_iterations"):
            curve.steps = twin.steps
            curve.times_s = twin.times_s
            curve.values = twin.values
            curve.in_epochs = True
        if curve.in_epochs and steps_per_epoch:
            curve.count_in_steps(steps_per_epoch)
    in_epochs = [tag for tag, curve in chosen.items() if curve.in_epochs]
    if in_epochs and len(in_epochs) < len(chosen):
        notes.append(f"Left out {', '.join(in_epochs)}, counted in epochs. Give --steps-per-epoch to keep them.")
        return {tag: curve for tag, curve in chosen.items() if not curve.in_epochs}
    return chosen


def _one_for_each_column(curves: dict[str, Curve], notes: list[str]) -> dict[str, Curve]:
    by_column: dict[tuple[str | None, str], dict[str, Curve]] = defaultdict(dict)
    for tag, curve in sorted(curves.items(), key=lambda item: item[1].in_epochs):
        by_column[curve.meaning.split, curve.meaning.column][tag] = curve
    main_tags = [_main_tag(candidates, notes) for candidates in by_column.values()]
    return {tag: curves[tag] for tag in main_tags}


def _main_tag(curves: dict[str, Curve], notes: list[str]) -> str:
    """The tag that covers the run, among those of one column. Other spellings of its name fill in what it lacks."""
    # Steps come before epochs, unless their tag was given up early.
    longest_s = max(curve.length_s for curve in curves.values())
    in_steps = {tag: curve for tag, curve in curves.items() if not curve.in_epochs}
    in_epochs = {tag: curve for tag, curve in curves.items() if curve.in_epochs}
    steps_go_on = any(curve.length_s >= longest_s / 2 for curve in in_steps.values())
    curves = in_steps if steps_go_on or not in_epochs else in_epochs

    widest_steps = max(curve.width_steps for curve in curves.values())
    wide = [tag for tag, curve in curves.items() if curve.width_steps >= _WIDE_SHARE * widest_steps]
    main_tag = min(wide, key=lambda tag: (curves[tag].meaning.preference, -len(curves[tag].steps)))
    main = curves[main_tag]
    for tag, curve in curves.items():
        is_other_spelling = tag != main_tag and curve.meaning.preference == main.meaning.preference
        # A lone point is a summary, such as the mean loss of the whole run.
        if is_other_spelling and len(curve.steps) > 1 and main.extend_by(curve):
            notes.append(f"{tag} fills in the steps that {main_tag} does not reach.")
    return main_tag
