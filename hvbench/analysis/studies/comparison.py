"""How much faster or slower runs are than the first, and what was different about them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hvbench.analysis.measures.steps import TimedSteps, timed_steps
from hvbench.analysis.measures.uncertainty import MIN_VALUES, Estimate, estimate, margin
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts
from hvbench.rundir.reader import Run

_UNITS = ("target_tokens", "examples")


def compare(runs: list[Run], confidence: float) -> dict[str, Any]:
    timed = [timed_steps(run) for run in runs]
    for run, steps in zip(runs, timed, strict=True):
        if len(steps.by_rank) and steps.by_rank["step"].nunique() >= MIN_VALUES:
            continue
        raise UserError(f"{run.path} has fewer than {MIN_VALUES} timed steps, so its speed has no interval.")
    unit = next((unit for unit in _UNITS if all(steps.by_rank[unit].notna().all() for steps in timed)), "steps")
    speeds = [speed_of(steps, unit) for steps in timed]
    settings = [_settings(run) for run in runs]
    keys = dict.fromkeys(key for run_settings in settings for key in run_settings)
    rows = [{"key": key, "values": [run_settings.get(key) for run_settings in settings]} for key in keys]
    rows += _data_rows(runs)
    return {
        "unit": f"{unit}_per_s",
        "confidence": confidence,
        "runs": [
            _row(run, steps, speed, None if run is runs[0] else speeds[0], confidence)
            for run, steps, speed in zip(runs, timed, speeds, strict=True)
        ],
        "differences": [row for row in rows if any(value != row["values"][0] for value in row["values"])],
    }


def speed_of(timed: TimedSteps, unit: str) -> Estimate:
    """Work over time. Its error is that of the steps' deviations from this ratio."""
    whole = timed.chief["step"].isin(timed.by_rank["step"]).to_numpy()
    spans = timed.chief["span_steps"].fillna(1).to_numpy()[whole]
    seconds = timed.chief["step_s"].to_numpy()[whole] * spans
    work = spans if unit == "steps" else np.sum(timed.matrix(unit)[whole], axis=1)
    speed = work.sum() / seconds.sum()
    return estimate(speed + (work - speed * seconds) / seconds.mean())


def _row(run: Run, timed: TimedSteps, speed: Estimate, baseline: Estimate | None, confidence: float) -> dict[str, Any]:
    own = math.exp(margin(speed, confidence=confidence))
    row = {
        "path": str(run.path),
        "synthetic_data": run.last.synthetic_data,
        "step_s": timed.mean_s,
        "timed_steps": len(timed.chief),
        "independent_steps": round(speed.independent),
        "speed": speed.mean,
        "speed_low": speed.mean / own,
        "speed_high": speed.mean * own,
    }
    if baseline is None:
        return row | dict.fromkeys(("ratio", "ratio_low", "ratio_high")) | {"verdict": "baseline"}
    ratio, spread = speed.mean / baseline.mean, math.exp(margin(speed, baseline, confidence=confidence))
    verdict = "faster" if ratio / spread > 1 else "slower" if ratio * spread < 1 else "no_clear_difference"
    return row | {"ratio": ratio, "ratio_low": ratio / spread, "ratio_high": ratio * spread, "verdict": verdict}


def _data_rows(runs: list[Run]) -> list[dict[str, Any]]:
    """One path can hold different data at different times, so the content is compared too."""
    rows = []
    for split in ("train", "validation", "test"):
        known = [_content(run.last.data, split) for run in runs]
        with_fingerprints = all(content.fingerprint for content in known if content)
        values = [content and content.describe(with_fingerprints) for content in known]
        rows.append({"key": f"{split} data", "values": values})
    return rows


@dataclass(frozen=True)
class _Content:
    examples: int
    fingerprint: str | None

    def describe(self, with_fingerprint: bool) -> str:
        return f"{self.examples:,} examples" + (f" ({self.fingerprint:.9})" if with_fingerprint else "")


def _content(data: DataFacts | None, split: str) -> _Content | None:
    if data is None or split not in data.splits:
        return None
    facts = data.splits[split]
    return _Content(facts.examples, data.fingerprint if split == "train" else facts.fingerprint)


def _settings(run: Run) -> dict[str, Any]:
    launch = run.last
    host, rank = launch.hosts[0], launch.ranks[0] if launch.ranks else None
    return {
        "preset": launch.preset,
        "engine": launch.engine,
        "ranks": len(launch.ranks) or None,
        "hosts": ", ".join(host.name for host in launch.hosts),
        "collectives": launch.collectives,
        "parameters": launch.parameters,
        "precision used": launch.precision,
        "TF32 used": launch.tf32,
        "device used": rank and rank.device,
        "threads used": rank and rank.threads,
        "cpu": host.cpu_name,
        "gpus": ", ".join(sorted({gpu.name for host in launch.hosts for gpu in host.gpus if gpu.name})) or None,
        **launch.config,
        **{f"version of {name}": version for name, version in host.versions.items()},
        **{name: value for name, value in host.environment.items() if name != "SLURM_JOB_ID"},
    }
