"""Ranks whose own work is slow: some of them (a straggler, a throttled GPU), or all (too few cores)."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.link_state import link_is_full
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.suspects.cores import Crowding, crowding, lost_shares
from hvbench.analysis.suspects.finding import SIGNIFICANT_SHARE, Finding, listed, per_step, ranks_text, where
from hvbench.terminal import shell_words

_THROTTLED_SHARE = 0.2
_NEIGHBOURS_SHARE_OF_WAIT = 0.7
_MAX_HOSTS_IN_ADVICE = 8
_FIND_THE_STOPPER = "Find the debugger, limiter or scheduler that sends SIGSTOP."


@dataclass(frozen=True)
class Laggards:
    ranks: list[int]
    slow_s: float
    others_s: float
    held_share: float
    """Of their time, how much more than the others they spend off their cores."""
    cost_s: float
    last_share: float
    """Of the steps, those in which one of them finished last."""


def _stretchable_exchange_s(evidence: Evidence) -> float:
    """On CPUs, what slows a rank's work slows its part in the exchange too, unless a link sets that pace."""
    return 0.0 if evidence.on_gpus or link_is_full(evidence) else float(np.nan_to_num(mean_of(evidence.exchange_s)))


def laggards(evidence: Evidence) -> Laggards | None:
    # The exchange makes every rank's step equally long, so only the work before it tells them apart.
    work_s, means_s = evidence.work_s, evidence.means("work_s")
    typical_s = np.quantile(means_s, 0.25, method="lower")
    slow = means_s > (typical_s + means_s.max()) / 2
    if not slow.any():
        return None
    slow_s, others_s = float(means_s[slow].mean()), float(means_s[~slow].mean())
    # Without them, the last of the others would set the pace.
    cost_s = float(work_s.max(axis=1).mean() - work_s[:, ~slow].max(axis=1).mean())
    # For as long as they are kept off their cores, they are kept from the exchange too.
    on_core = evidence.means("compute_cpu_s") / evidence.means("compute_s").clip(min=1e-9)
    off_core = np.nan_to_num(1 - mean_of(on_core[slow]) / (mean_of(on_core[~slow]) or np.nan))
    held_share = float(np.clip(off_core, 0, 1 - others_s / slow_s))
    cost_s = min(cost_s, means_s.max() - others_s) + _stretchable_exchange_s(evidence) * held_share
    return Laggards(where(slow), slow_s, others_s, held_share, cost_s, float(slow[work_s.argmax(axis=1)].mean()))


def stretched_share(evidence: Evidence) -> float:
    """The share of the exchange that is charged to a straggler or to a lack of cores."""
    if evidence.on_gpus:
        return 0.0
    slow = laggards(evidence)
    others_lose = np.delete(lost_shares(evidence), slow.ranks if slow else []).mean()
    return float(1 - (1 - others_lose) * (1 - (slow.held_share if slow else 0.0)))


def _machine_of(evidence: Evidence, rank: int) -> Crowding:
    """Without neighbours that are too small to be why this rank waited."""
    machine = next(machine for machine in crowding(evidence) if rank in machine.ranks)
    # Programs that kept a rank waiting ran meanwhile. If they ran for much less than it waited, a quota did it.
    waited_cores = np.nan_to_num(evidence.means("queued_s")[rank]) / evidence.mean_step_s
    if machine.others_cores >= _NEIGHBOURS_SHARE_OF_WAIT * waited_cores:
        return machine
    return dataclasses.replace(machine, foreign_cores=0.0, stolen_cores=0.0)


def _explained_by_queueing(evidence: Evidence, slow: Laggards) -> bool:
    lost_s = lost_shares(evidence) * evidence.means("work_s")
    return bool(lost_s[slow.ranks].mean() - np.delete(lost_s, slow.ranks).mean() >= (slow.slow_s - slow.others_s) / 2)


def _merely_unlucky(evidence: Evidence, slow: Laggards) -> bool:
    """On crowded cores that the ranks share, the scheduler picks who is slow, and that rank is not at fault."""
    machine, ranks = _machine_of(evidence, slow.ranks[0]), evidence.launch.ranks
    confined = evidence.means("confined_s")[slow.ranks].max() > evidence.mean_step_s / 2
    its_cpus = set(ranks[slow.ranks[0]].allowed_cpus)
    shared = any(its_cpus & set(ranks[other].allowed_cpus) for other in machine.ranks if other not in slow.ranks)
    crowded = machine.is_oversubscribed or machine.has_neighbours
    return shared and crowded and not confined and _explained_by_queueing(evidence, slow)


