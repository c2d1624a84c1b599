"""One state of Keras's progress bar, as any release from 1 to 3 prints it with verbose=1 or 2."""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

# What is left of colours and backspaces in a notebook's copy, in a pager's, and in a log service's; and mpirun's tags.
_LEFTOVERS = re.compile(r"(?:\^\[|#033|\ufffd)?\[\d{1,2}m|\[\d+,\d+\]<std(?:out|err)>:")
_REDRAW = re.compile(r"(?:\x08|\^[HM]|#01[05])+")
_CLOCK = r"\d{1,9}s|\d{1,6}(?::\d\d){1,2}"
BAR = re.compile(
    r"(?:(?<![\d/.])(?P<done>\d{1,12})/(?P<target>\d{1,12}|Unknown) +"
    r"(?:(?P<old_bar>\[[=>.]+\]) +|(?P<new_bar>[^\x00-\x7f]{10,80}) *)?(?:- )?|^(?:- )?(?=\d+s - \w*loss: ))"
    rf"(?P<eta>ETA: )?(?P<clock>{_CLOCK})(?= |$)(?=.{{0,500}}?(?:loss: |/step|/sample))",
    re.MULTILINE,
)
_PACE = re.compile(r"\b(?P<number>\d{1,9})(?P<unit>[mu]?s)/(?P<each>step|sample)")
_METRIC = re.compile(r"- (\w+): (-?\d{1,20}\.\d{4,}(?:e[-+]\d\d)?|nan|-?inf)")
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_SHORTEST_ETA_S = 3


class Style(enum.Enum):
    KERAS_2 = enum.auto()
    KERAS_3 = enum.auto()
    """It does not mark its clock, which shows the time that is left until the last line shows the time passed."""
    NO_BAR = enum.auto()


class Rounded(NamedTuple):
    seconds: float
    error_s: float


class Bar(NamedTuple):
    done: int | None
    target: int | None
    """None if it is not known yet, or not printed."""
    clock_s: int
    is_eta: bool
    """Whether the clock shows the time that is left, and not the time that has passed."""
    style: Style
    rest: str

    @property
    def is_complete(self) -> bool:
        return self.done == self.target and not self.is_eta

    @property
    def share_done(self) -> float:
        return min(self.done / self.target, 1.0) if self.done and self.target else 1.0

    @property
    def has_loss(self) -> bool:
        return "loss: " in self.rest

    @property
    def is_validated(self) -> bool:
        return "- val_" in self.rest

    @property
    def metrics(self) -> dict[str, float]:
        return {name: float(value) for name, value in _METRIC.findall(self.rest)}

    @property
    def counts_examples(self) -> bool:
        return "/sample" in self.rest

    @property
    def pace(self) -> Rounded | None:
        """The time for each of the things that it counts, as far as its own figures tell."""
        printed = _PACE.search(self.rest)
        from_clock = self._pace_by_clock()
        if printed is None or not int(printed["number"]):
            return from_clock
        unit_s = _SECONDS[printed["unit"]]
        stated = Rounded(int(printed["number"]) * unit_s, unit_s / 2)
        # "2s/step" is anything from 1.5 to 2.5. The clock has more digits, but the time passed includes the first step.
        if from_clock is None or from_clock.error_s > stated.error_s / 2:
            return stated
        return from_clock if abs(from_clock.seconds - stated.seconds) <= stated.error_s else stated

    def _pace_by_clock(self) -> Rounded | None:
        if not self.done or not self.clock_s:
            return None
        if not self.is_eta:
            return Rounded(self.clock_s / self.done, 0.5 / self.done)
        left = (self.target or 0) - self.done
        # The time that is left is rounded down.
        return (
            Rounded((self.clock_s + 0.5) / left, 0.5 / left) if left > 0 and self.clock_s >= _SHORTEST_ETA_S else None
        )


def drawings(text: str) -> list[str]:
    """What a terminal would have shown of a line, one state after another."""
    return [drawing.strip() for drawing in _REDRAW.split(_LEFTOVERS.sub("", text))]


def bars_in(drawing: str) -> Iterator[Bar]:
    """There are several where the carriage returns between them were lost."""
    matches = list(BAR.finditer(drawing))
    for match, end in zip(matches, [*(match.start() for match in matches[1:]), len(drawing)], strict=False):
        done = int(match["done"]) if match["done"] else None
        target = int(match["target"]) if match["done"] and match["target"] != "Unknown" else None
        style = Style.KERAS_3 if match["new_bar"] else Style.KERAS_2 if match["old_bar"] else Style.NO_BAR
        is_eta = bool(match["eta"]) or (style is Style.KERAS_3 and target is not None and done != target)
        yield Bar(done, target, _clock_s(match["clock"]), is_eta, style, drawing[match.end() : end])


def _clock_s(text: str) -> int:
    seconds = 0
    for part in text.removesuffix("s").split(":"):
        seconds = 60 * seconds + int(part)
    return seconds
