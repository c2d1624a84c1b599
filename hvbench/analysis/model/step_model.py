"""The time of a run's mean step, as it was or after changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.model.change import Change, Together
from hvbench.analysis.model.fitting import fit_terms
from hvbench.analysis.model.terms import Lean, Terms


class Range(NamedTuple):
    """A predicted figure, between its values with everything uncertain at one end and at the other."""

    low: float
    likely: float
    high: float


@dataclass(frozen=True)
class Step:
    """The parts of a mean step."""

    work_s: float
    """The time until the last rank is ready for the exchange."""
    exchange_s: float
    pause_s: float
    """The step's share of the saves, and of the time between steps."""
    examples: float
    """The work of all ranks in the step, in units of one measured rank's."""

    @property
    def step_s(self) -> float:
        return self.work_s + self.exchange_s

    @property
    def cycle_s(self) -> float:
        return self.step_s + self.pause_s


@dataclass(frozen=True)
class _Stretch:
    share: float
    """The stretch's share of the run's steps."""
    fitted: dict[Lean, Terms]
    changes: tuple[Change, ...] = ()

    def terms(self, lean: Lean) -> Terms:
        return Together(self.changes).apply(self.fitted[lean])

    def changed(self, *changes: Change) -> "_Stretch":
        return _Stretch(self.share, self.fitted, self.changes + changes)


@dataclass(frozen=True)
class StepModel:
    """A run as steady stretches, each with its own terms. Unchanged, it gives the measured mean step.

    cost = model.step().cycle_s - model.changed(removal).step().cycle_s
    gain = model.changed(remedy).speedup_over(model)
    """

    _stretches: tuple[_Stretch, ...]

    @classmethod
    def fit(cls, stretches: Sequence[Evidence], waiting_share: float | None = None) -> Self:
        """The model of a run. `waiting_share` is the share of a step that a rank waits, if only other runs show it."""
        all_steps = sum(len(evidence.step) for evidence in stretches)
        fitted = []
        for evidence in stretches:
            share = len(evidence.step) / all_steps if all_steps else 1.0
            fitted.append(_Stretch(share, fit_terms(evidence, waiting_share)))
        return cls(tuple(fitted))

    def changed(self, *changes: Change, stretch_number: int | None = None) -> "StepModel":
        """The model with the changes made in their order: throughout the run, or in one of its stretches."""
        stretches = list(self._stretches)
        for number, stretch in enumerate(stretches):
            if stretch_number in (None, number):
                stretches[number] = stretch.changed(*changes)
        return StepModel(tuple(stretches))

    def of_stretch(self, number: int) -> "StepModel":
        """The model of a run that was like one of its stretches throughout."""
        stretch = self._stretches[number]
        return StepModel((_Stretch(1.0, stretch.fitted, stretch.changes),))

    def normal_terms(self) -> Terms:
        """The likely terms of the first stretch, which holds the steps of normal speed."""
        return self._stretches[0].terms(Lean.LIKELY)

    def mean(self, figure: Callable[[Terms], float]) -> float:
        """The mean over the run's steps of a figure of the likely terms."""
        return sum(stretch.share * figure(stretch.terms(Lean.LIKELY)) for stretch in self._stretches)

    def step(self, lean: Lean = Lean.LIKELY) -> Step:
        work_s = 0.0
        exchange_s = 0.0
        pause_s = 0.0
        for stretch in self._stretches:
            terms = stretch.terms(lean)
            work_s += stretch.share * terms.slowest_rank_s
            exchange_s += stretch.share * terms.exchange_s
            pause_s += stretch.share * terms.pause_s
        return Step(work_s, exchange_s, pause_s, examples=terms.ranks * terms.passes)

    def seconds_saved_over(self, before: "StepModel") -> float:
        """How much sooner each step is done than in another model with the same batch."""
        return before.step().cycle_s - self.step().cycle_s

    def speedup_over(self, before: "StepModel") -> Range:
        """How many times as many examples a second are trained as in another model."""
        was = before.step()

        def speedup(lean: Lean) -> float:
            step = self.step(lean)
            return step.examples / was.examples * was.cycle_s / max(step.cycle_s, 1e-9)

        return Range(speedup(Lean.WORST), speedup(Lean.LIKELY), speedup(Lean.BEST))
