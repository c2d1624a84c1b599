"""Predicting large jobs from small ones, on step times that others measured on GPU clusters."""

import dataclasses
import itertools
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.common import hvbench_json, judged, markdown_table
from hvbench.analysis.model.pooled.priors import PRIORS
from hvbench.analysis.prediction import WhatIf
from hvbench.analysis.studies.forecast.forecast import Question, forecast
from hvbench.importers.points import read_asked_points
from hvbench.reports.forecast.loading import load_sources

MOST_ERROR = 0.1
LEAST_HELD_SHARE = 0.8
# The usual values of the two priors that were chosen with the held-out rows in sight, and all that were tried.
TRIED_MESSAGES = (12.0, 25.0, 50.0)
TRIED_CONGESTION = (0.05, 0.03)
_POLLUX_STARTS = 8
# Where the soft L1 loss turns from a square into a line, as a logarithm of the ratio.
_SOFT_L1_SCALE = 0.1


@dataclass(frozen=True)
class Split:
    fitted: Path
    asked: Path
    """The held-out rows, without their steps."""
    small: pd.DataFrame
    large: pd.DataFrame


@dataclass(frozen=True)
class Check:
    name: str
    split: Split
    median_error: float
    worst_error: float
    held_share: float
    median_width: float
    """A range's high end over its low end."""


def split(path: Path, scratch: Path) -> Split:
    rows = pd.read_csv(path)
    is_small = rows["hosts"] <= 4 if path.name.startswith("t4-") else rows["ranks"] <= 8
    parts = Split(scratch / f"small-{path.name}", scratch / f"large-{path.name}", rows[is_small], rows[~is_small])
    parts.small.to_csv(parts.fitted, index=False)
    parts.large.drop(columns="step_s").to_csv(parts.asked, index=False)
    return parts


def errors_of(predicted_s: object, parts: Split) -> np.ndarray:
    return np.abs(np.array(predicted_s) / parts.large["step_s"].to_numpy() - 1)


def check(path: Path, scratch: Path) -> Check:
    parts = split(path, scratch)
    points = pd.DataFrame(hvbench_json("predict", parts.fitted, "--at", parts.asked)["points"])
    errors = errors_of(points["step_s"], parts)
    measured_s = parts.large["step_s"].to_numpy()
    return Check(
        name=path.stem,
        split=parts,
        median_error=float(np.median(errors)),
        worst_error=float(errors.max()),
        held_share=float(((points["low_s"] <= measured_s) & (measured_s <= points["high_s"])).mean()),
        median_width=float((points["high_s"] / points["low_s"]).median()),
    )


