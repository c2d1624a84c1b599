"""A job whose steps have stopped while its processes live on, told from its records alone."""

from dataclasses import dataclass

import pandas as pd

from hvbench.analysis.measures.steps import shares_clock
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
    """No step, evaluation or save has ended for far longer than ever before."""

    since_s: float
    quiet_s: float
    longest_wait_s: float
    """The longest time without such an end before the hang."""
    steps_done: int
    ranks: list[int]
    """The ranks that the others wait for, if the records show them."""
    is_certain: bool
    """Whether every rank is idle. Otherwise, work that is not recorded could explain the standstill."""


def hang_in(run: Run, now_s: float | None = None) -> Hang | None:
    """A hang of the last launch that is still going on, or that a kill, a timeout or Ctrl-C ended.

    `now_s` counts only for a running job without samples, whose records cannot show that time has passed.
    """
    launch = run.last
    if not shares_clock(launch) or launch.status == "complete":
        return None
    steps = _of_last_launch(run, tables.STEPS)
    step_ends_s = (steps["time_s"] + steps["step_s"] * steps["span_steps"].fillna(1)).dropna()
    if step_ends_s.empty:
        return None
    steps_done = int(steps["step"].max()) + 1
    pauses = pd.concat(
        _of_last_launch(run, table)[["time_s", "duration_s"]] for table in (tables.EVALUATIONS, tables.SAVES)
    )
    ends_s = pd.concat([step_ends_s, pauses["time_s"] + pauses["duration_s"]]).dropna().sort_values()

    since_s = float(ends_s.iloc[-1])
    quiet_s = _observed_until_s(run, now_s) - since_s
    if steps["step"].nunique() > 1:
        longest_wait_s = _longest_wait_s(ends_s[ends_s >= step_ends_s.min()], pauses)
    else:  # The first step also builds the graphs, so it counts only if there is no other.
        longest_wait_s = float(steps["step_s"].max())
    if quiet_s < max(_LEAST_IDLE_S, _PATIENCE_IN_LONGEST_WAITS * longest_wait_s):
        return None

    activity = [_is_busy(run, rank, since_s) for rank in launch.ranks]
    is_idle = False in activity and True not in activity
    if not is_idle and quiet_s < _LEAST_BUSY_S:
        return None
    if _may_be_saving(run, steps_done) or (_may_be_evaluating(run, steps_done) and not is_idle):
        return None  # The ranks of `train` watch each other meanwhile, and record a fault.
    return Hang(
        since_s=since_s,
        quiet_s=quiet_s,
        longest_wait_s=longest_wait_s,
        steps_done=steps_done,
        ranks=_ranks_at_fault(run, steps, since_s),
        is_certain=is_idle,
    )


def _of_last_launch(run: Run, table: tables.Table) -> pd.DataFrame:
    return run[table][run[table]["launch"] == max(run.launches)]


def _longest_wait_s(ends_s: pd.Series, pauses: pd.DataFrame) -> float:
    """The longest time between two ends since the first step at hand, or the longest evaluation or save.

    The live view holds old evaluations but only recent steps, so the gaps between earlier ends are no waits.
    """
    return float(pd.concat([ends_s.diff(), pauses["duration_s"]]).fillna(0).max())


def _may_be_saving(run: Run, steps_done: int) -> bool:
    config = run.config
    if config is None:
        return False
    return steps_done == config.steps or steps_done % config.checkpoint.every_steps == 0


def _may_be_evaluating(run: Run, steps_done: int) -> bool:
    config = run.config
    if config is None or not config.evaluates:
        return False
    return config.eval.every_epoch or config.target.is_set or steps_done % config.eval.every_steps == 0


def _observed_until_s(run: Run, now_s: float | None) -> float:
    """The end of the records, or the reader's time for a running job whose processes are not sampled."""
    if now_s is not None and run.last.status == "running" and _of_last_launch(run, tables.PROCESSES).empty:
        return now_s
    return run.last.ended_s or run.last.started_s


def _latest_samples(samples: pd.DataFrame, since_s: float) -> pd.DataFrame:
    """The last few seconds of the samples that were taken after a time."""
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
    """The ranks that a signal stopped, or else the ranks that ended fewer steps than the others."""
    ranks = run.last.ranks
    stopped = [rank.rank for rank in ranks if (_process_samples(run, rank, since_s)["state"] == "stopped").any()]
    if 0 < len(stopped) < len(ranks):
        return stopped
    if any(host.spool for host in run.last.hosts):  # Such a host's last records have not arrived.
        return []
    last_steps = steps.groupby("rank")["step"].max()
    return [int(rank) for rank in last_steps.index[last_steps < last_steps.max()]]
