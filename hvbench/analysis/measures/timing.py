"""How long a mean step took, what it was spent on, and how much work it did."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.missing import known, known_mean, sum_if_known
from hvbench.analysis.measures.steps import TimedSteps, mean_of
from hvbench.analysis.measures.waiting import straggler_seconds
from hvbench.rundir import tables


@dataclass(frozen=True)
class Phases:
    """The parts of a mean step, in the order in which they happen."""

    input_s: float | None = None
    compute_s: float | None = None
    wait_s: float | None = None
    update_s: float | None = None
    other_s: float | None = None

    def parts(self) -> dict[str, float | None]:
        """The seconds of each phase, by the name of its column."""
        return dict(vars(self))


@dataclass(frozen=True)
class Interruptions:
    """The parts of a mean step's `other_s` that were timed apart."""

    user_code_s: float | None = None
    gc_s: float | None = None
    compile_s: float | None = None


@dataclass(frozen=True)
class StepTime:
    """The length of the timed steps."""

    mean_s: float | None
    stated: bool
    """Whether `mean_s` is what the user stated, and not a measurement."""
    median_s: float | None
    p95_s: float | None
    timed_steps: int
    phases: Phases
    """Of a mean rank."""
    straggler_wait_s: float | None
    """The part of `phases.wait_s` that was for slower ranks, and not for the exchange."""


@dataclass(frozen=True)
class RankTime:
    """A mean step on one rank."""

    rank: int
    host: str
    device: str | None
    threads: int | None
    phases: Phases
    interruptions: Interruptions = Interruptions()
    launch_idle_s: float | None = None
    """The part of `phases.compute_s` in which a trace shows the GPU idle."""


@dataclass(frozen=True)
class Throughput:
    """The work of all ranks together, over the timed steps whose work is known."""

    examples_per_s: float | None
    target_tokens_per_s: float | None
    flops_per_s: float | None
    matmul_flops_per_s: float | None
    """The speed at which the same devices multiply large matrices."""
    model_flop_utilization: float | None
    """`flops_per_s` as a share of `matmul_flops_per_s`."""


def step_time(timed: TimedSteps) -> StepTime:
    """The mean step, its spread and its phases."""
    # A log that gives the mean of every hundred steps says nothing about the spread of single ones.
    single_steps_s = timed.chief["step_s"][timed.span_steps == 1]
    phases = Phases(**{phase: known_mean(timed.by_rank[phase].to_numpy()) for phase in tables.PHASES})
    straggler_wait_s = None
    if phases.wait_s is not None:
        straggler_wait_s = known(straggler_seconds(phases.wait_s, mean_of(timed.exchange_s)))
    return StepTime(
        mean_s=known(timed.mean_s),
        stated=timed.launch.stated.step_s is not None,
        median_s=known(single_steps_s.median()),
        p95_s=known(single_steps_s.quantile(0.95)),
        timed_steps=int(timed.steps_per_row.sum()),
        phases=phases,
        straggler_wait_s=straggler_wait_s,
    )


def rank_times(timed: TimedSteps) -> list[RankTime]:
    """A mean step on each rank."""
    launch = timed.launch
    columns = [*tables.PHASES, *tables.PARTS_OF_OTHER, "launch_idle_s"]
    means_by_rank = timed.by_rank.groupby("rank")[columns].mean().to_dict("index")
    times = []
    for rank in launch.ranks:
        means = means_by_rank.get(rank.rank, {})
        phases = Phases(**{phase: known(means.get(phase)) for phase in tables.PHASES})
        interruptions = Interruptions(**{part: known(means.get(part)) for part in tables.PARTS_OF_OTHER})
        host = launch.hosts[rank.host].name
        idle_s = known(means.get("launch_idle_s"))
        times.append(RankTime(rank.rank, host, rank.device, rank.threads, phases, interruptions, idle_s))
    return times


def throughput(timed: TimedSteps) -> Throughput:
    """The examples, tokens and operations that the job got through in a second."""
    flops_per_s = _work_per_s(timed, "flops")
    matmul_flops_per_s = sum_if_known([rank.matmul_flops_per_s for rank in timed.launch.ranks])
    utilization = None
    if flops_per_s and matmul_flops_per_s:
        utilization = known(flops_per_s / matmul_flops_per_s)
    return Throughput(
        examples_per_s=_work_per_s(timed, "examples"),
        target_tokens_per_s=_work_per_s(timed, "target_tokens"),
        flops_per_s=flops_per_s,
        matmul_flops_per_s=known(matmul_flops_per_s),
        model_flop_utilization=utilization,
    )


def _work_per_s(timed: TimedSteps, column: str) -> float | None:
    if timed.unrecorded_ranks:
        return None
    work = timed.by_rank[column].to_numpy()
    is_chief = timed.by_rank["rank"].to_numpy() == timed.chief["rank"].min()
    seconds = np.nansum(timed.by_rank["step_s"].to_numpy()[is_chief & ~np.isnan(work)])
    return known(np.nansum(work) / seconds) if seconds else None
