"""A run's records as named series of numbers, which MLflow calls metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.analysis.learning.epochs import epochs
from hvbench.analysis.measures.counters import counters
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

SYSTEM_PERIOD_S = 10.0

# By column, the name of its metric.
_STEP_METRICS = {
    "global_loss": "train/loss",
    "learning_rate": "train/learning_rate",
    "gradient_norm": "train/gradient_norm",
    "step_s": "time/step_s",
    **{phase: f"time/{phase}" for phase in tables.PHASES},
}
_EVALUATION_COLUMNS = (
    *("loss", "cross_entropy", "accuracy", "sparse_accuracy", "bleu", "auc", "wmape", "duration_s"),
    *("dense_loss", "dense_accuracy", "dense_auc", "dense_wmape"),
)
_TRAFFIC_METRICS = {"sent_bytes": "sent_bytes_per_s", "received_bytes": "received_bytes_per_s"}
# A counter gives its rate, and any other column its mean.
_SYSTEM_METRICS = {
    tables.CPU: {"busy_s": "cores_busy", "memory_used_bytes": "memory_used_bytes"},
    tables.DISK: {"read_bytes": "disk_read_bytes_per_s", "written_bytes": "disk_written_bytes_per_s"},
    tables.NICS: _TRAFFIC_METRICS,
    tables.INFINIBAND: _TRAFFIC_METRICS,
    tables.GPUS: {column: column for column in ("utilization_pct", "memory_used_bytes", "power_w", "temperature_c")},
}
TRAINING_TABLES = (tables.STEPS, tables.EVALUATIONS)
SYSTEM_TABLES = tuple(_SYSTEM_METRICS)


class Point(NamedTuple):
    time_s: float
    step: int
    value: float


@dataclass(frozen=True)
class Metric:
    name: str
    times_s: np.ndarray
    steps: np.ndarray
    """The count of steps that were done, so a training step's is 1 above its number."""
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def part(self, rows: slice | np.ndarray) -> "Metric":
        return Metric(self.name, self.times_s[rows], self.steps[rows], self.values[rows])

    def after(self, time_s: float) -> "Metric":
        """The later points, without readings that were not taken."""
        return self.part((self.times_s > time_s) & ~np.isnan(self.values))

    def points(self) -> Iterator[Point]:
        return map(Point, self.times_s.tolist(), self.steps.astype(np.int64).tolist(), self.values.tolist())


def all_metrics(run: Run) -> list[Metric]:
    steps = run[tables.STEPS]
    chief = steps[steps["rank"] == 0]
    step_ends_s = (chief["time_s"] + chief["step_s"].fillna(0)).to_numpy()
    steps_done = chief["step"].to_numpy() + 1
    return [
        *(Metric(name, step_ends_s, steps_done, chief[column].to_numpy()) for column, name in _STEP_METRICS.items()),
        *_evaluation_metrics(run),
        *_epoch_metrics(run),
        *_system_metrics(run, step_ends_s, steps_done),
    ]


def _evaluation_metrics(run: Run) -> Iterator[Metric]:
    for split, rows in run[tables.EVALUATIONS].groupby("split", observed=True):
        group = "epoch" if split == "train" else split
        for column in _EVALUATION_COLUMNS:
            yield Metric(
                f"{group}/{column}", rows["time_s"].to_numpy(), rows["step"].to_numpy(), rows[column].to_numpy()
            )


def _epoch_metrics(run: Run) -> Iterator[Metric]:
    ended = epochs(run)
    if not ended:
        return
    evaluations = run[tables.EVALUATIONS]
    epoch_ends = evaluations[evaluations["split"] == "train"].drop_duplicates("step").set_index("step")
    steps = np.array([epoch.step for epoch in ended], float)
    training_s = np.array([epoch.training_s for epoch in ended], float)
    yield Metric("epoch/training_s", epoch_ends["time_s"].loc[steps].to_numpy(), steps, training_s)


def _system_metrics(run: Run, step_ends_s: np.ndarray, steps_done: np.ndarray) -> Iterator[Metric]:
    steps_from_zero = np.concatenate([[0], steps_done])
    for table, names in _SYSTEM_METRICS.items():
        for (host, key), samples in run.series(table).items():
            for column, name in names.items():
                means = _means_by_period(samples, column, is_counter=column in table.counters)
                if run.last.status == "running":  # The last period is not over yet.
                    means = means.iloc[:-1]
                times_s = means.index.to_numpy(float)
                steps = steps_from_zero[np.searchsorted(step_ends_s, times_s, side="right")]
                yield Metric(f"system/{host}/{_source_prefix(table, key)}{name}", times_s, steps, means.to_numpy())


def _source_prefix(table: tables.Table, key: object) -> str:
    """The part of a metric's name that tells a host's GPUs or interfaces apart."""
    if key is None:
        return ""
    if table is tables.GPUS:
        return f"gpu_{key:.0f}/"
    return f"{key}/"


def _means_by_period(samples: pd.DataFrame, column: str, is_counter: bool) -> pd.Series:
    """A column's mean, or a counter's rate, in each period. The index is the time of the period's last sample."""
    if is_counter:
        parts = [np.zeros((0, 3))]
        for _, times_s, counter in counters(samples, column):
            parts.append(np.column_stack([times_s[1:], np.diff(counter), np.diff(times_s)]))
        readings = pd.DataFrame(np.concatenate(parts), columns=["time_s", "amount", "weight"])
    else:
        readings = pd.DataFrame({"time_s": samples["time_s"], "amount": samples[column], "weight": 1.0}).dropna()
    by_period = readings.groupby(readings["time_s"] // SYSTEM_PERIOD_S)
    totals = by_period.agg({"time_s": "max", "amount": "sum", "weight": "sum"}).set_index("time_s")
    return totals["amount"] / totals["weight"]
