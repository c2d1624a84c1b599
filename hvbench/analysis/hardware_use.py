"""How much of the GPUs, cores and memory the steps used, and what watching them cost."""

from collections import defaultdict
from typing import Any

import pandas as pd

from hvbench.analysis.steps import TimedSteps, unwrapped
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run

# Hardware slowdown, software and hardware thermal, power brake. The power cap is normal under full load.
_HARMFUL_THROTTLE_BITS = 0x8 | 0x20 | 0x40 | 0x80


def of_host(samples: pd.DataFrame, host: str) -> pd.DataFrame:
    return samples[samples["host"] == host]


def _sum(values: list[float | None]) -> float | None:
    """Unknown if any part is."""
    return None if None in values else sum(filter(None, values))


def gpus(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    """Means are over the timed steps; peaks and energy over the whole run."""
    result = []
    for host in timed.launch.hosts:
        samples = of_host(run[tables.GPUS], host.name)
        for gpu in host.gpus:
            own = samples[samples["index"] == gpu.index]
            training = timed.during(own)
            reasons = training["throttle_reasons"].dropna().astype("int64")
            energy = own.dropna(subset="energy_j").groupby("launch")["energy_j"]
            measured = {
                "utilization_mean_pct": training["utilization_pct"].mean(),
                "sm_activity_mean_pct": training["sm_activity_pct"].mean(),
                "power_mean_w": training["power_w"].mean(),
                "memory_peak_bytes": own["memory_used_bytes"].max(),
                "temperature_peak_c": own["temperature_c"].max(),
                "energy_j": _sum([unwrapped(counter)[-1] for _, counter in energy] or [None]),
                "throttled_share": (reasons & _HARMFUL_THROTTLE_BITS != 0).mean(),
            }
            result.append({"host": host.name, **gpu.model_dump(), **measured})
    return result


def machines(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    """One entry per kernel: containers of one machine share its cores, which count once."""
    by_kernel = defaultdict(list)
    for host in timed.launch.hosts:
        by_kernel[host.kernel_id or host.name].append(host)
    return [_machine(run, timed, hosts) for hosts in by_kernel.values()]


def _machine(run: Run, timed: TimedSteps, hosts: list[HostFacts]) -> dict[str, Any]:
    ranks = [rank for rank in timed.launch.ranks if timed.launch.hosts[rank.host] in hosts]
    allowed = len({cpu for rank in ranks for cpu in rank.allowed_cpus})
    processes = run[tables.PROCESSES].assign(cpu_s=lambda frame: frame["user_s"] + frame["system_s"])
    by_rank = [processes[processes["rank"] == rank.rank] for rank in ranks]
    cpu, cgroup = (of_host(run[table], hosts[0].name) for table in (tables.CPU, tables.CGROUP))
    periods, throttled = (timed.rate(cgroup, column) for column in ("periods", "throttled_periods"))
    return {
        "hosts": [host.name for host in hosts],
        "ranks": [rank.rank for rank in ranks],
        "cpu_name": hosts[0].cpu_name,
        "cores": hosts[0].cores,
        "usable_cores": min(allowed, _sum([host.cpu_limit_cores for host in hosts]) or allowed),
        "threads": sum(rank.threads for rank in ranks),
        "cores_used_by_ranks": _sum([timed.rate(own, "cpu_s") for own in by_rank]),
        "cores_busy": timed.rate(cpu, "busy_s"),
        "cores_stolen": timed.rate(cpu, "steal_s"),
        "throttled_share": throttled / periods if periods and throttled is not None else None,
        "memory_bytes": hosts[0].memory_bytes,
        "memory_limit_bytes": hosts[0].memory_limit_bytes,
        "memory_peak_bytes": cpu["memory_used_bytes"].max(),
        "rank_memory_peak_bytes": pd.Series([own["rss_bytes"].max() for own in by_rank]).max(),
    }


def monitoring_cost(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    """From each sidecar's first sample to its last."""
    costs = []
    for host in timed.launch.hosts:
        own = of_host(run[tables.SIDECAR], host.name)
        by_launch = own.groupby("launch")[["time_s", "cpu_s"]]
        spans = (by_launch.max() - by_launch.min()).sum()
        core_share = spans["cpu_s"] / spans["time_s"] if spans["time_s"] > 0 else None
        cost = {"samples": len(own), "core_share": core_share, "memory_peak_bytes": own["rss_bytes"].max()}
        costs.append({"host": host.name, "period_s": timed.launch.config["monitor.period_s"]} | cost)
    return costs
