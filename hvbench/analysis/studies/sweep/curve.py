"""The curve that the step model predicts for a series, from one of its runs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.resize import MAX_RANKS
from hvbench.analysis.prediction import CannotPredict, WhatIf, predict
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.runs import CountedRun


@dataclass(frozen=True)
class PredictedPoint:
    ranks: int
    hosts: int
    run_time_s: float
    speedup: float
    efficiency: float


@dataclass(frozen=True)
class PredictedCurve:
    from_run: str
    from_ranks: int
    points: list[PredictedPoint]


class _Layout(NamedTuple):
    ranks: int
    hosts: int


def run_to_predict_from(points: list[Repeats]) -> CountedRun | None:
    """The run that a series' curve is predicted from. A single point has no curve, and nor has another engine.

    It is the median run of the smallest point that used a link, or else of the smallest that had several ranks.
    """
    if len(points) < 2 or points[0].point.engine != "horovod":
        return None
    on_several_hosts = [repeats for repeats in points if len(repeats.point.slots) > 1]
    on_several_ranks = [repeats for repeats in points if repeats.point.ranks > 1]
    candidates = on_several_hosts or on_several_ranks
    return candidates[0].median_run


def predicted_curve(points: list[Repeats], basis: CountedRun, measured: MeasuredRun) -> PredictedCurve | None:
    """Predict each point from `basis`, whose records are `measured`. The other points' results play no part."""
    baseline = points[0]
    first = baseline.point
    link_bits_per_s = basis.planned.point.link_bits_per_s
    predicted = []
    for ranks, hosts in _layouts(points):
        batch = math.ceil(first.batch / ranks) if first.scaling == "strong" else None
        what_if = WhatIf(link_bits_per_s=link_bits_per_s, ranks=ranks, hosts=hosts, batch=batch)
        try:
            speed = basis.summary.speed.mean * predict(measured, what_if).step_speedup
        except CannotPredict:
            return None
        ideal_speedup = ranks / first.ranks
        work = first.work * ideal_speedup if first.scaling == "weak" else first.work
        speedup = speed / baseline.speed.mean
        predicted.append(
            PredictedPoint(ranks, hosts, run_time_s=work / speed, speedup=speedup, efficiency=speedup / ideal_speedup)
        )
    return PredictedCurve(basis.planned.id, basis.planned.point.ranks, predicted)


def _layouts(points: list[Repeats]) -> list[_Layout]:
    """The layouts that ran, and one of twice the most ranks. A series on one host stays there."""
    layouts = [_Layout(repeats.point.ranks, len(repeats.point.slots)) for repeats in points]
    largest = layouts[-1]
    if 2 * largest.ranks <= MAX_RANKS:
        hosts = 2 * largest.hosts if largest.hosts > 1 else 1
        layouts.append(_Layout(2 * largest.ranks, hosts))
    return layouts
