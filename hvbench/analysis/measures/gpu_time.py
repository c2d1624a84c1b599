"""What the GPUs did in a step, as a profiler's trace shows it."""

from dataclasses import dataclass

import pandas as pd

from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import TimedSteps


@dataclass(frozen=True)
class GpuShares:
    """Shares of a step. Copies are the rest of `compute`, `exposed_exchange` and `idle`."""

    compute: float
    exposed_exchange: float
    """The part of `exchange` with no computing kernel beside it."""
    idle: float
    exchange: float
    loader: float | None
    """The host is in a `DataLoader`, whether or not the GPU still has work."""


@dataclass(frozen=True)
class GpuTime:
    mean: GpuShares
    by_rank: dict[int, GpuShares]


def gpu_time(timed: TimedSteps) -> GpuTime | None:
    """None unless a trace showed a GPU."""
    traced = timed.by_rank[timed.by_rank["gpu_idle_s"].notna()]
    if not traced["step_s"].sum() > 0:
        return None
    by_rank = {int(rows["rank"].iloc[0]): _shares(rows) for _, rows in traced.groupby("rank")}
    return GpuTime(_shares(traced), by_rank)


def _shares(rows: pd.DataFrame) -> GpuShares:
    step_s = float(rows["step_s"].mean())
    return GpuShares(
        compute=rows["kernel_s"].mean() / step_s,
        exposed_exchange=(rows["allreduce_s"] - rows["overlap_s"]).mean() / step_s,
        idle=rows["gpu_idle_s"].mean() / step_s,
        exchange=rows["allreduce_s"].mean() / step_s,
        loader=known(rows["loader_s"].mean() / step_s),
    )
