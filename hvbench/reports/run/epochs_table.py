"""The table of a run that is evaluated by the epoch."""

import math
from collections.abc import Callable

from hvbench import units
from hvbench.analysis.learning.epochs import Epoch, EpochScores
from hvbench.reports.outline import Table

_MAX_ROWS = 30
_NOTE = "Training scores are of the batches as they were trained on, over the active neurons."


def epochs_table(epochs: list[Epoch], global_batch: int | None) -> Table:
    """A row for each epoch. Of very many epochs, it has evenly spaced ones and the last."""
    stride = max(1, math.ceil(len(epochs) / _MAX_ROWS))
    shown = epochs[::stride][:-1] + epochs[-1:]
    columns = {
        "Epoch": [units.figure(epoch.epoch) for epoch in shown],
        "Training time": [units.duration(epoch.training_s) for epoch in shown],
    }
    # An epoch ends with a whole batch, so its examples differ by that much in any run.
    columns |= _score_columns("Train", [epoch.train for epoch in shown], usual_spread=global_batch or 0)
    columns |= _score_columns("Validation", [epoch.validation for epoch in shown], usual_spread=0)
    columns |= _score_columns("Test", [epoch.test for epoch in shown], usual_spread=0)
    columns["Test time"] = [units.duration(epoch.test.duration_s if epoch.test else None) for epoch in shown]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table("Epochs", list(columns), rows, _NOTE, is_main=True)


def _score_columns(split: str, scores: list[EpochScores | None], usual_spread: int) -> dict[str, list[str]]:
    """By title, the cells of each score that the split has and that says something new.

    The count of examples is shown only if it differs between epochs by more than `usual_spread`.
    """

    def cells(form: str, read: Callable[[EpochScores], float | None]) -> list[str]:
        values = [read(epoch) if epoch else None for epoch in scores]
        return [units.NOT_MEASURED if value is None else form.format(value) for value in values]

    columns = {
        "loss": cells("{:.4f}", lambda epoch: epoch.loss),
        "accuracy": cells("{:.2%}", lambda epoch: epoch.accuracy),
        "sparse accuracy": cells("{:.2%}", lambda epoch: epoch.sparse_accuracy),
        "dense accuracy": cells("{:.2%}", lambda epoch: epoch.dense_accuracy),
        "AUC": cells("{:.4f}", lambda epoch: epoch.auc),
        "WMAPE": cells("{:.4f}", lambda epoch: epoch.wmape),
    }
    if all(epoch.sparse_accuracy == epoch.accuracy for epoch in scores if epoch):
        del columns["sparse accuracy"]
    counts = [epoch.examples for epoch in scores if epoch and epoch.examples is not None]
    if counts and max(counts) - min(counts) > usual_spread:
        columns["examples"] = cells("{:,}", lambda epoch: epoch.examples)
    return {
        f"{split} {title}": column
        for title, column in columns.items()
        if any(cell != units.NOT_MEASURED for cell in column)
    }
