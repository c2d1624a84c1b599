"""How much faster or slower runs are than the first."""

import enum
from dataclasses import dataclass
from pathlib import Path

from hvbench.analysis.measures.steps import timed_steps
from hvbench.analysis.measures.uncertainty import MIN_VALUES, Estimate
from hvbench.analysis.studies.speed import CONFIDENCE, Interval, WorkUnit, interval_of, speed_of
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

# Runs are compared in the first of these that all of them recorded.
_UNITS: tuple[WorkUnit, ...] = ("target_tokens", "examples", "steps")


class TooFewSteps(Exception):
    """A run has too few timed steps for its speed to have an interval."""

    def __init__(self, needed: int) -> None:
        super().__init__(needed)
        self.needed = needed


class SpeedVerdict(enum.StrEnum):
    BASELINE = "baseline"
    FASTER = "faster"
    SLOWER = "slower"
    NO_CLEAR_DIFFERENCE = "no_clear_difference"


@dataclass(frozen=True)
class RunSpeeds:
    """What a comparison needs of one run."""

    path: Path
    launch: Launch
    step_s: float
    timed_steps: int
    by_unit: dict[WorkUnit, Estimate]
    """The run's speed in each unit that it recorded for every step."""


@dataclass(frozen=True)
class ComparedRun:
    path: Path
    synthetic_data: bool | None
    step_s: float
    timed_steps: int
    independent_steps: int
    speed: Interval
    ratio: Interval | None
    """The run's speed over the baseline's. The baseline itself has none."""
    verdict: SpeedVerdict
    regression: bool | None
    """Whether the run is clearly slower than allowed. None for the baseline, and if no limit was given."""


@dataclass(frozen=True)
class Comparison:
    unit: WorkUnit
    confidence: float
    runs: list[ComparedRun]


def speeds_of(run: Run) -> RunSpeeds:
    """Reduce a run to its speeds, or raise `TooFewSteps`."""
    timed = timed_steps(run)
    if timed.by_rank["step"].nunique() < MIN_VALUES:
        raise TooFewSteps(MIN_VALUES)
    recorded = [unit for unit in _UNITS if unit == "steps" or timed.by_rank[unit].notna().all()]
    return RunSpeeds(
        path=run.path,
        launch=run.last,
        step_s=timed.mean_s,
        timed_steps=len(timed.chief),
        by_unit={unit: speed_of(timed, unit) for unit in recorded},
    )


def compare(runs: list[RunSpeeds], allowed_slowdown: float | None) -> Comparison:
    """Compare each run with the first. `allowed_slowdown` is a share of the first run's speed."""
    shared_units = [unit for unit in _UNITS if all(unit in run.by_unit for run in runs)]
    unit = shared_units[0]
    baseline = runs[0].by_unit[unit]
    compared = []
    for place, run in enumerate(runs):
        speed = run.by_unit[unit]
        ratio = None if place == 0 else interval_of(speed.mean / baseline.mean, speed, baseline)
        is_regression = None
        if ratio is not None and allowed_slowdown is not None:
            is_regression = ratio.is_below(1 - allowed_slowdown)
        compared.append(
            ComparedRun(
                path=run.path,
                synthetic_data=run.launch.synthetic_data,
                step_s=run.step_s,
                timed_steps=run.timed_steps,
                independent_steps=round(speed.independent),
                speed=interval_of(speed.mean, speed),
                ratio=ratio,
                verdict=_verdict(ratio),
                regression=is_regression,
            )
        )
    return Comparison(unit, CONFIDENCE, compared)


def _verdict(ratio: Interval | None) -> SpeedVerdict:
    if ratio is None:
        return SpeedVerdict.BASELINE
    if ratio.is_above(1):
        return SpeedVerdict.FASTER
    if ratio.is_below(1):
        return SpeedVerdict.SLOWER
    return SpeedVerdict.NO_CLEAR_DIFFERENCE
