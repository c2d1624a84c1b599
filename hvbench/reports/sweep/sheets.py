"""A sweep's results as CSV. The rows are those of report.json, laid flat."""

from typing import Any

from hvbench.analysis.studies.sweep.machines import ComparedResult
from hvbench.reports.spreadsheet import to_csv
from hvbench.reports.sweep.json import machine_json
from hvbench.reports.sweep.machines import hardware_text, slow_kinds

# fmt: off
_RESULTS_COLUMNS = [
    "name", "scaling", "workload", "engine", "exchange", "ranks", "hosts", "partition", "device", "precision",
    "batch", "link_bits_per_s", "varied", "threads", "fewer_cores_than_ranks", "synthetic_data", "repeats",
    "run_time_s", "run_time_low_s", "run_time_high_s", "unit", "speed", "speed_low", "speed_high", "baseline_ranks",
    "speedup", "speedup_low", "speedup_high", "efficiency", "efficiency_low", "efficiency_high",
    "gain", "gain_low", "gain_high", "waiting_share", "compute_slowdown", "predicted_run_time_s", "bottleneck", "point",
    "command",
]
_RUNS_COLUMNS = [
    "id", "point", "repeat", "status", "cause", "hosts", "started_s", "step_s", "speed", "run_time_s",
    "bottleneck", "launches", "path",
]
_HARDWARE_COLUMNS = [
    "test", "ranks", "engine", "exchange", "hosts", "partition", "date", "sweep", "repeats", "synthetic_data",
    "unit", "speed", "speed_low", "speed_high", "slow", "ratio_to_other_nodes", "ratio_to_other_dates",
    "test_fingerprint", "hardware_fingerprint", "software_fingerprint", "hardware", "memory_bytes", "software",
    "command",
]
# fmt: on


def hardware_csv(machines: list[ComparedResult]) -> str:
    rows = []
    for row in machines:
        flat = {
            "slow": slow_kinds(row),
            "ratio_to_other_nodes": row.other_nodes.ratio.value if row.other_nodes else None,
            "ratio_to_other_dates": row.other_dates.ratio.value if row.other_dates else None,
            "hardware": hardware_text(row.result.summary.hardware),
        }
        rows.append(machine_json(row) | flat)
    return to_csv(_HARDWARE_COLUMNS, rows)


def runs_csv(document: dict[str, Any]) -> str:
    return to_csv(_RUNS_COLUMNS, document["runs"])


def results_csv(document: dict[str, Any]) -> str:
    """Each series whole, so that a filter on its name, engine and exchange gives a curve. Then the points not run."""
    points = {point["id"]: _flat_point(point) for point in document["points"]}
    rows = []
    for group in document["studies"]:
        for series in group["series"]:
            predicted = series["prediction"]["points"] if series["prediction"] else []
            predicted_s = {point["ranks"]: point["run_time_s"] for point in predicted}
            shared = {"name": group["name"], "exchange": series["exchange"], "baseline_ranks": series["baseline_ranks"]}
            for scaled in series["points"]:
                row = points[scaled["point"]] | scaled | shared
                row["predicted_run_time_s"] = predicted_s.get(scaled["ranks"])
                rows.append(row)
    rows += [point for point in points.values() if not point["repeats"]]
    return to_csv(_RESULTS_COLUMNS, rows)


def _flat_point(point: dict[str, Any]) -> dict[str, Any]:
    return point | {
        "point": point["id"],
        "hosts": len(point["slots"]) or None,
        "bottleneck": point["bottleneck"]["cause"] if point["repeats"] else None,
    }
