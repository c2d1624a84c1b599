"""From suspicions to findings: the step model gives every cause its cost, and every remedy its gain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from hvbench.analysis.causes.finding import Finding, Remedy, SlowStretch, Suspicion
from hvbench.analysis.causes.table import CAUSES, CAUSES_OF_THE_WHOLE_RUN
from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.stretches import steady_stretches
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.step_model import Range, StepModel

# A change that gains less than this is within the noise of any run.
_LEAST_SPEEDUP = 1.02


@dataclass(frozen=True)
class Sighting:
    """A suspicion in one steady stretch, with what it costs each step of that stretch."""

    suspicion: Suspicion
    stretch_number: int | None
    """None if the cause was looked for in the whole run at once."""
    step_cost_s: float
    run_share: float
    """The share of the run's steps that the stretch holds."""

    @property
    def cost_s(self) -> float:
        """What the sighting adds to the mean step of the whole run."""
        return self.run_share * self.step_cost_s


@dataclass(frozen=True)
class PricedCause:
    """All sightings of one cause in a run."""

    sightings: list[Sighting]

    @property
    def dearest(self) -> Sighting:
        return max(self.sightings, key=lambda sighting: sighting.cost_s)

    @property
    def name(self) -> str:
        return self.dearest.suspicion.cause

    @property
    def is_measured(self) -> bool:
        return self.dearest.suspicion.removal is not None

    @property
    def cost_s(self) -> float:
        """What the cause adds to the run's mean step."""
        return sum(sighting.cost_s for sighting in self.sightings)

    @property
    def avoidable_s(self) -> float:
        """The part of the cost that a healthy job does not have."""
        return self.cost_s - sum(sighting.run_share * sighting.suspicion.ordinary_s for sighting in self.sightings)

    def removed_from(self, model: StepModel) -> StepModel:
        """The model without this cause."""
        for sighting in self.sightings:
            if sighting.suspicion.removal is not None:
                model = model.changed(sighting.suspicion.removal, stretch_number=sighting.stretch_number)
        return model


@dataclass(frozen=True)
class ModelledRun:
    """A run's evidence, its steady stretches, and the step model that was fitted to them."""

    whole: Evidence
    stretches: list[Evidence]
    """The steps of normal speed, and then each slow stretch."""
    model: StepModel

    @classmethod
    def of(cls, whole: Evidence, waiting_share: float | None = None) -> Self:
        stretches = steady_stretches(whole)
        return cls(whole, stretches, StepModel.fit(stretches, waiting_share))

    @cached_property
    def causes(self) -> list[PricedCause]:
        """Every cause that the run shows, the dearest first. Those whose cost is not measured come last."""
        by_cause: dict[tuple[str, bool], list[Sighting]] = {}
        for sighting in self._sightings():
            is_measured = sighting.suspicion.removal is not None
            if sighting.step_cost_s > 0 or not is_measured:
                by_cause.setdefault((sighting.suspicion.cause, is_measured), []).append(sighting)
        return sorted(map(PricedCause, by_cause.values()), key=lambda cause: -cause.cost_s)

    def _sightings(self) -> list[Sighting]:
        sightings = []
        for number, stretch in enumerate(self.stretches):
            if not stretch.step_s.mean > 0:
                continue
            model = self.model.of_stretch(number)
            run_share = len(stretch.step) / len(self.whole.step)
            for suspect in CAUSES:
                suspicion = suspect(stretch)
                if suspicion is not None:
                    sightings.append(Sighting(suspicion, number, _step_cost_s(model, suspicion), run_share))
        for suspect in CAUSES_OF_THE_WHOLE_RUN:
            suspicion = suspect(self.whole)
            if suspicion is not None:
                sightings += self.priced(suspicion).sightings
        return sightings

    def priced(self, suspicion: Suspicion) -> PricedCause:
        """A suspicion about the whole run, with its cost."""
        return PricedCause([Sighting(suspicion, None, _step_cost_s(self.model, suspicion), run_share=1.0)])

    def finding(self, cause: PricedCause) -> Finding:
        """The finding on a cause, with the facts of the stretch in which it cost most."""
        dearest = cause.dearest
        ranks: set[int] = set()
        for sighting in cause.sightings:
            if sighting.cost_s >= dearest.cost_s / 2:
                ranks.update(sighting.suspicion.ranks)
        share = None
        cost_s = None
        if cause.is_measured:
            share = min(1.0, cause.cost_s / self.model.step().cycle_s)
            cost_s = cause.cost_s * float(self.whole.span_steps.sum())
        step_s = self.whole.measured.timed.mean_s
        if dearest.stretch_number is not None:
            step_s = self.stretches[dearest.stretch_number].step_s.mean
        return Finding(
            cause=cause.name,
            facts=dearest.suspicion.facts,
            step_s=step_s,
            ranks=self.whole.unless_all(ranks),
            reason=dearest.suspicion.reason,
            hosts=dearest.suspicion.hosts,
            location=dearest.suspicion.location,
            share=share,
            cost_s=cost_s,
            stretch=self.slow_stretch(dearest.stretch_number) if dearest.stretch_number else None,
            remedies=self._remedies(cause),
        )

    def slow_stretch(self, number: int) -> SlowStretch:
        stretch = self.stretches[number]
        return SlowStretch(
            first_step=int(stretch.step[0]),
            last_step=int(stretch.step[-1]),
            started_s=float(stretch.started_s[0]),
            ended_s=float(stretch.started_s[-1] + stretch.step_s.values[-1]),
            duration_s=float(stretch.step_s.values @ stretch.span_steps),
            step_s=stretch.step_s.mean,
            normal_step_s=self.stretches[0].step_s.mean,
        )

    def _remedies(self, cause: PricedCause) -> list[Remedy]:
        """The remedies that would gain something: the exact ones, the inexact ones, and those without a price."""
        suspicion = cause.dearest.suspicion
        priced: list[tuple[Range, Remedy]] = []
        unpriced = []
        for change in suspicion.remedies:
            if change is suspicion.removal:
                speedup = cause.removed_from(self.model).speedup_over(self.model)
                priced.append((speedup, Remedy(change, speedup, mends_the_cause=True)))
            elif self._can_price(change):
                speedup = self.model.changed(change).speedup_over(self.model)
                if speedup.likely >= _LEAST_SPEEDUP:
                    priced.append((speedup, Remedy(change, speedup, mends_the_cause=False)))
            elif not self.whole.launch.touched_rows:
                unpriced.append(Remedy(change, None, mends_the_cause=False))
        priced.sort(key=lambda entry: (entry[1].change.is_inexact, -entry[0].likely))
        return [remedy for _, remedy in priced] + unpriced

    def _can_price(self, change: Change) -> bool:
        if change.needs_dense_gradients and self.whole.launch.touched_rows:
            return False
        return change.can_be_priced(self.model.normal_terms())


def _step_cost_s(model: StepModel, suspicion: Suspicion) -> float:
    """What a cause costs each step: the time that the model saves without it, or 0 if that cannot be measured."""
    if suspicion.removal is None:
        return 0.0
    return model.changed(suspicion.removal).seconds_saved_over(model)
