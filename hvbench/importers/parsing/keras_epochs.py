"""Sorting the progress bars in Keras's output into the epochs of `fit`, apart from `evaluate` and `predict`."""

import math
import re
from dataclasses import dataclass, field

from hvbench.importers.parsing.keras_bars import Bar, Style, bars_in, drawings

_HEADING = re.compile(r"\bEpoch (\d{1,9})/\d{1,9}(?=\s|$)(?!,|\s+(?:Batch|\||\[|- \D))")
_EXAMPLES = re.compile(r"\bTrain on \d+ samples")
_PARAMETERS = re.compile(r"(?<!-)\bTrainable params: (\d[\d,]{0,18})")
_NEARLY_DONE_SHARE = 0.75


@dataclass
class Pass:
    """The states of the bar in one pass over some data."""

    latest: Bar | None = None
    """The furthest state before the end."""
    final: Bar | None = None
    stride: int = 0
    """The greatest number that divides the counts of all states before the end."""
    states: int = 0
    is_over: bool = False

    def take(self, bar: Bar) -> None:
        if not bar.is_complete:
            # A count that starts again after the end is that of `evaluate` on as many batches.
            self.is_over = self.final is not None
            if not self.is_over:
                self.latest = bar
                self.states += 1
                self.stride = math.gcd(self.stride, bar.done or 0) if bar.done != bar.target else self.stride
        elif self.final is None or (bar.is_validated and not self.final.is_validated):
            self.final = bar
        elif not self.is_over and bar.is_validated == self.final.is_validated:
            # Keras 3 shows the last step with no time left, and then the end with the time that has passed.
            was_last_step = self.final.style is Style.KERAS_3 and self.final.clock_s == 0
            if was_last_step:
                self.final = bar

    @property
    def last(self) -> Bar:
        bar = self.final or self.latest
        assert bar
        return bar

    @property
    def length_s(self) -> float | None:
        """The time up to the last state. None after a single step, which says nothing about the others."""
        bar = self.last
        if bar.done is None:
            return bar.clock_s
        pace = bar.pace
        if pace is None or (bar.done == 1 and not bar.is_complete):
            return None
        return pace.seconds * bar.done

    @property
    def validation_s(self) -> float | None:
        """The part of the length that came after the last step. Only Keras 3 shows its pace before that."""
        if not (self.final and self.final.is_validated and self.latest and self.latest.style is Style.KERAS_3):
            return None
        training = self.latest.pace
        whole = self.final.pace
        if training is None or whole is None or self.latest.share_done < _NEARLY_DONE_SHARE:
            return None
        beyond_s = whole.seconds - training.seconds
        return beyond_s * (self.final.done or 0) if beyond_s > whole.error_s + training.error_s else None

    @property
    def training_s(self) -> float | None:
        length_s = self.length_s
        return None if length_s is None else length_s - (self.validation_s or 0)


@dataclass
class Epoch:
    number: int
    passes: dict[int | None, Pass] = field(default_factory=dict)
    """By the number of batches, in the order in which they began."""

    def take(self, bar: Bar) -> None:
        unknown = self.passes.get(None)
        if unknown and unknown.latest and bar.is_complete and (bar.done or 0) >= (unknown.latest.done or 0):
            self.passes = {bar.target if target is None else target: one for target, one in self.passes.items()}
        self.passes.setdefault(bar.target, Pass()).take(bar)

    @property
    def training(self) -> Pass:
        """The pass that ends with validation scores, or else the first. A callback may score other data."""
        passes = list(self.passes.values())
        return next((one for one in passes if one.final and one.final.is_validated), passes[0])


class KerasLog:
    """Give it every line."""

    def __init__(self) -> None:
        self.parameters: int | None = None
        self.counts_examples = False
        self._fits: list[list[Epoch]] = [[]]
        self._before_headings = Epoch(1)

    def take(self, text: str) -> bool:
        """Returns whether the line shows a bar with a loss."""
        has_bars = False
        for drawing in drawings(text):
            if heading := _HEADING.search(drawing):
                self._begin(int(heading[1]))
                drawing = drawing[heading.end() :].strip()
            elif parameters := _PARAMETERS.search(drawing):
                self.parameters = int(parameters[1].replace(",", ""))
            elif _EXAMPLES.search(drawing):
                self.counts_examples = True
            for bar in bars_in(drawing):
                if bar.has_loss:
                    has_bars = True
                    (self._fits[-1] or [self._before_headings])[-1].take(bar)
        return has_bars

    def _begin(self, number: int) -> None:
        epochs = self._fits[-1]
        if epochs and number == epochs[-1].number:
            # Several ranks print. What came between their headings is a late rank's end of the epoch before.
            epochs[-1] = Epoch(number)
        elif epochs and number < epochs[-1].number:
            self._fits.append([Epoch(number)])
        else:
            epochs.append(Epoch(number))

    @property
    def fits(self) -> list[list[Epoch]]:
        """The epochs of each call of `fit` that has any bars."""
        fits = [[epoch for epoch in epochs if epoch.passes] for epochs in self._fits]
        return [epochs for epochs in fits if epochs]

    @property
    def unheaded(self) -> list[Epoch]:
        """The bars before the first heading, as an epoch. A fit of one epoch prints no heading."""
        return [self._before_headings] if self._before_headings.passes else []
