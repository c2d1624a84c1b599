"""The curve that the step model predicts for a series: from one of its runs, and fitted to all of them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.resize import MAX_RANKS
from hvbench.analysis.prediction import CannotPredict, WhatIf, predict, with_phases
from hvbench.analysis.studies.forecast.points import MeasuredPoint
from hvbench.analysis.studies.forecast.pool import BatchMissing, NotOneJob, Pool
from hvbench.analysis.studies.forecast.predictions import pooled_predictions
from hvbench.analysis.studies.sweep.axes import axes_of, without
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.runs import CountedRun
from hvbench.rundir.points import Choice
from hvbench.rundir.sweep import Point

# The step model covers these axes, or they make no difference to a step. Points that differ in others are other jobs.
_AXES_OF_ONE_JOB = (
    *("link_bits_per_s", "exchange", "batch", "batch.accumulation", "hosts", "first_host", "ranks_per_host"),
    *("exchange.mode", "exchange.compression", "exchange.power_sgd_rank", "exchange.factors", "exchange.every_steps"),
    *("exchange.outer_learning_rate", "exchange.outer_momentum", "exchange.embedding_gain"),
    *("study", "scaling", "work", "unit", "steps", "duration_s", "seed", "workload_digest"),
)


@dataclass(frozen=True)
class PredictedPoint:
    ranks: int
    hosts: int
    run_time_s: float
    speedup: float
    efficiency: float


@dataclass(frozen=True)
class FittedPoint:
    low: PredictedPoint
    likely: PredictedPoint
    high: PredictedPoint
    """With the step at the high end of its range, and so the slowest of the three."""


@dataclass(frozen=True)
class PredictedCurve:
    from_run: str
    from_ranks: int
    points: list[PredictedPoint]
    """From that one run, so that the other points show how good such a prediction is."""
    fitted: list[FittedPoint]
    """From the fit to all runs of the series. It is empty if they had different hardware."""


class _Layout(NamedTuple):
    ranks: int
    hosts: int


def points_of_sweep(runs: list[CountedRun]) -> list[MeasuredPoint]:
    """The points of those runs that a fit can use."""
    return [_in_sweep(run.planned.point, run.summary.point) for run in runs if run.summary.point]


def _in_sweep(planned: Point, point: MeasuredPoint) -> MeasuredPoint:
    """A run's point, with what only its sweep knows: the cap on its link, and the axes of its job."""
    axes = without(axes_of(planned), _AXES_OF_ONE_JOB)
    traits = {name: str(value) for name, value in axes.items() if value is not None}
    if planned.command:
        traits["command"] = planned.command.text
    point = point.with_setup(link_bits_per_s=planned.link_bits_per_s or point.setup.link_bits_per_s)
    return dataclasses.replace(point, traits=traits | point.traits)


def run_to_predict_from(points: list[Repeats]) -> CountedRun | None:
    """The run that a series' curve is predicted from. A single point has no curve, and nor has a baseline.

    It is the median run of the smallest point that used a link, or else of the smallest that had several ranks.
    """
    if len(points) < 2 or points[0].point.engine not in ("horovod", "command"):
        return None
    first = points[0].point
    if first.scaling == "other" or (first.scaling == "strong" and not first.batch):
        return None  # Nothing says what batch a rank would have.
    on_several_hosts = [repeats for repeats in points if len(repeats.point.slots) > 1]
    on_several_ranks = [repeats for repeats in points if repeats.point.ranks > 1]
    candidates = on_several_hosts or on_several_ranks
    return candidates[0].median_run


def predicted_curve(points: list[Repeats], basis: CountedRun, measured: MeasuredRun) -> PredictedCurve | None:
    """The curves of a series. `measured` holds the records of `basis`."""
    run = with_phases(measured)
    if run is None:
        return None
    first = points[0].point
    link_bits_per_s = basis.planned.point.link_bits_per_s
    choices = []
    predicted = []
    for layout in _layouts(points):
        batch = math.ceil(first.batch / layout.ranks) if first.scaling == "strong" else None
        choices.append(Choice(ranks=layout.ranks, hosts=layout.hosts, batch=batch))
        what_if = WhatIf(link_bits_per_s=link_bits_per_s, ranks=layout.ranks, hosts=layout.hosts, batch=batch)
        try:
            speed = basis.summary.speed.mean * predict(run, what_if).step_speedup
        except CannotPredict:
            return None
        predicted.append(_at_speed(points[0], layout, speed))
    return PredictedCurve(basis.planned.id, basis.planned.point.ranks, predicted, _fitted(points, basis, choices))


def _fitted(points: list[Repeats], basis: CountedRun, choices: list[Choice]) -> list[FittedPoint]:
    try:
        pool = Pool.of([point for repeats in points for point in points_of_sweep(repeats.runs)])
    except (NotOneJob, BatchMissing):
        return []
    (known,) = Pool.of(points_of_sweep([basis]), [Choice(batch=pool.reference.setup.batch)]).points
    work_per_example = basis.summary.speed.mean * known.times.step_s / known.setup.global_batch
    setups = [pool.setup_of(choice) for choice in choices]
    fitted = []
    for setup, prediction in zip(setups, pooled_predictions(pool, setups), strict=True):
        layout = _Layout(setup.ranks, setup.hosts)
        work = work_per_example * setup.global_batch
        steps_s = (prediction.low_s, prediction.step_s, prediction.high_s)
        fitted.append(FittedPoint(*(_at_speed(points[0], layout, float(work / step_s)) for step_s in steps_s)))
    return fitted


def _at_speed(baseline: Repeats, layout: _Layout, speed: float) -> PredictedPoint:
    first = baseline.point
    ideal_speedup = layout.ranks / first.ranks
    work = first.work * ideal_speedup if first.scaling == "weak" else first.work
    speedup = speed / baseline.speed.mean
    return PredictedPoint(*layout, run_time_s=work / speed, speedup=speedup, efficiency=speedup / ideal_speedup)


def _layouts(points: list[Repeats]) -> list[_Layout]:
    """The layouts that ran, and one of twice the most ranks. A series on one host stays there."""
    layouts = [_Layout(repeats.point.ranks, len(repeats.point.slots)) for repeats in points]
    largest = layouts[-1]
    if 2 * largest.ranks <= MAX_RANKS:
        hosts = 2 * largest.hosts if largest.hosts > 1 else 1
        layouts.append(_Layout(2 * largest.ranks, hosts))
    return layouts
