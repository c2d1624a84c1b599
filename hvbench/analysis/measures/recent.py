"""What a run is doing now: the report's measures, taken over its last steps and seconds alone."""

import math
from dataclasses import dataclass

import pandas as pd

from hvbench.analysis.measures.counters import mean_rate
from hvbench.analysis.measures.links import Link, gradient_links
from hvbench.analysis.measures.local_steps import round_steps
from hvbench.analysis.measures.missing import known, known_max, known_mean
from hvbench.analysis.measures.network import needed_bytes_per_s
from hvbench.analysis.measures.steps import TimedSteps, is_compiling
from hvbench.analysis.measures.timing import RankTime, rank_times
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run

_RECENT_STEPS = 20
# Samples count as recent for the longest of these three times. Traffic comes once a step, so it needs several.
_SPAN_S = 5.0
_SPAN_IN_PERIODS = 2.5
_SPAN_IN_STEPS = 4


@dataclass(frozen=True)
class RecentGpu:
    index: int
    utilization_pct: float | None
    power_w: float | None
    memory_used_bytes: float | None
    temperature_c: float | None


@dataclass(frozen=True)
class RecentHost:
    name: str
    silent_s: float | None
    """The time since the host's last record. None once the run has ended."""
    cores_busy: float | None
    memory_used_bytes: float | None
    interface: str | None
    sent_bytes_per_s: float | None
    received_bytes_per_s: float | None
    ranks: list[RankTime]
    """The ranks that have ended a step."""
    gpus: list[RecentGpu]


@dataclass(frozen=True)
class RecentActivity:
    steps: int | None
    """The steps done. None until the last launch has ended one."""
    step_s: float | None
    loss: float | None
    hosts: list[RecentHost]


def recent_activity(run: Run, now_s: float) -> RecentActivity:
    """The last launch's last steps and samples. `run` need hold no more than those."""
    steps = run[tables.STEPS]
    steps = steps[steps["launch"] == max(run.launches)]
    last_step = known_max(steps.loc[steps["rank"] == 0, "step"].to_numpy())
    timed = _recent_steps(run, steps)
    step_s = known(timed.mean_s)

    round_s = round_steps(run.last) * (step_s or 0)
    span_s = max(_SPAN_S, _SPAN_IN_PERIODS * (run.last.period_s or 0), _SPAN_IN_STEPS * round_s)
    links = gradient_links(run, timed, expected_bytes_per_s=known(needed_bytes_per_s(run, timed)) or 0.0)
    stepping = set(timed.by_rank["rank"])
    ranks = [rank for rank in rank_times(timed) if rank.rank in stepping]
    step_ends_s = (steps["time_s"] + steps["step_s"]).groupby(steps["host"], observed=True).max()

    hosts = []
    for host in run.last.hosts:
        silent_s = None
        if run.last.status == "running":
            silent_s = _silent_s(run, host, known(step_ends_s.get(host.name)), now_s)
        hosts.append(_recent_host(run, host, link=links.get(host.name), ranks=ranks, span_s=span_s, silent_s=silent_s))
    return RecentActivity(
        steps=None if last_step is None else int(last_step) + 1,
        step_s=step_s,
        loss=known_mean(timed.chief["global_loss"].to_numpy()),
        hosts=hosts,
    )


def _recent_steps(run: Run, steps: pd.DataFrame) -> TimedSteps:
    """Each rank's last steps. A launch's first step, and those that compiled, count only while there is no other."""
    is_unusual = (steps["step"] == run.last.start_step) | is_compiling(steps)
    if not is_unusual.all():
        steps = steps[~is_unusual]
    length = round_steps(run.last)
    recent = steps.groupby("rank").tail(length * math.ceil(_RECENT_STEPS / length))
    return TimedSteps(run.last, by_rank=recent, chief=recent[recent["rank"] == 0])


def _silent_s(run: Run, host: HostFacts, last_step_end_s: float | None, now_s: float) -> float | None:
    last_sample_s = known_max(run.samples(tables.CPU, host.name)["time_s"].to_numpy())
    records_s = [time_s for time_s in (last_sample_s, last_step_end_s) if time_s is not None]
    if not records_s:
        return None
    return max(0.0, now_s - max(records_s))


def _recent_host(
    run: Run, host: HostFacts, *, link: Link | None, ranks: list[RankTime], span_s: float, silent_s: float | None
) -> RecentHost:
    cpu = _last_samples(run.samples(tables.CPU, host.name), span_s)
    traffic = _last_samples(link.samples.to_frame() if link else run[tables.NICS].iloc[:0], span_s)
    gpus = []
    for gpu in host.gpus:
        samples = _last_samples(run.samples(tables.GPUS, host.name, gpu.index), span_s)
        if len(samples):
            gpus.append(_recent_gpu(gpu.index, samples))
    return RecentHost(
        name=host.name,
        silent_s=silent_s,
        cores_busy=mean_rate(cpu, "busy_s"),
        memory_used_bytes=known_mean(cpu["memory_used_bytes"].to_numpy()[-1:]),
        interface=link.name if link else None,
        sent_bytes_per_s=mean_rate(traffic, "sent_bytes"),
        received_bytes_per_s=mean_rate(traffic, "received_bytes"),
        ranks=[rank for rank in ranks if rank.host == host.name],
        gpus=gpus,
    )


def _recent_gpu(index: int, samples: pd.DataFrame) -> RecentGpu:
    return RecentGpu(
        index=index,
        utilization_pct=known_mean(samples["utilization_pct"].to_numpy()),
        power_w=known_mean(samples["power_w"].to_numpy()),
        memory_used_bytes=known_mean(samples["memory_used_bytes"].to_numpy()),
        temperature_c=known_mean(samples["temperature_c"].to_numpy()),
    )


def _last_samples(samples: pd.DataFrame, span_s: float) -> pd.DataFrame:
    """One source's samples within `span_s` of its last."""
    if samples.empty:
        return samples
    times_s = samples["time_s"].to_numpy()
    return samples.iloc[times_s.searchsorted(times_s[-1] - span_s) :]