def _throttled_ranks(evidence: Evidence) -> list[int]:
    return where(evidence.means("gpu_throttled_s") >= _THROTTLED_SHARE * evidence.mean_step_s)


def straggler(evidence: Evidence) -> Finding | None:
    slow = laggards(evidence)
    if slow and (set(slow.ranks) <= set(_throttled_ranks(evidence)) or _merely_unlucky(evidence, slow)):
        return None
    uneven_s = mean_of(evidence.work_s.max(axis=1) - evidence.work_s.mean(axis=1))
    if not uneven_s > 0:
        return None
    if slow is None or slow.cost_s < uneven_s / 2:
        text = (
            f"The ranks wait {per_step(evidence, uneven_s)} for whichever is last, and that changes from step to step."
        )
        passes = evidence.launch.stored_count("batch.accumulation")
        advice = "Larger batches even it out" + (f": --set batch.accumulation={4 * passes}." if passes else ".")
        return Finding("straggler", uneven_s, text, advice, is_inherent=True)
    why, advice = _why(evidence, slow)
    whose = "its" if len(slow.ranks) == 1 else "each one's"
    text = (
        f"The others wait for {ranks_text(evidence, slow.ranks)}, last in {slow.last_share:.0%} of the steps: "
        f"{whose} own work takes {units.duration(slow.slow_s)} against their "
        f"{units.duration(slow.others_s)}. {why}"
    )
    return Finding("straggler", slow.cost_s, text, f"{advice}{_without_its_hosts(evidence, slow.ranks)}", slow.ranks)


def _why(evidence: Evidence, slow: Laggards) -> tuple[str, str]:
    """(the reason, what to do about it)"""

    def mean_and_others(name: str) -> tuple[float, float]:
        means = evidence.means(name)
        return mean_of(means[slow.ranks]), mean_of(np.delete(means, slow.ranks))

    first, half_the_gap_s = evidence.launch.ranks[slow.ranks[0]], (slow.slow_s - slow.others_s) / 2
    host = evidence.host_of(first.rank)
    done, others_done = mean_and_others("work_done")
    if (done / (others_done or np.nan) - 1) * slow.others_s >= half_the_gap_s:
        return f"It is given {done / others_done - 1:.0%} more work.", "Deal the data out evenly."
    if _explained_by_queueing(evidence, slow):
        machine, share = _machine_of(evidence, first.rank), lost_shares(evidence)[slow.ranks].mean()
        look = f"`top` on {host}" if machine.has_neighbours else f"`taskset -p` and its control group on {host}"
        return f"It has no core for {share:.0%} of that time: {machine.describe()}.", f"Look at {look}."
    for name, reason, advice in (
        ("stopped_s", "stopped by a signal", _FIND_THE_STOPPER),
        ("on_disk_s", "blocked on a disk", f"Look for swapping or a slow disk with `vmstat 1` on {host}."),
    ):
        if (seconds := np.subtract(*mean_and_others(name))) >= half_the_gap_s:
            return f"It was {reason} in {min(1, seconds / evidence.mean_step_s):.0%} of the samples.", advice
    if evidence.on_gpus:
        names = {gpu["name"] for gpu in evidence.gpus_in_use} - {None}
        unread = np.isnan(evidence.means("gpu_throttled_s")[slow.ranks]).any()
        why = "Its throttle reasons were not read." if unread else "No throttling explains it."
        why = f"The GPUs differ: {listed(sorted(names))}." if len(names) > 1 else why
        return why, f"Compare its GPU with the others: `nvidia-smi -q -d PERFORMANCE,CLOCK` on {host}."
    threads = np.array([rank.threads or 1 for rank in evidence.launch.ranks])
    if first.threads and first.threads < (usual := np.delete(threads, slow.ranks).min()):
        return f"It has {units.counted(first.threads, 'thread')} against {usual}.", f"Start fewer ranks on {host}."
    cpu_s, others_cpu_s = (seconds / (first.threads or 1) for seconds in mean_and_others("compute_cpu_s"))
    if cpu_s - others_cpu_s >= half_the_gap_s:
        why = f"It needs {cpu_s / (others_cpu_s or np.nan):.1f} times their CPU time, so its cores are slower."
        return why, f"Compare clock speeds, and who shares its cores' caches, with `lscpu` and `top` on {host}."
    if np.isnan(cpu_s):
        return "Its CPU time was not recorded, so the reason is not known.", f"Look at `top` on {host}."
    return "It spends the extra time off its cores, asleep or held up.", f"See where with `py-spy dump` on {host}."


