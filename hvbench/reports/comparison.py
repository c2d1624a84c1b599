"""A comparison of runs in a terminal and as JSON, with the settings in which the runs differ."""

from dataclasses import dataclass
from typing import Any

from hvbench import units
from hvbench.analysis.studies.comparison import ComparedRun, Comparison
from hvbench.analysis.studies.speed import Interval
from hvbench.reports.intervals import interval_json
from hvbench.rundir.manifest import DataFacts, Launch
from hvbench.terminal import print_table, say

_FINGERPRINT_LETTERS = 9


@dataclass(frozen=True)
class Difference:
    key: str
    values: list[object]
    """One value for each run, which is None for a run without that setting."""


@dataclass(frozen=True)
class _SplitContent:
    examples: int
    fingerprint: str | None


def differences(launches: list[Launch]) -> list[Difference]:
    """The settings, and the splits of the data, that are not the same in all of these launches."""
    settings_by_launch = [_settings(launch) for launch in launches]
    keys = dict.fromkeys(key for settings in settings_by_launch for key in settings)
    rows = [Difference(key, [settings.get(key) for settings in settings_by_launch]) for key in keys]
    rows += [_data_row(launches, split) for split in ("train", "validation", "test")]
    return [row for row in rows if any(value != row.values[0] for value in row.values)]


def _settings(launch: Launch) -> dict[str, object]:
    first_host = launch.hosts[0]
    first_rank = launch.ranks[0] if launch.ranks else None
    gpu_names = {gpu.name for host in launch.hosts for gpu in host.gpus if gpu.name}
    return {
        "preset": launch.preset,
        "engine": launch.engine,
        "ranks": len(launch.ranks) or None,
        "hosts": ", ".join(host.name for host in launch.hosts),
        "collectives": launch.collectives,
        "parameters": launch.parameters,
        "precision used": launch.precision,
        "TF32 used": launch.tf32,
        "device used": first_rank.device if first_rank else None,
        "threads used": first_rank.threads if first_rank else None,
        "cpu": first_host.cpu_name,
        "gpus": ", ".join(sorted(gpu_names)) or None,
        **launch.config,
        **{f"version of {name}": version for name, version in first_host.versions.items()},
        **{name: value for name, value in first_host.environment.items() if name != "SLURM_JOB_ID"},
    }


def _data_row(launches: list[Launch], split: str) -> Difference:
    """Describe each launch's split by its content, because one path can hold different data at different times."""
    contents = [_split_content(launch.data, split) for launch in launches]
    all_have_fingerprints = all(content.fingerprint for content in contents if content)
    values: list[object] = []
    for content in contents:
        if content is None:
            values.append(None)
        elif all_have_fingerprints:
            values.append(f"{content.examples:,} examples ({content.fingerprint:.{_FINGERPRINT_LETTERS}})")
        else:
            values.append(f"{content.examples:,} examples")
    return Difference(f"{split} data", values)


def _split_content(data: DataFacts | None, split: str) -> _SplitContent | None:
    if data is None or split not in data.splits:
        return None
    facts = data.splits[split]
    return _SplitContent(facts.examples, data.fingerprint if split == "train" else facts.fingerprint)


def comparison_json(comparison: Comparison, differing: list[Difference]) -> dict[str, Any]:
    return {
        "unit": f"{comparison.unit}_per_s",
        "confidence": comparison.confidence,
        "runs": [_run_json(run) for run in comparison.runs],
        "differences": [{"key": row.key, "values": row.values} for row in differing],
    }


def _run_json(run: ComparedRun) -> dict[str, Any]:
    return {
        "path": str(run.path),
        "synthetic_data": run.synthetic_data,
        "step_s": run.step_s,
        "timed_steps": run.timed_steps,
        "independent_steps": run.independent_steps,
        **interval_json("speed", run.speed),
        **interval_json("ratio", run.ratio),
        "verdict": run.verdict.value,
        "regression": run.regression,
    }


def print_comparison(comparison: Comparison, differing: list[Difference]) -> None:
    unit = f"{comparison.unit.replace('_', ' ').capitalize()}/s"
    header = ["Run", "Step", unit, "Change in speed", "Verdict", "Steps (independent)"]
    print_table(header, [_run_cells(run) for run in comparison.runs])
    say(
        f"\nIntervals are {comparison.confidence:.0%}. "
        "They cover the variation within each run, not that from one launch to the next."
    )
    if any(run.synthetic_data for run in comparison.runs):
        say("Synthetic data was used: timing is valid, quality is not.")
    if not differing:
        say("No setting differs.")
        return
    say()
    rows = []
    for difference in differing:
        cells = ["" if value is None else str(value) for value in difference.values]
        rows.append([difference.key, *cells])
    print_table(["Differs in", *(str(run.path) for run in comparison.runs)], rows)


def _run_cells(run: ComparedRun) -> list[str]:
    speed = run.speed
    return [
        str(run.path),
        units.duration(run.step_s),
        f"{units.figure(speed.value)} ({units.figure(speed.low)} to {units.figure(speed.high)})",
        _change_text(run.ratio),
        run.verdict.replace("_", " "),
        f"{run.timed_steps:,} ({run.independent_steps:,})",
    ]


def _change_text(ratio: Interval | None) -> str:
    if ratio is None:
        return ""
    change = f"{ratio.value - 1:+.1%}"
    if ratio.low is None or ratio.high is None:
        return change
    return f"{change} ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%})"
