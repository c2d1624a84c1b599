"""A run's records as named series of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.learning.epochs import epochs
from hvbench.analysis.measures.steps import counters
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

SYSTEM_PERIOD_S = 10.0
_OF_A_STEP = {
    "global_loss": "train/loss",
    "learning_rate": "train/learning_rate",
    "gradient_norm": "train/gradient_norm",
}
_OF_A_STEP |= {column: f"time/{column}" for column in ("step_s", *tables.PHASES)}
_OF_AN_EVALUATION: tuple[str, ...] = (
    "loss",
    "cross_entropy",
    "accuracy",
    "sparse_accuracy",
    "bleu",
    "auc",
    "wmape",
    "duration_s",
)
_OF_AN_EVALUATION += ("dense_loss", "dense_accuracy", "dense_auc", "dense_wmape")
_TRAFFIC = {"sent_bytes": "sent_bytes_per_s", "received_bytes": "received_bytes_per_s"}
# A counter gives its rate, and anything else its mean.
_OF_A_HOST = {
    tables.CPU: {"busy_s": "cores_busy", "memory_used_bytes": "memory_used_bytes"},
    tables.DISK: {"read_bytes": "disk_read_bytes_per_s", "written_bytes": "disk_written_bytes_per_s"},
    tables.NICS: _TRAFFIC,
    tables.INFINIBAND: _TRAFFIC,
    tables.GPUS: {column: column for column in ("utilization_pct", "memory_used_bytes", "power_w", "temperature_c")},
}
TABLES = (tables.STEPS, tables.EVALUATIONS, *_OF_A_HOST)


@dataclass(frozen=True)
class Series:
    name: str
    times_s: np.ndarray
    steps: np.ndarray
    values: np.ndarray

    def after(self, time_s: float) -> "Series":
        """Readings that were not taken are left out."""
        kept = (self.times_s > time_s) & ~np.isnan(self.values)
        return Series(self.name, self.times_s[kept], self.steps[kept].astype(np.int64), self.values[kept])

    def points(self) -> Iterator[tuple[float, int, float]]:
        return zip(self.times_s.tolist(), self.steps.tolist(), self.values.tolist(), strict=True)


def all_series(run: Run) -> Iterator[Series]:
    """Steps are counted as steps done, so a training step's is 1 above its number."""
    steps, evaluations = run[tables.STEPS], run[tables.EVALUATIONS]
    chief = steps[steps["rank"] == 0]
    ends_s, done = (chief["time_s"] + chief["step_s"].fillna(0)).to_numpy(), chief["step"].to_numpy() + 1
    for column, name in _OF_A_STEP.items():
        yield Series(name, ends_s, done, chief[column].to_numpy())
    for split, own in evaluations.groupby("split", observed=True):
        for column in _OF_AN_EVALUATION:
            name = f"{'epoch' if split == 'train' else split}/{column}"
            yield Series(name, own["time_s"].to_numpy(), own["step"].to_numpy(), own[column].to_numpy())
    if timed := epochs(run):
        ends = pd.DataFrame(timed).merge(
            evaluations[evaluations["split"] == "train"].drop_duplicates("step"), on="step"
        )
        yield Series("epoch/training_s", *(ends[column].to_numpy(float) for column in ("time_s", "step", "training_s")))
    for table, names in _OF_A_HOST.items():
        for (host, key), samples in run.series(table).items():
            source = "" if key is None else f"gpu_{key:.0f}/" if table is tables.GPUS else f"{key}/"
            for column, name in names.items():
                values = _by_period(run, samples, column, column in table.counters)
                times_s = values.index.to_numpy(float)
                at_steps = np.concatenate([[0], done])[np.searchsorted(ends_s, times_s, side="right")]
                yield Series(f"system/{host}/{source}{name}", times_s, at_steps, values.to_numpy())


def _by_period(run: Run, samples: pd.DataFrame, column: str, is_counter: bool) -> pd.Series:
    """By the time of each period's last sample. A running job's last period is not over yet."""
    frame = pd.DataFrame({"time_s": samples["time_s"], "amount": samples[column], "weight": 1.0}).dropna()
    if is_counter:
        rises = [np.column_stack([at_s[1:], np.diff(own), np.diff(at_s)]) for _, at_s, own in counters(samples, column)]
        frame = pd.DataFrame(np.concatenate([np.zeros((0, 3)), *rises]), columns=frame.columns)
    periods = frame.groupby(frame["time_s"] // SYSTEM_PERIOD_S).agg({"time_s": "max", "amount": "sum", "weight": "sum"})
    periods = periods.set_index("time_s").iloc[: -1 if run.last.status == "running" else None]
    return periods["amount"] / periods["weight"]
