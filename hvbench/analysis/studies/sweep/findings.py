"""All findings on a sweep or a folder of sweeps, in the shape of report.json."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.analysis.studies.sweep.machines import machine_comparison
from hvbench.analysis.studies.sweep.results import Repeats, RunResult, interval, result_of
from hvbench.analysis.studies.sweep.scaling import against, studies_of
from hvbench.analysis.studies.sweep.series import axes_of, distinctions, series_of
from hvbench.analysis.suspects.finding import SIGNIFICANT_SHARE
from hvbench.errors import UserError
from hvbench.reports.json_text import plain
from hvbench.rundir.lock import is_locked
from hvbench.rundir.sweep import Point, SweepDirectory, SweepManifest
from hvbench.terminal import Progress

_POINT_KEYS = (
    *("id", "study", "scaling", "ranks", "slots", "partition", "batch", "engine", "exchange", "link_bits_per_s"),
    *("varied", "work", "unit"),
)
_RUN_FACTS = ("started_s", "hosts", "launches", "step_s")


def analyse_sweep(sweep: SweepDirectory) -> Findings:
    manifest = sweep.read()
    results, counted = _results(sweep, manifest), defaultdict(list)
    for run in (run for run in results if run.speed):
        counted[run.planned.point.id].append(run)
    measured = {id_: Repeats(runs[0].planned.point, runs) for id_, runs in counted.items()}
    all_series = series_of(manifest.points)
    alone = {point.id: measured.get(series.points[0].id) for series in all_series for point in series.points}
    names = distinctions(list(map(axes_of, manifest.points)))
    findings = {
        "kind": "sweep",
        "sweep": _overview(sweep, manifest, results),
        "points": [
            _point(point, ", ".join(words), measured.get(point.id), alone.get(point.id))
            for point, words in zip(manifest.points, names, strict=True)
        ],
        "studies": studies_of(all_series, measured),
        "machines": machine_comparison({sweep.path.resolve().name: results}),
        "runs": [_run(sweep, run) for run in results],
    }
    return plain(findings)


def analyse_sweeps(folder: Path, sweeps: list[SweepDirectory]) -> Findings:
    overviews, results, left_out, names_by_token = [], {}, [], dict[str, str]()
    for sweep in sweeps:
        try:
            manifest = sweep.read()
            if (first := names_by_token.setdefault(manifest.token, sweep.path.name)) != sweep.path.name:
                raise UserError(f"It is a copy of {first}.")
        except UserError as error:
            left_out.append({"name": sweep.path.name, "cause": str(error)})
            continue
        results[sweep.path.name] = _results(sweep, manifest)
        overviews.append(_overview(sweep, manifest, results[sweep.path.name]))
    findings = {"kind": "sweeps", "name": folder.resolve().name, "sweeps": overviews, "left_out": left_out}
    return plain(findings | {"machines": machine_comparison(results)})


def _results(sweep: SweepDirectory, manifest: SweepManifest) -> list[RunResult]:
    place = {point.id: number for number, point in enumerate(manifest.points)}
    results: list[RunResult] = []
    with Progress("reading run", len(manifest.runs)) as progress:
        for run in sorted(manifest.runs, key=lambda run: place[run.point.id]):
            progress.update(len(results), sweep.path.name)
            results.append(result_of(sweep, run))
    return results


def _overview(sweep: SweepDirectory, manifest: SweepManifest, results: list[RunResult]) -> dict[str, Any]:
    counts = Counter(run.status for run in results)
    if counts.keys() & {"waiting", "running", "interrupted"}:
        status = "running" if is_locked(sweep) else "unfinished"
    elif not counts["complete"]:
        status = "failed"
    else:
        status = "incomplete" if counts.keys() - {"complete", "skipped"} else "complete"
    return {
        "name": sweep.path.resolve().name,
        "status": status,
        "runs_by_status": dict(counts),
        "hosts": sorted({host for run in results for host in run.facts.get("hosts", ())}),
        **manifest.model_dump(include={"created_s", "commands", "slurm", "repeats"}),
    }


def _point(point: Point, name: str, own: Repeats | None, first: Repeats | None) -> dict[str, Any]:
    row = {"name": name, "workload": point.workload_name} | point.model_dump(include=set(_POINT_KEYS))
    if own is None:
        return row | {"repeats": 0}
    facts, speed = own.median_run.facts, own.speed
    causes = Counter(run.facts["bottleneck"]["cause"] for run in [own.median_run, *own.runs])
    cause = causes.most_common(1)[0][0]
    verdicts = [run.facts["bottleneck"] for run in own.runs if run.facts["bottleneck"]["cause"] == cause]
    verdict = verdicts[0] | {"repeats": len(verdicts), "inferred": False}
    times = interval("run_time", point.work / speed.mean, speed)
    return row | {
        "repeats": len(own.runs),
        **{f"{key}_s": value for key, value in times.items()},
        **interval("speed", speed.mean, speed),
        **{key: facts[key] for key in ("device", "precision", "threads", "synthetic_data")},
        **{key: facts[key] for key in ("test_accuracy", "validation")},
        "waiting_share": own.mean("wait_s") / own.mean("step_s"),
        "fewer_cores_than_ranks": own.lacks_cores,
        "bottleneck": verdict | (_inferred(own, first) if cause == "unknown" and first else {}),
    }


def _inferred(own: Repeats, alone: Repeats) -> dict[str, Any]:
    """A peer's step is not split into phases, but the same step on one rank shows how long a rank now waits."""
    if own.point.engine == "horovod" or alone.point.ranks > 1 or own is alone or not own.has_step_of(alone):
        return {}
    if own.median_run.facts["device"] == "gpu" or not alone.mean("cores_used") > 0:
        working = against(own, alone)["efficiency"]
        sign = f"One rank alone needs {units.percent(working)} of its time"
    else:  # Ranks on one machine slow each other's computing, which is no waiting.
        working = own.mean("cores_used") / own.point.ranks / alone.mean("cores_used")
        sign = f"A rank keeps its cores {units.percent(working)} as busy as one alone does"
    if math.isnan(working):
        return {}
    waits = working <= 1 - SIGNIFICANT_SHARE
    meaning = "the rest is waiting for the exchange or for a slower rank" if waits else "so it hardly waits"
    return {
        "cause": "communication" if waits else alone.median_run.facts["bottleneck"]["cause"],
        "summary": f"The phases of this engine's step cannot be timed. {sign}; {meaning}.",
        "inferred": True,
    }


def _run(sweep: SweepDirectory, run: RunResult) -> dict[str, Any]:
    point = run.planned.point
    return {
        "id": run.planned.id,
        "point": point.id,
        "repeat": run.planned.repeat,
        "status": run.status,
        "cause": run.cause,
        "path": run.path and str(run.path.relative_to(sweep.path)),
        **{key: run.facts.get(key) for key in _RUN_FACTS},
        "speed": run.speed and run.speed.mean,
        "run_time_s": run.speed and point.work / run.speed.mean,
        "bottleneck": run.facts.get("bottleneck", {}).get("cause"),
    }