def pollux_step_s(constants: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Pollux's model of a step (Qiao and others, OSDI 2021)."""
    work_s, example_s, inside_s, inside_rank_s, across_s, across_rank_s, power = constants
    more_ranks = np.maximum(rows["ranks"].to_numpy() - 2, 0)
    exchange_s = np.select(
        [rows["hosts"].to_numpy() > 1, rows["ranks"].to_numpy() > 1],
        [across_s + across_rank_s * more_ranks, inside_s + inside_rank_s * more_ranks],
    )
    return ((work_s + example_s * rows["batch"].to_numpy()) ** power + exchange_s**power) ** (1 / power)


def pollux_error(parts: Split) -> float:
    """The median error of Pollux's formula, from the best of several starts of a fit to the same rows."""
    from scipy.optimize import least_squares

    small = parts.small
    step_s = small["step_s"].median()
    sizes = np.array([step_s, step_s / small["batch"].median(), step_s, step_s / 10, step_s, step_s / 10])
    dice = np.random.default_rng(0)
    fits = [
        least_squares(
            lambda constants: np.log(pollux_step_s(constants, small) / small["step_s"].to_numpy()),
            [*(sizes * dice.uniform(0.05, 1, len(sizes))), dice.uniform(1, 4)],
            bounds=([1e-9] * len(sizes) + [1], [np.inf] * len(sizes) + [10]),
            x_scale=[*sizes, 1],
            loss="soft_l1",
            f_scale=_SOFT_L1_SCALE,
        )
        for _ in range(_POLLUX_STARTS)
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return float(np.median(errors_of(pollux_step_s(best.x, parts.large), parts)))


def error_with_priors(parts: Split, messages: float, congestion: float) -> float:
    changed = {
        "messages": dataclasses.replace(PRIORS["messages"], usual=messages),
        "congestion": dataclasses.replace(PRIORS["congestion"], usual=congestion),
    }
    choices = [row.choice for row in read_asked_points(parts.asked).rows]
    with mock.patch.dict(PRIORS, changed):
        answers = forecast(load_sources([parts.fitted]).points, Question(choices, WhatIf())).answers
    return float(np.median(errors_of([answer.prediction.step_s for answer in answers], parts)))


def errors_leaving_one_out(checks: list[Check]) -> list[float]:
    """Each table's median error with the priors that are best for the other tables."""
    tried = itertools.product(TRIED_MESSAGES, TRIED_CONGESTION)
    errors = np.array([[error_with_priors(check.split, *priors) for check in checks] for priors in tried])
    on_the_others = errors.sum(axis=1, keepdims=True) - errors
    return [float(errors[best, table]) for table, best in enumerate(on_the_others.argmin(axis=0))]


def _cells(check: Check) -> list[object]:
    return [
        f"`{check.name}`",
        f"{len(check.split.small)} / {len(check.split.large)}",
        f"{check.median_error:.1%}",
        f"{check.worst_error:.0%}",
        f"{check.held_share:.0%}",
        f"{check.median_width:.2f}",
    ]


def _mean(checks: list[Check], figure_of: Callable[[Check], float]) -> float:
    return statistics.fmean(map(figure_of, checks))


def section(samples: Path) -> str:
    """The results as Markdown. `samples` is the folder that has `scaling` in it."""
    with tempfile.TemporaryDirectory() as scratch:
        t4 = [check(path, Path(scratch)) for path in sorted(samples.glob("scaling/t4-*.csv"))]
        horovod = [check(path, Path(scratch)) for path in sorted(samples.glob("scaling/horovod-*.csv"))]
        left_out = errors_leaving_one_out(t4)
    pollux = [pollux_error(one.split) for one in t4]

    header = ["Table", "Rows fitted / predicted", "Median error", "Worst", "In the range", "High end over low"]
    t4_rows = [
        [*_cells(one), f"{own:.1%}", f"{theirs:.1%}"] for one, own, theirs in zip(t4, left_out, pollux, strict=True)
    ]
    mean_error = _mean(t4, lambda one: one.median_error)
    means = [f"{_mean(t4, lambda one: one.held_share):.0%}", f"{_mean(t4, lambda one: one.median_width):.2f}"]
    t4_rows.append(["Mean", "", f"{mean_error:.1%}", "", *means, f"{np.mean(left_out):.1%}", f"{np.mean(pollux):.1%}"])
    least_held = min(one.held_share for one in t4)
    worst_median = max(one.median_error for one in horovod)
    targets = [
        [
            "Mean of the median errors on T4s",
            f"{mean_error:.1%}",
            f"{MOST_ERROR:.0%}",
            judged(mean_error <= MOST_ERROR),
        ],
        [
            "Least share of a T4 table in its ranges",
            f"{least_held:.0%}",
            f"{LEAST_HELD_SHARE:.0%}",
            judged(least_held >= LEAST_HELD_SHARE),
        ],
        [
            "Larger median error of Horovod's",
            f"{worst_median:.1%}",
            f"{MOST_ERROR:.0%}",
            judged(worst_median <= MOST_ERROR),
        ],
    ]
    parts = [
        "## Predicting more hosts",
        "Each table is fitted by itself with `hvbench predict SMALL --at LARGE`, with one model and one set of priors.",
        markdown_table(["Target", "Result", "Asked", "Met"], targets),
        "PyTorch DDP on cloud hosts of four T4s (Qiao and others, Pollux, OSDI 2021). The rows with 1 to 4 hosts are "
        "fitted, and those with 6 to 16 are predicted. The tables state neither the link nor the gradients' size.",
        markdown_table([*header, "Priors from the other tables", "Pollux's formula"], t4_rows),
        f"The usual number of messages in a step and the usual congestion were chosen among "
        f"{len(TRIED_MESSAGES) * len(TRIED_CONGESTION)} pairs, with the errors on the predicted rows in sight. "
        "The column after the ranges has the median error with the pair that is best for the other two tables. "
        "Pollux's formula is fitted to the logarithms of the same rows, with a soft L1 loss and the best of "
        f"{_POLLUX_STARTS} starts.",
        "Horovod on hosts of four GPUs, with three networks in each table (Shi and others, arXiv 2005.13247). The rows "
        "with up to 8 GPUs are fitted, and those with 16 and 32 are predicted. Pollux's formula cannot be fitted to "
        "these: it needs two sizes of several hosts for each network.",
        markdown_table(header, map(_cells, horovod)),
    ]
    return "\n\n".join(parts)
