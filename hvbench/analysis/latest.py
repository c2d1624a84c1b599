"""What a run is doing now, from its last few seconds of records."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from hvbench.analysis.alerts.raising import alerts_on
from hvbench.analysis.learning.progress import learning
from hvbench.analysis.measures.steps import counters, is_compiling
from hvbench.reports.json_text import plain
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

_RECENT_STEPS, _RECENT_SAMPLES_S = 20, 5.0


def latest(run: Run, now_s: float) -> dict[str, Any]:
    launch, number = run.last, max(run.launches)
    steps = run[tables.STEPS][run[tables.STEPS]["launch"] == number]
    steps_of_chief = steps.loc[steps["rank"] == 0, "step"]
    done = int(steps_of_chief.max()) + 1 if len(steps_of_chief) else None
    is_slow = (steps["step"] == launch.start_step) | is_compiling(steps)
    if not is_slow.all():
        steps = steps[~is_slow]
    recent = steps.groupby("rank").tail(_RECENT_STEPS)
    chief = recent[recent["rank"] == 0]
    step_s, planned = chief["step_s"].mean(), run.config and run.config.steps
    running = launch.status == "running"
    alerts = alerts_on(run, learning(run))
    advances = running and not any(alert.kind in ("hang", "standstill") for alert in alerts)
    return plain(
        {
            "name": run.path.resolve().name,
            "status": launch.status,
            "message": launch.message,
            "alerts": [asdict(alert) for alert in alerts],
            "synthetic_data": launch.synthetic_data,
            "steps": done,
            "planned_steps": planned,
            "step_s": step_s,
            "loss": chief["global_loss"].mean(),
            "remaining_s": (planned - done) * step_s if advances and planned and done else None,
            "hosts": [
                _host(run, host.name, recent[recent["host"] == host.name], now_s if running else None)
                for host in launch.hosts
            ],
        }
    )


def _host(run: Run, name: str, steps: pd.DataFrame, now_s: float | None) -> dict[str, Any]:
    def lately(table: tables.Table) -> dict[object, pd.DataFrame]:
        span_s = max(
            _RECENT_SAMPLES_S, 2.5 * (run.last.period_s or 0), 4 * (steps["step_s"].mean() if len(steps) else 0)
        )
        own = {key: samples for (host, key), samples in run.series(table).items() if host == name}
        return {key: samples[samples["time_s"] >= samples["time_s"].iloc[-1] - span_s] for key, samples in own.items()}

    cpu = lately(tables.CPU).get(None, run[tables.CPU].iloc[:0])
    links = {
        key: own for table in (tables.NICS, tables.INFINIBAND) for key, own in lately(table).items() if key != "lo"
    }
    link = max(links, key=lambda key: _rate(links[key], "sent_bytes") or 0, default=None)
    last_s = pd.concat([cpu["time_s"], steps["time_s"] + steps["step_s"]]).max()
    phases = steps.groupby("rank")[list(tables.PHASES)].mean()
    gpu_columns = ["utilization_pct", "power_w", "memory_used_bytes", "temperature_c"]
    return {
        "name": name,
        "silent_s": None if now_s is None or pd.isna(last_s) else max(0.0, now_s - last_s),
        "cores_busy": _rate(cpu, "busy_s"),
        "memory_used_bytes": cpu["memory_used_bytes"].tail(1).mean(),
        "interface": link,
        "sent_bytes_per_s": link and _rate(links[link], "sent_bytes"),
        "received_bytes_per_s": link and _rate(links[link], "received_bytes"),
        "ranks": [{"rank": int(rank), **means} for rank, means in phases.to_dict("index").items()],
        "gpus": [
            {"index": int(own["index"].iloc[0]), **own[gpu_columns].mean().to_dict()}
            for own in lately(tables.GPUS).values()
        ],
    }


def _rate(samples: pd.DataFrame, column: str) -> float | None:
    spans = [(times_s, rise) for _, times_s, rise in counters(samples, column) if times_s[-1] > times_s[0]]
    return spans[-1][1][-1] / (spans[-1][0][-1] - spans[-1][0][0]) if spans else None