def _without_its_hosts(evidence: Evidence, ranks: list[int]) -> str:
    names = [evidence.host_of(rank.rank) for rank in evidence.launch.ranks]
    kept = [name for name in dict.fromkeys(names) if name not in map(evidence.host_of, ranks)]
    if not kept:
        return ""
    if len(kept) > _MAX_HOSTS_IN_ADVICE:
        return f" Or replace {listed(map(evidence.host_of, ranks))} in -H."
    hosts = ",".join(f"{name}:{names.count(name)}" for name in kept)
    return f" Or run without it: `{shell_words('horovodrun', '-np', sum(map(names.count, kept)), '-H', hosts)}`."


def cpu_contention(evidence: Evidence) -> Finding | None:
    shares, slow = lost_shares(evidence), laggards(evidence)
    work_s, exchange_s = evidence.means("work_s"), _stretchable_exchange_s(evidence)
    stopped = evidence.means("stopped_s").min() / evidence.mean_step_s
    if stopped > shares.max():
        text = f"Every rank was stopped by a signal in {stopped:.0%} of the samples or more."
        cost_s = stopped * (work_s.mean() + exchange_s)
        return Finding("cpu_contention", cost_s, text, _FIND_THE_STOPPER, list(range(len(shares))))
    if np.isnan(work_s).any() or not shares.max() > 0:
        return None
    # What only some ranks lose is the straggler's, unless it could have been any of them.
    others = np.delete(np.arange(len(shares)), slow.ranks if slow else [])
    cost_s = (work_s[others].mean() + exchange_s * (1 - (slow.held_share if slow else 0.0))) * shares[others].mean()
    cost_s += slow.cost_s if slow and _merely_unlucky(evidence, slow) else 0.0
    ranks = where(shares >= min(SIGNIFICANT_SHARE, shares.max() / 2))
    machine = _machine_of(evidence, int(shares.argmax()))
    who = ranks_text(evidence, ranks)
    text = f"Waiting for a core takes {shares[ranks].mean():.0%} of the work time of {who}: {machine.describe()}."
    if machine.is_oversubscribed:
        fitting = sum(max(1, min(len(m.ranks), int(m.cores))) for m in crowding(evidence))
        advice = f"Start no more ranks than there are cores: `horovodrun -np {fitting}`."
    elif machine.has_neighbours:
        advice = f"Find the other work with `top` on {machine.hosts[0]}, or ask for whole hosts: `sbatch --exclusive`."
    else:
        advice = "Raise the job's CPU limit, as with `docker run --cpus` or `sbatch --cpus-per-task`."
    # Ranks that only crowd each other still keep the cores at useful work, and other faults leave them idle.
    return Finding("cpu_contention", float(cost_s), text, advice, ranks, is_inherent=machine.is_oversubscribed)


def gpu_throttle(evidence: Evidence) -> Finding | None:
    if not (ranks := _throttled_ranks(evidence)):
        return None
    shares = evidence.means("gpu_throttled_s") / evidence.mean_step_s
    worst = int(np.nanargmax(shares))
    gpu = next(gpu for gpu in evidence.measured["gpus"] if worst in gpu["ranks"])
    slow, clock_mhz, max_mhz = laggards(evidence), gpu["throttled_clock_mhz"], gpu["max_sm_clock_mhz"]
    text, advice = throttle_words(gpu, shares[worst])
    if len(ranks) < len(shares) and slow and set(slow.ranks) <= set(ranks):
        cost_s = slow.cost_s
    elif clock_mhz and max_mhz:  # No healthy rank shows the full speed, so the clock must.
        cost_s = shares[worst] * (1 - clock_mhz / max_mhz) * evidence.means("compute_s")[worst]
    else:
        cost_s = shares[worst] * evidence.means("compute_s")[worst]
        text += " Its clock was not read, so the cost given is the most that it could be."
    return Finding("gpu_throttle", float(cost_s), text, advice, ranks)


def throttle_words(gpu: dict, share: float) -> tuple[str, str]:
    clock_mhz, max_mhz, index = gpu["throttled_clock_mhz"], gpu["max_sm_clock_mhz"], gpu["index"]
    clock = f", to {clock_mhz:,.0f} MHz" + (f" of {max_mhz:,.0f}" if max_mhz else "") if clock_mhz else ""
    reasons = " and ".join(gpu["throttled_by"])
    text = f"GPU {index} on {gpu['host']} was slowed by {reasons} {share:.0%} of the time{clock}."
    check = "power limit" if gpu["throttled_by"] == ["its power limit"] else "cooling and power cables"
    return text, f"Check its {check}: `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER -i {index}` on {gpu['host']}."
