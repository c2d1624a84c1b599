"""Speed-up, efficiency, the gain of an exchange over vanilla, and where adding ranks stops paying."""

import math
from collections import defaultdict
from typing import Any

from hvbench.analysis.findings import UNUSED_COLUMNS, study_of
from hvbench.analysis.measures.uncertainty import margin
from hvbench.analysis.prediction import MAX_RANKS, WhatIf, predict
from hvbench.analysis.studies.sweep.results import Repeats, interval
from hvbench.analysis.studies.sweep.series import METHOD_AXES, Series, distinctions, key_of, without
from hvbench.errors import UserError
from hvbench.rundir.reader import read_run

# An added rank pays if it adds this share of what a rank of the baseline does.
PAYING_SHARE = 0.5


def against(own: Repeats, baseline: Repeats) -> dict[str, float]:
    speeds = (own.speed, baseline.speed) if own is not baseline else ()
    speedup, ideal = own.speed.mean / baseline.speed.mean, own.point.ranks / baseline.point.ranks
    return interval("speedup", speedup, *speeds) | interval("efficiency", speedup / ideal, *speeds)


def gain(own: Repeats, vanilla: Repeats) -> dict[str, float]:
    """The share of vanilla's run time that is saved."""
    left = interval("left", vanilla.speed.mean / own.speed.mean, own.speed, vanilla.speed)
    return {"gain": 1 - left["left"], "gain_low": 1 - left["left_high"], "gain_high": 1 - left["left_low"]}


def studies_of(all_series: list[Series], measured: dict[str, Repeats]) -> list[dict[str, Any]]:
    """A study's series differ only in engine and exchange, and share its plots."""
    families = defaultdict(list)
    for series in all_series:
        if own := [measured[point.id] for point in series.points if point.id in measured]:
            families[key_of(without(series.axes, METHOD_AXES))].append((series, own))
    names = distinctions([family[0][0].axes for family in families.values()])
    studies = []
    for words, family in zip(names, families.values(), strict=True):
        vanilla = {own.point.ranks: own for _, points in family for own in points if own.point.exchange == "vanilla"}
        studies.append(
            {
                "name": ", ".join(words),
                "scaling": family[0][0].axes["scaling"],
                "series": [_series(series, points, vanilla) for series, points in family],
            }
        )
    return studies


def _series(series: Series, points: list[Repeats], vanilla: dict[int, Repeats]) -> dict[str, Any]:
    def row(own: Repeats) -> dict[str, Any]:
        has_gain = own.point.exchange not in (None, "vanilla") and own.point.ranks in vanilla
        figures = against(own, points[0]) | (gain(own, vanilla[own.point.ranks]) if has_gain else {})
        slowdown = own.mean("compute_s") / points[0].mean("compute_s") if own.has_step_of(points[0]) else None
        return {"point": own.point.id, "ranks": own.point.ranks, "compute_slowdown": slowdown} | figures

    scales = len(points) > 1
    return {
        "engine": series.axes["engine"],
        "exchange": series.axes.get("exchange"),
        "baseline_ranks": points[0].point.ranks,
        "points": list(map(row, points)),
        "pays": _pays(points) if scales else None,
        "prediction": _prediction(points) if scales and series.axes["engine"] == "horovod" else None,
    }


def _pays(points: list[Repeats]) -> dict[str, Any]:
    """The count of ranks whose speed is furthest above what they are charged for."""
    charge = PAYING_SHARE * points[0].speed.mean / points[0].point.ranks
    best = max(points, key=lambda own: own.speed.mean - charge * own.point.ranks)
    rivals = (
        other.point.ranks
        for other in points
        if other is not best
        and not other.speed.mean * math.exp(margin(other.speed, best.speed))
        < best.speed.mean + charge * (other.point.ranks - best.point.ranks)
    )
    return {
        "up_to_ranks": best.point.ranks,
        "is_largest": best is points[-1],
        "within_noise_of_ranks": list(rivals),
        "fastest_ranks": max(points, key=lambda own: own.speed.mean).point.ranks,
        "lacks_cores_from_ranks": next((own.point.ranks for own in points if own.lacks_cores), None),
    }


def _prediction(points: list[Repeats]) -> dict[str, Any] | None:
    """From one run, the smallest that used the link. It knows nothing of the other points."""
    source = max(points, key=lambda own: (len(own.point.slots) > 1, own.point.ranks > 1, -own.point.ranks))
    run, first, last = source.median_run, points[0].point, points[-1].point
    assert run.path
    assert run.speed
    layouts = [(own.point.ranks, len(own.point.slots)) for own in points]
    if 2 * last.ranks <= MAX_RANKS:
        layouts.append((2 * last.ranks, 2 * len(last.slots) if len(last.slots) > 1 else 1))
    study, rows = study_of(read_run(run.path, leave_out=UNUSED_COLUMNS)), []
    for ranks, hosts in layouts:
        batch = math.ceil(first.batch / ranks) if first.scaling == "strong" else None
        try:
            result = predict(study, WhatIf(source.point.link_bits_per_s, ranks=ranks, hosts=hosts, batch=batch))
        except UserError:
            return None
        speed = run.speed.mean * result["speedup"]
        work = first.work * (ranks / first.ranks if first.scaling == "weak" else 1)
        speedup = speed / points[0].speed.mean
        figures = {"run_time_s": work / speed, "speedup": speedup, "efficiency": speedup * first.ranks / ranks}
        rows.append({"ranks": ranks, "hosts": hosts} | figures)
    return {"from_run": run.planned.id, "from_ranks": source.point.ranks, "points": rows}
