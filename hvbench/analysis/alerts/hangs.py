"""A job whose steps have stopped while its processes live on, told from its records alone."""

import time
from dataclasses import dataclass

import pandas as pd

from hvbench import units
from hvbench.analysis.suspects.finding import listed
from hvbench.rundir import tables
from hvbench.rundir.manifest import RankFacts
from hvbench.rundir.reader import Run

_PATIENCE_IN_LONGEST_WAITS = 5
_LEAST_IDLE_S = 10.0
# A busy rank may be in its first evaluation, or spin as it waits, as under MPI and NCCL.
_LEAST_BUSY_S = 30.0
_RECENT_S = 5.0
# Horovod's background thread uses some CPU even when there is nothing to exchange.
_IDLE_CORES = 0.3
_IDLE_GPU_PCT = 10


@dataclass(frozen=True)
class Hang:
    since_s: float
    steps_done: int
    ranks: list[int]
    """Those that the others wait for, if the records show them."""
    is_certain: bool
    """Every rank is idle. Otherwise work that we are not told about could explain the standstill."""
    summary: str


def hang_in(run: Run) -> Hang | None:
    """Of the last launch: still going on, or ended by a kill, a timeout or Ctrl-C."""
    launch = run.last
    steps = _of_last_launch(run, tables.STEPS)
    if launch.source not in ("train", "api") or launch.status == "complete" or steps.empty:
        return None
    steps_done = int(steps["step"].max()) + 1

    since_s, longest_wait_s = _last_progress(run, steps)
    quiet_s = _observed_until_s(run) - since_s
    activity = [_is_busy(run, rank, since_s) for rank in launch.ranks]
    is_idle = False in activity and True not in activity
    if _may_be_saving(run, steps_done) or (_may_be_evaluating(run, steps_done) and not is_idle):
        return None  # The ranks of `train` watch each other meanwhile, and record a fault.
    if quiet_s < max(_LEAST_IDLE_S if is_idle else _LEAST_BUSY_S, _PATIENCE_IN_LONGEST_WAITS * longest_wait_s):
        return None

    ranks = _ranks_at_fault(run, steps, since_s)
    is_running = launch.status == "running"
    if is_idle:
        opening = "The run looks hung" if is_running else "The run hung"
        state = "The ranks were idle."
    else:
        opening = "The run may be hung" if is_running else "The run may have hung"
        state = "A long first evaluation or save would look the same."
    summary = (
        f"{opening} at step {steps_done:,}: no step ended for {units.duration(quiet_s)}, where the longest wait "
        f"before was {units.duration(longest_wait_s)}. {state}"
    )
    if ranks:
        summary += f" The others waited for rank{'s' * (len(ranks) > 1)} {listed(ranks)}."
    suspect = launch.ranks[ranks[0] if ranks else 0]
    if is_running:
        summary += f" `py-spy dump --pid {suspect.pid}` on {launch.hosts[suspect.host].name} shows where rank "
        summary += f"{suspect.rank} stands."
    return Hang(since_s, steps_done, ranks, is_idle, summary)


def _of_last_launch(run: Run, table: tables.Table) -> pd.DataFrame:
    return run[table][run[table]["launch"] == max(run.launches)]


def _may_be_saving(run: Run, steps_done: int) -> bool:
    if (config := run.config) is None:
        return False
    return steps_done == config.steps or steps_done % config.checkpoint.every_steps == 0


def _may_be_evaluating(run: Run, steps_done: int) -> bool:
    if (config := run.config) is None or not config.evaluates:
        return False
    return config.eval.every_epoch or config.target.is_set or steps_done % config.eval.every_steps == 0


def _last_progress(run: Run, steps: pd.DataFrame) -> tuple[float, float]:
    """(when a step, an evaluation or a save last ended, the longest time between two such ends)"""
    ends_s = [steps["time_s"] + steps["step_s"] * steps["span_steps"].fillna(1)]
    for table in (tables.EVALUATIONS, tables.SAVES):
        pauses = _of_last_launch(run, table)
        ends_s.append(pauses["time_s"] + pauses["duration_s"])
    in_order_s = pd.concat(ends_s).dropna().sort_values()
    # The first step also builds the graphs, so it counts only if there is no other.
    longest_s = in_order_s.diff().max() if steps["step"].nunique() > 1 else steps["step_s"].max()
    return float(in_order_s.iloc[-1]), float(longest_s)


def _observed_until_s(run: Run) -> float:
    """The end of the records. Only where no sidecar writes any does this machine's clock count."""
    if run.last.status == "running" and _of_last_launch(run, tables.PROCESSES).empty:
        return time.time()
    return run.last.ended_s or run.last.started_s


def _latest_samples(samples: pd.DataFrame, since_s: float) -> pd.DataFrame:
    after = samples[samples["time_s"] > since_s]
    return after[after["time_s"] >= after["time_s"].max() - _RECENT_S]


def _process_samples(run: Run, rank: RankFacts, since_s: float) -> pd.DataFrame:
    return _latest_samples(run.samples(tables.PROCESSES, run.last.hosts[rank.host].name, rank.rank), since_s)


def _is_busy(run: Run, rank: RankFacts, since_s: float) -> bool | None:
    """Whether the rank used a core, its GPU or a disk in its last samples. None if it was not sampled."""
    samples = _process_samples(run, rank, since_s)
    if len(samples) < 2:
        return None
    cpu_s = samples["user_s"] + samples["system_s"]
    cores = (cpu_s.iloc[-1] - cpu_s.iloc[0]) / (samples["time_s"].iloc[-1] - samples["time_s"].iloc[0])
    host = run.last.hosts[rank.host]
    gpus = [run.samples(tables.GPUS, host.name, gpu.index) for gpu in host.gpus if rank.rank in gpu.ranks]
    uses_gpu = any(_latest_samples(gpu, since_s)["utilization_pct"].mean() > _IDLE_GPU_PCT for gpu in gpus)
    # A rank that waits for a core, or for a disk, gets little CPU time and is not idle.
    is_awake = samples["state"].isin(["running", "disk-sleep"]).mean() > 0.5
    return bool(cores > _IDLE_CORES or uses_gpu or is_awake)


def _ranks_at_fault(run: Run, steps: pd.DataFrame, since_s: float) -> list[int]:
    """Those that were stopped by a signal, or else those that ended fewer steps than the others."""
    ranks = run.last.ranks
    stopped = [rank.rank for rank in ranks if (_process_samples(run, rank, since_s)["state"] == "stopped").any()]
    if 0 < len(stopped) < len(ranks):
        return stopped
    if any(host.spool for host in run.last.hosts):  # Such a host's last records have not arrived.
        return []
    last_steps = steps.groupby("rank")["step"].max()
    return [int(rank) for rank in last_steps.index[last_steps < last_steps.max()]]
