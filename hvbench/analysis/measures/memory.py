"""Memory that keeps growing, and when it would run out."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.steps import TimedSteps, readings
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

_MIN_SPAN_S, _PARTS, _MIN_SAMPLES = 30.0, 5, 20
_MIN_GROWTH_SHARE = 0.02


def _trend(samples: pd.DataFrame, column: str, timed: TimedSteps) -> tuple[float, bool, float] | None:
    """(bytes a second, whether it never levelled off, bytes at the end), over the last launch."""
    spans = list(readings(samples, column))
    if not spans:
        return None
    _, times_s, used = spans[-1]
    training = timed.covers(times_s)
    times_s, used = times_s[training], used[training]
    if len(used) < _MIN_SAMPLES or times_s[-1] - times_s[0] < _MIN_SPAN_S:
        return None
    # Pools and caches fill in the first part. A leak goes on through each of the others, at much the same pace.
    middles_s, levels = (np.array([np.median(p) for p in np.array_split(v, _PARTS)[1:]]) for v in (times_s, used))
    rises, growth = np.diff(levels), levels[-1] - levels[0]
    growing = growth > _MIN_GROWTH_SHARE * levels[0] and rises.min() > rises.mean() / 3
    return growth / (middles_s[-1] - middles_s[0]), bool(growing), used[-1]


def memory_growth(run: Run, timed: TimedSteps) -> dict[str, Any]:
    """Of the process or GPU that grows most. Null if the run is too short to tell."""
    hosts, found = {host.name: host for host in timed.launch.hosts}, []
    trends = {key: _trend(own, "rss_bytes", timed) for key, own in run.series(tables.PROCESSES).items()}
    for (host, rank), trend in trends.items():
        if trend and host in hosts:
            together = sum(other[0] for (there, _), other in trends.items() if other and there == host)
            available = run.samples(tables.CPU, host)["memory_available_bytes"].dropna().tail(1).tolist()
            if limit := hosts[host].memory_limit_bytes:
                available.append(
                    limit - sum(other[2] for (there, _), other in trends.items() if other and there == host)
                )
            whose = "the command" if timed.launch.source == "monitor" else f"rank {rank:.0f}"
            found.append(
                (trend, f"{whose} on {host}", min(available) / together if available and together > 0 else None)
            )
    for host, gpu in ((name, gpu) for name, facts in hosts.items() for gpu in facts.gpus):
        if trend := _trend(run.samples(tables.GPUS, host, gpu.index), "memory_used_bytes", timed):
            left_s = (gpu.memory_total_bytes - trend[2]) / trend[0] if gpu.memory_total_bytes and trend[0] > 0 else None
            found.append((trend, f"GPU {gpu.index} on {host}", left_s))
    if not found:
        return dict.fromkeys(("growing", "where", "bytes_per_hour", "full_in_s"))
    (bytes_per_s, growing, _), where, left_s = max(found, key=lambda entry: (entry[0][1], entry[0][0]))
    return {
        "growing": growing,
        "where": where,
        "bytes_per_hour": 3600 * bytes_per_s,
        "full_in_s": left_s if growing else None,
    }
