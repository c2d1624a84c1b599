"""All findings on a run, in the shape of report.json."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hvbench.analysis.alerts.raising import alerts_on
from hvbench.analysis.bottleneck import bottleneck, with_alerts_first
from hvbench.analysis.evidence import Evidence, gather_evidence
from hvbench.analysis.learning.epochs import epochs
from hvbench.analysis.learning.progress import learning
from hvbench.analysis.learning.target import time_to_target
from hvbench.analysis.link_state import link_is_full, queued_share
from hvbench.analysis.measures import energy, hardware_use, timing
from hvbench.analysis.measures.links import Link, gradient_links
from hvbench.analysis.measures.memory import memory_growth
from hvbench.analysis.measures.network import needed_bytes_per_s, network
from hvbench.analysis.measures.steps import TimedSteps, timed_steps
from hvbench.analysis.slowdowns import long_enough, parts_of, slowdown
from hvbench.reports.json_text import plain
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

Findings = dict[str, Any]

# No finding reads these columns, and in a long run they would take a third of the memory.
UNUSED_COLUMNS = frozenset(
    """idle_s iowait_s throttled_s memory_bytes read_bytes written_bytes free_bytes received_bytes errors drops
    send_wait_ticks memory_activity_pct memory_clock_mhz pcie_sent_bytes pcie_received_bytes
    nvlink_sent_bytes nvlink_received_bytes sm_occupancy_pct tensor_activity_pct""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Study:
    """A run, and what findings, plots and predictions all start from."""

    run: Run
    timed: TimedSteps
    links: dict[str, Link]
    measured: dict[str, Any]
    evidence: Evidence | None
    """None unless steps were timed from inside."""


def study_of(run: Run) -> Study:
    timed = timed_steps(run)
    links = gradient_links(run, timed, float(np.nan_to_num(needed_bytes_per_s(run, timed))))
    hardware = {"machines": hardware_use.machines(run, timed), "gpus": hardware_use.gpus(run, timed)}
    measured = plain({"network": network(run, timed, links), **hardware})
    evidence = gather_evidence(run, timed, links, measured) if timed.on_one_clock and len(timed.by_rank) else None
    return Study(run, timed, links, measured, evidence)


def analyse(study: Study) -> Findings:
    run, timed, evidence, measured = study.run, study.timed, study.evidence, study.measured
    overview = _overview(run)
    speed = timing.throughput(timed)
    learnt = learning(run)
    alerts = alerts_on(run, learnt)
    parts = parts_of(evidence) if evidence else []
    machines = [hosts[0] for hosts in hardware_use.hosts_by_machine(run.last)]
    timed_exchange = evidence if timed.has_phases and len(run.last.hosts) > 1 else None
    fullness = {
        "link_full": timed_exchange and link_is_full(timed_exchange),
        "queued_share": timed_exchange and queued_share(timed_exchange),
    }
    findings = {
        "run": overview,
        "alerts": [asdict(alert) for alert in alerts],
        "time_account": timing.time_account(run),
        "step_time": timing.step_time(timed)
        | {"judged_for_slowdowns": bool(evidence and long_enough(evidence.step_s))},
        "throughput": speed | hardware_use.flop_utilisation(timed, speed["flops_per_s"]),
        "bottleneck": with_alerts_first(bottleneck(run.last, evidence, measured, timed.mean_s, parts), alerts),
        "slowdowns": [slowdown(part, parts[0]) for part in parts[1:]],
        "learning": learnt,
        "epochs": epochs(run),
        "target": time_to_target(run),
        "after_best": energy.after_best(run, machines, learnt["best_step"], overview["steps"] or 0),
        "learning_rate": _learning_rate(run),
        **measured,
        "network": measured["network"] | fullness,
        "energy": energy.energy(run, machines),
        "memory_growth": memory_growth(run, timed),
        "ranks": timing.phases_by_rank(timed),
        "data": _data(run),
        "monitoring": hardware_use.monitoring_cost(run, timed),
        "hosts": [host.model_dump(exclude={"gpus", "links", "kernel_id"}) for host in run.last.hosts],
        "launches": [
            {"number": number, "ranks": len(launch.ranks) or None, "dated": launch.config.get("import.dated", True)}
            | {"hosts": [host.name for host in launch.hosts]}
            | launch.model_dump(include={"command", "start_step", "started_s", "ended_s", "status", "message", "fault"})
            for number, launch in run.launches.items()
        ],
        "imported": [file.model_dump() for file in run.last.imported],
        "config": run.last.config,
    }
    return plain(findings)


def _overview(run: Run) -> dict[str, Any]:
    launch, config, steps = run.last, run.config, run[tables.STEPS]["step"]
    counts_steps = len(steps) or launch.source in ("train", "api")
    wall_s = sum(timing.launch_wall_s(run).values())
    return {
        "name": run.path.resolve().name,
        "source": launch.source,
        "engine": launch.engine,
        "preset": launch.preset,
        "status": launch.status,
        "message": launch.message,
        "fault": launch.fault and launch.fault.model_dump(),
        "notes": launch.notes,
        "steps": max(launch.start_step, int(steps.max()) + 1 if len(steps) else 0) if counts_steps else None,
        "step_unit": launch.config.get("import.step_unit", "step"),
        "planned_steps": config and config.steps,
        "ranks": len(launch.ranks) or None,
        "hosts": [host.name for host in launch.hosts],
        "hosts_known": launch.config.get("import.hosts_known", True),
        "parameters": launch.parameters,
        "wall_s": None if launch.source == "import" and not wall_s else wall_s,
        "synthetic_data": launch.synthetic_data,
        "benchmark": config and config.benchmark,
        "device": launch.ranks[0].device if launch.ranks else None,
        "precision": launch.precision,
        "collectives": launch.collectives,
        "global_batch": config and config.batch.global_amount(len(launch.ranks)),
        "global_batch_unit": config and config.batch.unit,
    }


def _learning_rate(run: Run) -> dict[str, Any]:
    steps = run[tables.STEPS]
    rates = steps.loc[steps["rank"] == 0, ["step", "learning_rate"]].set_index("step")["learning_rate"].dropna()
    observed: dict[str, Any] = dict.fromkeys(("first", "peak", "peak_step", "last"))
    if len(rates):
        observed = {
            "first": rates.iloc[0],
            "peak": rates.max(),
            "peak_step": int(rates.idxmax()),
            "last": rates.iloc[-1],
        }
    if run.config is None:
        return observed | dict.fromkeys(("schedule", "warmup_steps", "explanation", "chosen_for"))
    if run.config.optimizer.name == "submission":
        return observed | {"schedule": "submission", "warmup_steps": None, "explanation": None, "chosen_for": None}
    schedule = run.config.schedule
    explanation = schedule.explain(run.config.batch.global_amount(len(run.last.ranks)))
    for before, after in itertools.pairwise(run.launches.values()):
        if any(before.config.get(key) != value for key, value in after.config.items() if key.startswith("schedule.")):
            explanation += f" Its settings were changed on resuming at step {after.start_step:,}."
    warmup_steps = getattr(schedule, "warmup_steps", 0)
    return observed | {
        "schedule": schedule.name,
        "warmup_steps": warmup_steps,
        "explanation": explanation,
        "chosen_for": schedule.chosen_for,
    }


def _data(run: Run) -> dict[str, Any] | None:
    if (data := run.last.data) is None:
        return None
    epochs = run[tables.STEPS]["examples"].sum() / data.splits["train"].examples
    return data.model_dump(exclude={"fingerprint"}) | {"epochs": epochs}
