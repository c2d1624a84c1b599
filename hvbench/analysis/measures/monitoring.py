"""What sampling each host cost."""

from dataclasses import dataclass

from hvbench.analysis.measures.counters import readings
from hvbench.analysis.measures.missing import known, known_max
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

_SHORTEST_SPAN_S = 2.0


@dataclass(frozen=True)
class MonitoringCost:
    """The cost of one host's sampler, from its first sample to its last."""

    host: str
    period_s: float | None
    samples: int
    core_share: float | None
    memory_peak_bytes: float | None


def monitoring_costs(run: Run) -> list[MonitoringCost]:
    """The cost on each host of the last launch."""
    return [_cost_on(run, host.name) for host in run.last.hosts]


def _cost_on(run: Run, host: str) -> MonitoringCost:
    samples = run.arrays(tables.SIDECAR, host)
    sampled_s = 0.0
    cpu_s = 0.0
    for launch in readings(samples, "cpu_s"):
        sampled_s += launch.times_s.max() - launch.times_s.min()
        cpu_s += launch.values.max() - launch.values.min()
    return MonitoringCost(
        host=host,
        period_s=run.last.period_s,
        samples=len(run.arrays(tables.CPU, host)),
        core_share=known(cpu_s / sampled_s) if sampled_s >= _SHORTEST_SPAN_S else None,
        memory_peak_bytes=known_max(samples["rss_bytes"]),
    )
