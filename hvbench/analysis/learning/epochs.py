"""Each epoch's time and scores, for a run that is evaluated by the epoch."""

from typing import Any

import pandas as pd

from hvbench.analysis.learning.progress import THROUGH_TABLES_SCORES, timed_evaluations
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

_SCORES = ["examples", "loss", "accuracy", "sparse_accuracy", "auc", "wmape", "duration_s", *THROUGH_TABLES_SCORES]


def epochs(run: Run) -> list[dict[str, Any]]:
    if not (run.config and run.config.eval.every_epoch and run.last.data):
        return []
    evaluations = timed_evaluations(run).drop_duplicates(["step", "split"], keep="last")
    by_step = {(row["step"], row["split"]): row for row in evaluations.to_dict("records")}
    seen = run[tables.STEPS].groupby("step")["examples"].sum().cumsum() // run.last.data.splits["train"].examples
    ends = evaluations[evaluations["split"] == "train"]
    times_s = ends["training_s"] - ends["training_s"].shift(fill_value=0)
    return [
        {
            "epoch": None if pd.isna(number := seen.get(step - 1)) else int(number),
            "step": int(step),
            "training_s": time_s,
        }
        | {split: _scores(by_step.get((step, split))) for split in ("train", "validation", "test")}
        for step, time_s in zip(ends["step"], times_s, strict=True)
    ]


def _scores(row: dict[str, Any] | None) -> dict[str, Any] | None:
    return row and {name: row[name] for name in _SCORES} | {"examples": int(row["examples"])}
