"""What limits the run. Each suspect is one function that gives its share of the time, and the largest is named."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hvbench import units
from hvbench.analysis.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

SIGNIFICANT_SHARE = 0.2
_NEAR_LINK_RATE = 0.7


@dataclass(frozen=True)
class Evidence:
    run: Run
    timed: TimedSteps
    network: dict[str, Any]
    machines: list[dict[str, Any]]
    gpus: list[dict[str, Any]]

    def share(self, phase: str) -> float:
        return float(self.timed.by_rank[phase].mean() / self.timed.mean_s)


@dataclass(frozen=True)
class Finding:
    cause: str
    share: float | None
    summary: str
    ranks: list[int] = field(default_factory=list)


def _ranks(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers[:8])) + (" and more" if len(numbers) > 8 else "")
    return f"rank {listed}" if len(numbers) == 1 else f"ranks {listed}"


def slow_input(evidence: Evidence) -> Finding:
    input_s = evidence.timed.by_rank.groupby("rank")["input_s"].mean()
    share = input_s.max() / evidence.timed.mean_s
    slow = [int(rank) for rank in input_s.index[input_s >= input_s.max() / 2]]
    summary = f"Waiting for input takes {share:.0%} of a step on {_ranks(slow)}. Put HVBENCH_CACHE on a local disk."
    return Finding("input", share, summary, slow)


def straggler(evidence: Evidence) -> Finding | None:
    # The exchange makes every rank's step equally long, so the slow rank is the one that waits least.
    # Slow input is another suspect's.
    steps = evidence.timed.by_rank
    idle_s = (steps["wait_s"] + steps["input_s"]).groupby(steps["rank"]).median()
    slow = idle_s < (idle_s.min() + idle_s.max()) / 2
    if not slow.any():
        return None
    lost_s, ranks = idle_s[~slow].median() - idle_s.min(), [int(rank) for rank in idle_s.index[slow]]
    launch = evidence.timed.launch
    hosts = ", ".join(dict.fromkeys(launch.hosts[launch.ranks[rank].host].name for rank in ranks))
    share = lost_s / evidence.timed.mean_s
    summary = f"The others wait {units.duration(lost_s)} a step ({share:.0%}) for {_ranks(ranks)} on {hosts}."
    return Finding("straggler", share, summary, ranks)


def exchange(evidence: Evidence) -> Finding | None:
    if len(evidence.timed.launch.ranks) == 1:
        return None
    network = evidence.network
    share = network["exchange_s"] / evidence.timed.mean_s
    cost = f"Exchanging gradients takes {units.duration(network['exchange_s'])} a step ({share:.0%})"
    fix = f"Exchange less often with --set batch.accumulation={4 * evidence.run.config.batch.accumulation}."
    rate, advertised = network["exchange_bytes_per_s"], network["advertised_bits_per_s"]
    if rate is None:
        where = ", all within one host" if len(evidence.timed.launch.hosts) == 1 else ""
        return Finding("communication", share, f"{cost}{where}. {fix}")
    cost += f", at {units.bit_rate(rate)} on {network['interface']}"
    if advertised and 8 * rate >= _NEAR_LINK_RATE * advertised:
        return Finding("link", share, f"{cost}, which is all that its {units.bit_rate(advertised / 8)} allow. {fix}")
    claim = f" It advertises {units.bit_rate(advertised / 8)}:" if advertised else " Its rate is not known:"
    doubt = "the path may be slower than the interface, or the exchange limited by CPU or latency."
    return Finding("communication", share, f"{cost}.{claim} {doubt} {fix}")


def cpu_contention(evidence: Evidence) -> Finding | None:
    if evidence.timed.launch.ranks[0].device != "cpu":
        return None
    findings = []
    for machine in evidence.machines:
        cores, threads, used = machine["usable_cores"], machine["threads"], machine["cores_used_by_ranks"]
        where = " and ".join(machine["hosts"])
        taken = 0.0
        if used is not None and machine["cores_busy"] is not None and machine["cores"]:
            others = machine["cores_busy"] + machine["cores_stolen"] - used
            # Other work first fills the cores that the ranks do not need.
            taken = max(0.0, others - (machine["cores"] - min(cores, threads)))
        share = (1 - max(0.0, min(cores, threads) - taken) / threads) * (
            1 - evidence.network["exchange_s"] / evidence.timed.mean_s
        )
        if threads - cores > taken:
            summary = (
                f"{threads} compute threads share {cores:g} core{'s' * (cores != 1)} on {where}, so they take turns. "
                "Start no more ranks than there are cores."
            )
        else:
            summary = f"Other work took {taken:.1f} of the cores that the ranks on {where} need."
        findings.append(Finding("cpu_contention", share, summary, machine["ranks"]))
    return max(findings, key=lambda finding: finding.share or 0.0)


def gpu_throttle(evidence: Evidence) -> Finding | None:
    throttled = [gpu for gpu in evidence.gpus if gpu["ranks"] and (gpu["throttled_share"] or 0) >= SIGNIFICANT_SHARE]
    if not throttled:
        return None
    worst = max(throttled, key=lambda gpu: gpu["throttled_share"])
    summary = (
        f"GPU {worst['index']} on {worst['host']} was slowed by heat or its power supply in "
        f"{worst['throttled_share']:.0%} of the samples. Check its cooling."
    )
    ranks = sorted(rank for gpu in throttled for rank in gpu["ranks"])
    return Finding("gpu_throttle", worst["throttled_share"] * evidence.share("compute_s"), summary, ranks)


def saving(evidence: Evidence) -> Finding:
    steps, saves = evidence.run[tables.STEPS], evidence.run[tables.SAVES]
    chief = steps[steps["rank"] == 0]
    # Every launch ends with a save, however short it is; only those along the way are a choice.
    saving_s = saves.loc[
        saves["step"] <= saves["launch"].map(chief.groupby("launch")["step"].max()), "duration_s"
    ].sum()
    share = saving_s / (saving_s + chief["step_s"].sum())
    fix = f"--set checkpoint.every_steps={10 * evidence.run.config.checkpoint.every_steps}"
    return Finding("checkpoint", share, f"Saving checkpoints takes {share:.0%} of the training time. Try {fix}.")


SUSPECTS: tuple[Callable[[Evidence], Finding | None], ...] = (
    slow_input,
    straggler,
    exchange,
    cpu_contention,
    gpu_throttle,
    saving,
)


def bottleneck(evidence: Evidence) -> Finding:
    if evidence.timed.by_rank.empty:
        return Finding("unknown", None, "No step after warm-up was recorded by every rank. Train for more steps.")
    findings = [finding for suspect in SUSPECTS if (finding := suspect(evidence))]
    worst = max(findings, key=lambda finding: finding.share or 0.0)
    if (worst.share or 0.0) >= SIGNIFICANT_SHARE:
        return worst
    share = evidence.share("compute_s") + evidence.share("update_s")
    summary = f"Computing and applying gradients takes {share:.0%} of a step; no other cause costs a fifth of it."
    return Finding("compute", share, summary)
