"""A sweep's results as CSV."""

from typing import Any

from hvbench.analysis.findings import Findings
from hvbench.reports.spreadsheet import to_csv
from hvbench.reports.sweep.machines import flags, hardware_words


def _with_ends(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


_RESULTS = [
    *("name", "scaling", "workload", "engine", "exchange", "ranks", "hosts", "partition", "device", "precision"),
    *("batch", "link_bits_per_s", "varied", "threads", "fewer_cores_than_ranks", "synthetic_data", "repeats"),
    *("run_time_s", "run_time_low_s", "run_time_high_s", "unit", *_with_ends("speed"), "baseline_ranks"),
    *(
        *_with_ends("speedup", "efficiency", "gain"),
        "waiting_share",
        "compute_slowdown",
        "predicted_run_time_s",
        "bottleneck",
        "point",
    ),
]
_RUNS = ["id", "point", "repeat", "status", "cause", "hosts", "started_s", "step_s", "speed", "run_time_s"]
_RUNS += ["bottleneck", "launches", "path"]
_MACHINES = [
    *("test", "ranks", "engine", "exchange", "hosts", "partition", "date", "sweep", "repeats", "synthetic_data"),
    *("unit", *_with_ends("speed"), "slow", "ratio_to_other_nodes", "ratio_to_other_dates", "test_fingerprint"),
    *("hardware_fingerprint", "software_fingerprint", "hardware", "memory_bytes", "software"),
]


def sheets(findings: Findings) -> dict[str, str]:
    machines = {"hardware.csv": to_csv(_MACHINES, list(map(_machine, findings["machines"])))}
    if findings["kind"] == "sweeps":
        return machines
    return machines | {"results.csv": to_csv(_RESULTS, _results(findings)), "runs.csv": to_csv(_RUNS, findings["runs"])}


def _results(findings: Findings) -> list[dict[str, Any]]:
    """Each series whole, so that a filter on its name, engine and exchange gives a curve."""
    points = {point["id"]: point for point in findings["points"]}
    rows = []
    for study in findings["studies"]:
        for series in study["series"]:
            predicted = {row["ranks"]: row["run_time_s"] for row in (series["prediction"] or {}).get("points", ())}
            shared = {"name": study["name"]} | {key: series[key] for key in ("exchange", "baseline_ranks")}
            rows += [
                points[row["point"]] | row | shared | {"predicted_run_time_s": predicted.get(row["ranks"])}
                for row in series["points"]
            ]
    rows += [point | {"point": point["id"]} for point in points.values() if not point["repeats"]]
    return [
        row | {"hosts": len(row["slots"]) or None, "bottleneck": row.get("bottleneck", {}).get("cause")} for row in rows
    ]


def _machine(row: dict[str, Any]) -> dict[str, Any]:
    ratios = {f"ratio_to_{key}": row[key] and row[key]["ratio"] for key in ("other_nodes", "other_dates")}
    return row | ratios | {"slow": flags(row), "hardware": hardware_words(row)}
