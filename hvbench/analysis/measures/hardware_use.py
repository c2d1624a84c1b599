"""How much of the GPUs, cores and memory the steps used, and what watching them cost."""

from collections import defaultdict
from typing import Any

import pandas as pd

from hvbench.analysis.measures.energy import gpu_energy_j
from hvbench.analysis.measures.job_gpus import spare_gpus
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, HostFacts, Launch, RankFacts
from hvbench.rundir.reader import Run

# NVML's bits for what slows a GPU down.
THROTTLE_REASONS = {0x20 | 0x40: "heat", 0x80: "its power supply", 0x8: "a hardware slowdown", 0x4: "its power limit"}
_POWER_CAP = 0x4
_SHORTEST_COST_SPAN_S = 2.0
# A GPU at full load touches its power cap all the time, and loses little by it.
_HARMFUL_CLOCK_SHARE = 0.7
_BUSY_PCT, _IDLE_POWER_SHARE, _IDLE_SM_PCT = 90, 0.35, 25


def sum_if_known(values: list[float | None]) -> float | None:
    return None if None in values or not values else sum(filter(None, values))


def throttled(samples: pd.DataFrame, gpu: GpuFacts) -> pd.Series:
    """For each sample, the reasons that really slowed the GPU, as bits; NaN if they were not read."""
    reasons = samples["throttle_reasons"].fillna(0).astype("int64") & sum(THROTTLE_REASONS)
    slowed = samples["sm_clock_mhz"] < _HARMFUL_CLOCK_SHARE * (gpu.max_sm_clock_mhz or 0)
    return reasons.where(slowed, reasons & ~_POWER_CAP).where(samples["throttle_reasons"].notna())


def gpus(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    """Means are over the timed steps; peaks and energy over the whole run."""
    found = []
    for host in timed.launch.hosts:
        spare = spare_gpus(run, host)
        found += [_gpu(run, timed, host.name, gpu) | {"spare": gpu.index in spare} for gpu in host.gpus]
    return found


def _gpu(run: Run, timed: TimedSteps, host: str, gpu: GpuFacts) -> dict[str, Any]:
    samples = run.samples(tables.GPUS, host, gpu.index)
    training = timed.during(samples)
    reasons = throttled(training, gpu).dropna()
    seen = [int(bits) for bits in reasons.unique()]
    return {"host": host, **gpu.model_dump()} | {
        "utilization_mean_pct": training["utilization_pct"].mean(),
        "sm_activity_mean_pct": training["sm_activity_pct"].mean(),
        "power_mean_w": training["power_w"].mean(),
        "memory_peak_bytes": samples["memory_used_bytes"].max(),
        "temperature_peak_c": samples["temperature_c"].max(),
        "energy_j": gpu_energy_j(run, samples),
        "throttled_share": (reasons != 0).mean(),
        "throttled_by": [name for bits, name in THROTTLE_REASONS.items() if any(bits & one for one in seen)],
        "throttled_clock_mhz": training["sm_clock_mhz"].loc[reasons.index[reasons != 0]].mean(),
        "waiting_share": waiting(training, gpu).mean(),
        "samples": len(training),
    }


def waiting(samples: pd.DataFrame, gpu: GpuFacts) -> pd.Series:
    """For each sample, 1 if a kernel ran all the time and did next to nothing, as NCCL's does; NaN if not known."""
    activity, power_share = samples["sm_activity_pct"], samples["power_w"] / (gpu.power_limit_w or float("nan"))
    idle = (activity < _IDLE_SM_PCT).where(activity.notna(), power_share < _IDLE_POWER_SHARE)
    known = samples["utilization_pct"].notna() & (activity.notna() | power_share.notna())
    return (idle & (samples["utilization_pct"] >= _BUSY_PCT)).astype(float).where(known)


def hosts_by_machine(launch: Launch) -> list[list[HostFacts]]:
    """Containers of one machine share its cores, which count once."""
    by_kernel = defaultdict(list)
    for host in launch.hosts:
        by_kernel[host.kernel_id or host.name].append(host)
    return list(by_kernel.values())


def ranks_on(launch: Launch, hosts: list[HostFacts]) -> list[RankFacts]:
    names = {host.name for host in hosts}
    return [rank for rank in launch.ranks if launch.hosts[rank.host].name in names]


def machines(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    return [_machine(run, timed, hosts) for hosts in hosts_by_machine(timed.launch)]


def _machine(run: Run, timed: TimedSteps, hosts: list[HostFacts]) -> dict[str, Any]:
    ranks, names = ranks_on(timed.launch, hosts), [host.name for host in hosts]
    allowed = len({cpu for rank in ranks for cpu in rank.allowed_cpus}) or hosts[0].cores
    limit = sum_if_known([host.cpu_limit_cores for host in hosts])
    # A monitored command is sampled too, and has no ranks.
    of_a_command = [own for (host, _), own in run.series(tables.PROCESSES).items() if host in names]
    processes = [run.samples(tables.PROCESSES, timed.launch.hosts[r.host].name, r.rank) for r in ranks] or of_a_command
    cpu, cgroup = (run.samples(table, hosts[0].name) for table in (tables.CPU, tables.CGROUP))
    periods, throttled = (timed.rate(cgroup, column) for column in ("periods", "throttled_periods"))
    return {
        "hosts": names,
        "ranks": [rank.rank for rank in ranks],
        "cpu_name": hosts[0].cpu_name,
        "cores": hosts[0].cores,
        "usable_cores": min(filter(None, (allowed, limit)), default=None),
        "threads": sum_if_known([rank.threads for rank in ranks]),
        "cores_used_by_ranks": sum_if_known([timed.rate(own, c) for own in processes for c in ("user_s", "system_s")]),
        "cores_busy": timed.rate(cpu, "busy_s"),
        "cores_stolen": timed.rate(cpu, "steal_s"),
        "throttled_share": throttled / periods if periods and throttled is not None else None,
        "memory_bytes": hosts[0].memory_bytes,
        "memory_limit_bytes": hosts[0].memory_limit_bytes,
        "memory_peak_bytes": cpu["memory_used_bytes"].max(),
        "rank_memory_peak_bytes": pd.Series([own["rss_bytes"].max() for own in processes], dtype=float).max(),
    }


def flop_utilisation(timed: TimedSteps, flops_per_s: float | None) -> dict[str, float | None]:
    """The model's arithmetic against the speed at which the same devices multiply large matrices."""
    ceiling = sum_if_known([rank.matmul_flops_per_s for rank in timed.launch.ranks])
    share = flops_per_s / ceiling if flops_per_s and ceiling else None
    return {"matmul_flops_per_s": ceiling, "model_flop_utilization": share}


def monitoring_cost(run: Run, timed: TimedSteps) -> list[dict[str, Any]]:
    """From each sidecar's first sample to its last."""
    costs = []
    for host in timed.launch.hosts:
        own = run.samples(tables.SIDECAR, host.name)
        by_launch = own.groupby("launch")[["time_s", "cpu_s"]]
        spans = (by_launch.max() - by_launch.min()).sum()
        core_share = spans["cpu_s"] / spans["time_s"] if spans["time_s"] >= _SHORTEST_COST_SPAN_S else None
        samples = len(run.samples(tables.CPU, host.name))
        cost = {"samples": samples, "core_share": core_share, "memory_peak_bytes": own["rss_bytes"].max()}
        costs.append({"host": host.name, "period_s": timed.launch.period_s} | cost)
    return costs
