"""All findings on a run, in the shape of report.json."""

import dataclasses
import itertools
from typing import Any

from hvbench.analysis import hardware_use, timing
from hvbench.analysis.bottleneck import Evidence, bottleneck
from hvbench.analysis.learning import learning
from hvbench.analysis.network import network
from hvbench.analysis.steps import TimedSteps
from hvbench.json_text import plain
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

Findings = dict[str, Any]


def analyse(run: Run, timed: TimedSteps) -> Findings:
    measured = {
        "network": network(run, timed),
        "machines": hardware_use.machines(run, timed),
        "gpus": hardware_use.gpus(run, timed),
    }
    findings = {
        "run": _overview(run),
        "wall_clock": timing.wall_clock(run),
        "step_time": timing.step_time(timed),
        "throughput": timing.throughput(timed),
        "bottleneck": dataclasses.asdict(bottleneck(Evidence(run, timed, **plain(measured)))),
        "learning": learning(run),
        "learning_rate": _learning_rate(run),
        **measured,
        "ranks": timing.phases_by_rank(timed),
        "data": _data(run),
        "monitoring": hardware_use.monitoring_cost(run, timed),
        "hosts": [host.model_dump(exclude={"gpus", "links", "kernel_id"}) for host in run.last.hosts],
        "launches": [
            {"number": number, "ranks": len(launch.ranks)}
            | launch.model_dump(include={"command", "start_step", "started_s", "ended_s", "status", "message"})
            for number, launch in run.launches.items()
        ],
        "config": run.last.config,
    }
    return plain(findings)


def _overview(run: Run) -> dict[str, Any]:
    launch, steps = run.last, run[tables.STEPS]["step"]
    return {
        "name": run.path.resolve().name,
        "preset": launch.preset,
        "status": launch.status,
        "message": launch.message,
        "steps": max(launch.start_step, int(steps.max()) + 1 if len(steps) else 0),
        "planned_steps": run.config.steps,
        "ranks": len(launch.ranks),
        "hosts": [host.name for host in launch.hosts],
        "parameters": launch.parameters,
        "wall_s": sum(timing.launch_wall_s(run).values()),
        "synthetic_data": launch.data.synthetic,
        "benchmark": run.config.benchmark,
        "device": launch.ranks[0].device,
        "precision": launch.precision,
        "collectives": launch.collectives,
        "global_batch": run.config.batch.global_amount(len(launch.ranks)),
        "global_batch_unit": run.config.batch.unit,
    }


def _learning_rate(run: Run) -> dict[str, Any]:
    steps, schedule = run[tables.STEPS], run.config.schedule
    rates = steps[steps["rank"] == 0].set_index("step")["learning_rate"].dropna()
    observed: dict[str, Any] = dict.fromkeys(("first", "peak", "peak_step", "last"))
    if len(rates):
        observed = {
            "first": rates.iloc[0],
            "peak": rates.max(),
            "peak_step": int(rates.idxmax()),
            "last": rates.iloc[-1],
        }
    explanation = schedule.explain(run.config.batch.global_amount(len(run.last.ranks)))
    for before, after in itertools.pairwise(run.launches.values()):
        if any(before.config.get(key) != value for key, value in after.config.items() if key.startswith("schedule.")):
            explanation += f" Its settings were changed on resuming at step {after.start_step:,}."
    warmup_steps = getattr(schedule, "warmup_steps", 0)
    return observed | {"schedule": schedule.name, "warmup_steps": warmup_steps, "explanation": explanation}


def _data(run: Run) -> dict[str, Any]:
    data = run.last.data
    epochs = run[tables.STEPS]["examples"].sum() / data.splits["train"].examples
    return data.model_dump(exclude={"fingerprint"}) | {"epochs": epochs}
