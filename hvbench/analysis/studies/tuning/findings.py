"""From the trials of one or more tunings to leaderboards. docs/tuning.md describes the keys."""

import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from hvbench.analysis.findings import Findings
from hvbench.analysis.studies.tuning.scores import benchmark_score, ratio
from hvbench.analysis.studies.tuning.targets import target_findings
from hvbench.analysis.studies.tuning.trials import Trial, read_trials
from hvbench.errors import UserError
from hvbench.reports.json_text import plain
from hvbench.rundir.sweep import SweepDirectory

Key = TypeVar("Key", bound=Hashable)
_CURVE_POINTS = 60


def analyse_tunings(folder: Path, sweeps: list[SweepDirectory]) -> Findings:
    trials = [trial for sweep in sweeps for trial in read_trials(sweep)]
    by_ruleset = _grouped(trials, lambda trial: trial.point.labels["ruleset"])
    setting_targets = _grouped(by_ruleset.pop("target_setting", []), lambda trial: trial.sweep)
    outcomes = Counter(trial.outcome for trial in trials)
    targets = [found for own in setting_targets.values() for found in target_findings(own)]
    is_unfinished = outcomes["unfinished"] or any(found["reruns_missing"] for found in targets)
    return plain(
        {
            "kind": "tuning",
            "tuning": {
                "name": folder.resolve().name,
                "status": "unfinished" if is_unfinished else "complete",
                "trials_by_outcome": dict(outcomes),
                "training_s": sum(trial.training_s or 0 for trial in trials),
                "commands": [command for sweep in sweeps for command in sweep.read().commands],
            },
            "leaderboards": [_leaderboard(ruleset, own) for ruleset, own in by_ruleset.items()],
            "targets": targets,
            "trials": [_trial_row(trial, folder) for trial in trials],
        }
    )


def _grouped(trials: Iterable[Trial], key: Callable[[Trial], Key]) -> dict[Key, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def _entrants(trials: list[Trial]) -> dict[str, list[Trial]]:
    """An algorithm that met the same workload in two tunings enters once for each."""
    entrants = {}
    for name, own in _grouped(trials, lambda trial: trial.point.labels["algorithm"]).items():
        met, by_sweep = {(t.sweep, t.point.workload_name) for t in own}, _grouped(own, lambda trial: trial.sweep)
        if len(met) == len({workload for _, workload in met}):
            entrants[name] = own
        else:
            shared = os.path.commonpath(list(by_sweep))
            entrants |= {f"{name} ({sweep.relative_to(shared)})": part for sweep, part in by_sweep.items()}
    return entrants


def _leaderboard(ruleset: str, trials: list[Trial]) -> dict[str, Any]:
    workloads = [_workload(name, own) for name, own in _grouped(trials, lambda t: t.point.workload_name).items()]
    results = {
        name: {w["name"]: _result([t for t in own if t.point.workload_name == w["name"]]) for w in workloads}
        for name, own in _entrants(trials).items()
    }
    rows: list[dict[str, Any]] = []
    for name, own in results.items():

        def ratios(key: str, name: str = name) -> dict[str, float]:
            """With its own times by `key`, and the others at their medians."""
            others = {w: [r[w]["time_s"] for n, r in results.items() if n != name] for w in results[name]}
            return {w: ratio(result[key], [result[key], *others[w]]) for w, result in results[name].items()}

        ends = {"score": "time_s", "score_low": "slowest_s", "score_high": "fastest_s"}
        scores = {score: benchmark_score(ratios(key).values()) for score, key in ends.items()}
        by_workload = {workload: own[workload] | {"ratio": value} for workload, value in ratios("time_s").items()}
        rows.append({"algorithm": name, **scores, "workloads": by_workload})
    rows.sort(key=lambda row: (-row["score"], sum(min(1e9, own["ratio"]) for own in row["workloads"].values())))
    ranked = [{"rank": 1 + sum(other["score"] > row["score"] for other in rows)} | row for row in rows]
    return {"ruleset": ruleset, "workloads": workloads, "algorithms": ranked}


def _workload(name: str, trials: list[Trial]) -> dict[str, Any]:
    ran = [trial for trial in trials if trial.conditions]
    _require_comparable(name, ran)
    target = ran[0].target if ran else None
    facts = {key: target and getattr(target, key) for key in ("metric", "validation", "budget_s", "eval_period_s")}
    return {"name": name, **facts, "hardware": sorted({str(trial.hardware) for trial in ran})}


def _require_comparable(workload: str, trials: list[Trial]) -> None:
    """Each condition must be the same in all trials that recorded it."""
    first_with: dict[str, Trial] = {}
    for trial in trials:
        for key, value in trial.conditions.items():
            first = first_with.setdefault(key, trial)
            if value != first.conditions[key]:
                raise UserError(
                    f"The trials of {workload} cannot be compared: they differ in {key}, which is "
                    f"{first.conditions[key]} in {first.path} and {value} in {trial.path}. Score them apart."
                )


def _result(trials: list[Trial]) -> dict[str, Any]:
    """An algorithm's on one workload: the median over the studies of each one's fastest trial."""
    studies = _grouped((t for t in trials if t.outcome != "unfinished"), lambda t: t.point.labels["study"]).values()
    fastest = [min(own, key=_slowness) for own in studies]
    times_s = [trial.time_s for trial in fastest] or [math.inf]
    typical = sorted(fastest, key=_slowness)[(len(fastest) - 1) // 2] if fastest else None
    curve = typical.scores[["training_s", "validation"]].to_numpy().tolist() if typical else []
    return {
        "time_s": statistics.median(times_s),
        "fastest_s": min(times_s),
        "slowest_s": max(times_s),
        "steps": statistics.median([trial.step or math.inf for trial in fastest] or [math.inf]),
        "studies_s": [trial.time_s for trial in fastest],
        "trials": len(trials),
        "trials_reached": sum(trial.outcome == "reached" for trial in trials),
        "best_validation": None if typical is None or typical.best is None else typical.best["validation"],
        "hyperparameters": typical and typical.point.labels["hyperparameters"],
        "settings": typical and typical.point.settings,
        "curve": curve[:: -(1 + len(curve) // _CURVE_POINTS)][::-1],
    }


def _slowness(trial: Trial) -> tuple[float, float]:
    return trial.time_s, -trial.merit


def _trial_row(trial: Trial, folder: Path) -> dict[str, Any]:
    labels, best = trial.point.labels, trial.best
    return {
        "workload": trial.point.workload_name,
        **{key: labels.get(key) for key in ("algorithm", "ruleset", "study", "trial", "rerun", "hyperparameters")},
        "seed": trial.point.settings["seed"],
        "outcome": "ended" if labels["ruleset"] == "target_setting" and trial.outcome == "missed" else trial.outcome,
        **{key: getattr(trial, key) for key in ("time_s", "step", "training_s", "cause")},
        "best_validation": None if best is None else best["validation"],
        "path": trial.path and os.path.relpath(trial.path, folder),
    }
