"""The shape of report.json for a sweep and for a folder of sweeps, which docs/sweep-report.md describes."""

import dataclasses
from pathlib import Path
from typing import Any

from hvbench.analysis.studies.sweep.machines import AgainstPeers, ComparedResult
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.report import FolderReport, PointResult, Sweep, SweepReport
from hvbench.analysis.studies.sweep.runs import CountedRun, SweepRun, status_of
from hvbench.analysis.studies.sweep.scaling import ScaledPoint, ScaledSeries, SeriesGroup
from hvbench.reports.intervals import interval_json
from hvbench.reports.json_text import plain
from hvbench.reports.sweep.loading import Verdicts
from hvbench.reports.sweep.wording import date_text, name_of
from hvbench.reports.wording.verdict import bottleneck_json
from hvbench.rundir.sweep import PointCommand

_KEYS_OF_A_PLANNED_POINT = {
    "id",
    "study",
    "scaling",
    "ranks",
    "slots",
    "partition",
    "engine",
    "exchange",
    "link_bits_per_s",
    "varied",
    "unit",
}


def sweep_json(report: SweepReport, verdicts: Verdicts, directory: Path) -> dict[str, Any]:
    """The whole document for the sweep in `directory`."""
    document = {
        "kind": "sweep",
        "sweep": _overview(report.sweep),
        "points": [_point(result, verdicts) for result in report.points.values()],
        "studies": [_group(group) for group in report.groups],
        "machines": [machine_json(row) for row in report.machines],
        "runs": [_run(run, directory) for run in report.sweep.runs],
    }
    return plain(document)


def folder_json(report: FolderReport) -> dict[str, Any]:
    document = {
        "kind": "sweeps",
        "name": report.name,
        "sweeps": [_overview(sweep) for sweep in report.sweeps],
        "left_out": [dataclasses.asdict(left_out) for left_out in report.left_out],
        "machines": [machine_json(row) for row in report.machines],
    }
    return plain(document)


def _overview(sweep: Sweep) -> dict[str, Any]:
    return {
        "name": sweep.name,
        "status": sweep.status,
        "runs_by_status": dict(sweep.runs_by_status),
        "hosts": sweep.hosts,
        "created_s": sweep.manifest.created_s,
        "commands": sweep.manifest.commands,
        "slurm": sweep.manifest.slurm,
        "repeats": sweep.manifest.repeats,
    }


def _point(result: PointResult, verdicts: Verdicts) -> dict[str, Any]:
    planned = {
        "name": name_of(result.name),
        "workload": result.point.workload_name,
        **_command(result.point.command),
        "batch": result.point.batch or None,
        "work": result.point.work or None,
        **result.point.model_dump(include=_KEYS_OF_A_PLANNED_POINT),
    }
    repeats = result.repeats
    if repeats is None:
        return planned | {"repeats": 0}
    median = repeats.median_run.summary
    return planned | {
        "repeats": len(repeats.runs),
        **interval_json("run_time", repeats.run_time_s, unit="_s"),
        **interval_json("speed", repeats.speed_interval),
        "device": median.device,
        "precision": median.precision,
        "threads": median.threads,
        "synthetic_data": median.synthetic_data,
        "test_accuracy": median.test_accuracy,
        "validation": [{"epoch": epoch, "loss": loss} for epoch, loss in median.validation],
        "waiting_share": repeats.waiting_share,
        "fewer_cores_than_ranks": repeats.lacks_cores,
        "bottleneck": _bottleneck(repeats, verdicts),
    }


def _command(command: PointCommand | None) -> dict[str, str]:
    """The key that only the results of a user's command have."""
    return {"command": command.text} if command else {}


def _bottleneck(repeats: Repeats, verdicts: Verdicts) -> dict[str, Any]:
    run = repeats.representative_run
    verdict = verdicts[run.planned.id]
    return {
        "cause": run.limit,
        "summary": verdict.main.summary,
        "repeats": len(repeats.agreeing_runs),
        "inferred": run.is_limit_inferred,
        "remedies": bottleneck_json(verdict)["remedies"],
    }


def _group(group: SeriesGroup) -> dict[str, Any]:
    return {
        "name": name_of(group.name),
        "scaling": group.scaling,
        "series": [_series(series) for series in group.series],
    }


def _series(series: ScaledSeries) -> dict[str, Any]:
    return {
        "engine": series.method.engine,
        "exchange": series.method.exchange,
        **_command(series.method.command),
        "baseline_ranks": series.baseline_ranks,
        "points": [_scaled_point(scaled) for scaled in series.points],
        "pays": dataclasses.asdict(series.pays) if series.pays else None,
        "prediction": dataclasses.asdict(series.prediction) if series.prediction else None,
    }


def _scaled_point(scaled: ScaledPoint) -> dict[str, Any]:
    row = {
        "point": scaled.repeats.point.id,
        "ranks": scaled.ranks,
        "compute_slowdown": scaled.compute_slowdown,
        **interval_json("speedup", scaled.speedup),
        **interval_json("efficiency", scaled.efficiency),
    }
    if scaled.gain:
        row |= interval_json("gain", scaled.gain)
    return row


def machine_json(row: ComparedResult) -> dict[str, Any]:
    setup = row.result.setup
    repeats = row.result.repeats
    summary = row.result.summary
    return {
        "test": name_of(row.test),
        "test_fingerprint": setup.test_fingerprint,
        "ranks": repeats.point.ranks,
        "engine": repeats.point.engine,
        "exchange": repeats.point.exchange,
        **_command(repeats.point.command),
        "partition": repeats.point.partition,
        "unit": repeats.point.unit,
        "hosts": list(setup.hosts),
        "sweep": setup.sweep,
        "date": date_text(row.result.started_s),
        "repeats": len(repeats.runs),
        **interval_json("speed", repeats.speed_interval),
        "hardware_fingerprint": setup.hardware_fingerprint,
        "software_fingerprint": setup.software_fingerprint,
        "hardware": [dataclasses.asdict(machine) for machine in summary.hardware],
        "memory_bytes": summary.memory_bytes,
        "software": summary.software,
        "synthetic_data": summary.synthetic_data,
        "other_nodes": _against_peers(row.other_nodes),
        "other_dates": _against_peers(row.other_dates),
    }


def _against_peers(against: AgainstPeers | None) -> dict[str, Any] | None:
    if against is None:
        return None
    return {
        **interval_json("ratio", against.ratio),
        "slower": against.slower,
        "peers": against.peers,
        "median_hosts": list(against.median.setup.hosts),
        "median_date": date_text(against.median.started_s),
        "same_software": against.same_software,
    }


def _run(run: SweepRun, directory: Path) -> dict[str, Any]:
    row = {
        "id": run.planned.id,
        "point": run.planned.point.id,
        "repeat": run.planned.repeat,
        "status": status_of(run),
        "cause": None if isinstance(run, CountedRun) else run.cause,
        "path": str(run.path.relative_to(directory)) if run.path else None,
    }
    if not isinstance(run, CountedRun):
        return row | dict.fromkeys(("started_s", "hosts", "launches", "step_s", "speed", "run_time_s", "bottleneck"))
    return row | {
        "started_s": run.summary.started_s,
        "hosts": run.summary.hosts,
        "launches": run.summary.launches,
        "step_s": run.summary.step_s,
        "speed": run.summary.speed.mean,
        "run_time_s": run.run_time_s,
        "bottleneck": run.limit,
    }
