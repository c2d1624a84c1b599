"""The report's plots: one function each, and one line in PLOTS."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from hvbench.analysis.learning.progress import timed_evaluations
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose, marked
from hvbench.reports.drawing import (
    Canvas,
    axis_unit,
    half_figure,
    house_style,
    legend_above,
    steps_on_x,
    thinned,
    to_svg,
)
from hvbench.reports.labels import BLUE, COLOURS, GREEN, GREY, ORANGE, PHASE_LABELS
from hvbench.reports.schedule import landmarks
from hvbench.reports.timeline import draw_timeline
from hvbench.rundir import tables

_MAX_BARS = 120
_MAX_LABELLED_RANKS = 16
_SCHEDULE_MARK = "Drawn by hvbench schedule"
_MAKER_FIELDS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_SPLIT_STYLES = (("validation", ORANGE, "o"), ("test", GREEN, "D"))


def _loss(canvas: Canvas) -> Figure | None:
    steps, evaluations = canvas.run[tables.STEPS], canvas.run[tables.EVALUATIONS]
    chief = steps.loc[(steps["rank"] == 0) & np.isfinite(steps["global_loss"]), ["step", "global_loss"]]
    if chief.empty and evaluations["loss"].isna().all():
        return None
    figure, axes = half_figure()
    window = len(chief) // 50
    if window > 1:
        axes.plot(*thinned(chief["step"], chief["global_loss"]), color=BLUE, alpha=0.2, linewidth=0.7)
    smooth = chief["global_loss"].rolling(max(1, window), center=True, min_periods=1).mean()
    axes.plot(*thinned(chief["step"], smooth), color=BLUE, label="training", marker="." if len(chief) < 30 else None)
    for split, colour, marker in _SPLIT_STYLES:
        if len(own := evaluations[evaluations["split"] == split]):
            line = "-" if split == "validation" else ""
            style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3.5 if len(own) < 100 else 0}
            axes.plot(*thinned(own["step"], own["loss"]), linestyle=line, label=split, **style)
    if smooth.min() > 0 and smooth.max() > 20 * smooth.min():
        axes.set_yscale("log")
        axes.set_ylim(bottom=smooth.min() / 3)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda loss, _: f"{loss:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    steps_on_x(axes)
    legend_above(axes)
    return figure


def _score(canvas: Canvas) -> Figure | None:
    evaluations = timed_evaluations(canvas.run).dropna(subset="training_s")
    score, label, scale = ("bleu", "BLEU", 1) if evaluations["bleu"].count() > 2 else ("accuracy", "accuracy, %", 100)
    score, label, scale = ("auc", "AUC", 1) if evaluations["auc"].count() > 1 else (score, label, scale)
    evaluations = evaluations[evaluations["split"] != "train"].dropna(subset=score)
    if evaluations["step"].nunique() < 2 or canvas.run.last.synthetic_data:
        return None
    figure, axes = half_figure()
    unit, unit_s = axis_unit(evaluations["training_s"].max())
    for split, colour, marker in _SPLIT_STYLES:
        if len(own := evaluations[evaluations["split"] == split]):
            style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3.5 if len(own) < 100 else 0}
            axes.plot(*thinned(own["training_s"] / unit_s, own[score] * scale), label=split, **style)
    axes.set(xlabel=f"{unit} of training", ylabel=label, xlim=(0, None))
    legend_above(axes)
    return figure


def _draw_rates(axes: Axes, steps: np.ndarray, rates: np.ndarray) -> None:
    axes.plot(*thinned(steps, rates), color=BLUE, marker="." if len(steps) < 30 else None)
    axes.set_ylim(0, 1.1 * rates.max() or 1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:.3g}"))
    steps_on_x(axes)


def _learning_rate(canvas: Canvas) -> Figure | None:
    steps = canvas.run[tables.STEPS]
    chief = steps[steps["rank"] == 0].dropna(subset="learning_rate")
    if chief.empty:
        return None
    figure, axes = half_figure()
    _draw_rates(axes, chief["step"].to_numpy(), chief["learning_rate"].to_numpy())
    return figure


def _time_unit(canvas: Canvas) -> tuple[str, float]:
    return ("ms", 1000.0) if canvas.timed.mean_s < 1 else ("s", 1.0)


def _phases_by_step(canvas: Canvas) -> Figure | None:
    if canvas.timed.by_rank.empty:
        return None
    figure, axes = half_figure()
    unit, scale = _time_unit(canvas)
    if not canvas.timed.has_phases:
        chief = canvas.timed.chief
        axes.plot(*thinned(chief["step"], chief["step_s"] * scale), color=BLUE, marker="." if len(chief) < 30 else None)
        axes.set(ylabel=unit, ylim=(0, 1.1 * chief["step_s"].max() * scale or 1))
        steps_on_x(axes)
        return figure
    by_step = canvas.timed.by_rank.groupby("step")[[*PHASE_LABELS, "step_s"]].mean()
    first = by_step.index.min()
    width = int((by_step.index.max() - first) // _MAX_BARS + 1)
    groups = by_step.groupby((by_step.index - first) // width)
    means = groups.mean().reindex(range(int(max(groups.groups)) + 1)) * scale
    edges = first - 0.5 + width * np.arange(len(means) + 1)
    bottom = np.zeros(len(means))
    for phase, label in PHASE_LABELS.items():
        top = bottom + means[phase].fillna(0).to_numpy()
        axes.stairs(
            top, edges, baseline=bottom, fill=True, color=COLOURS[phase], label=_if_visible(canvas, phase, label)
        )
        bottom = top
    if width > 1:
        axes.stairs(
            groups["step_s"].max().reindex(means.index) * scale, edges, baseline=None, color=GREY, label="slowest"
        )
    axes.set_ylabel(unit)
    steps_on_x(axes)
    legend_above(axes)
    return figure


def _if_visible(canvas: Canvas, phase: str, label: str) -> str | None:
    return label if canvas.timed.by_rank[phase].mean() >= 0.005 * canvas.timed.mean_s else None


def _phases_by_rank(canvas: Canvas) -> Figure | None:
    if not canvas.timed.has_phases:
        return None
    figure, axes = half_figure()
    unit, scale = _time_unit(canvas)
    ranks = canvas.findings["ranks"]
    left = np.zeros(len(ranks))
    for phase, label in PHASE_LABELS.items():
        widths = np.array([rank[phase] or 0.0 for rank in ranks]) * scale
        style: dict[str, Any] = {"color": COLOURS[phase], "label": _if_visible(canvas, phase, label)}
        if len(ranks) <= _MAX_LABELLED_RANKS:
            axes.barh(range(len(ranks)), widths, 0.6, left, **style)
        else:
            edges = np.arange(len(ranks) + 1) - 0.5
            axes.stairs(left + widths, edges, baseline=left, orientation="horizontal", fill=True, **style)
        left = left + widths
    if len(ranks) <= _MAX_LABELLED_RANKS:
        axes.set_yticks(range(len(ranks)), [f"rank {rank['rank']} ({rank['host'][:12]})" for rank in ranks])
    else:
        axes.set_ylabel("rank")
    margin = max(0.6, 2 - len(ranks) / 2)
    axes.set(xlabel=unit, ylim=(len(ranks) - 1 + margin, -margin))
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")
    legend_above(axes)
    return figure


def _folded_traffic(canvas: Canvas) -> Figure | None:
    folded = (canvas.findings["network"]["correlation"] or {}).get("folded_bytes_per_s")
    if not folded or not canvas.timed.has_phases:
        return None
    figure, axes = half_figure()
    step_s, network = canvas.timed.mean_s, canvas.findings["network"]
    end = 1 - canvas.timed.chief["update_s"].mean() / step_s
    axes.axvspan(
        end - (network["exchange_s"] + network["hidden_exchange_s"]) / step_s,
        end,
        color=ORANGE,
        alpha=0.25,
        lw=0,
        label="exchange",
    )
    axes.stairs(np.array(folded) * 8e-6, np.linspace(0, 1, len(folded) + 1), fill=True, color=BLUE, label="sent")
    axes.set(xlabel="way through the step", ylabel="Mbit/s", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_above(axes)
    return figure


def _lagged_correlation(canvas: Canvas) -> Figure | None:
    lags = (canvas.findings["network"]["correlation"] or {}).get("lags")
    if not lags:
        return None
    figure, axes = half_figure()
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.plot([lag["lag_s"] for lag in lags], [lag["r"] for lag in lags], color=BLUE)
    axes.set(xlabel="seconds by which traffic follows the exchange", ylabel="r", ylim=(-1.05, 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    return figure


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    svg: bytes
    narrow_svg: bytes | None
    """For a phone. Only a full-width plot has one; the others are narrow enough."""


# name: (title, takes the page's full width, drawing)
PLOTS: dict[str, tuple[str, bool, Callable[[Canvas], Figure | None]]] = {
    "loss": ("Loss", False, _loss),
    "score": ("Score against training time", False, _score),
    "learning-rate": ("Learning rate", False, _learning_rate),
    "step-phases": ("Step time", False, _phases_by_step),
    "rank-phases": ("A mean step on each rank", False, _phases_by_rank),
    "timeline": ("The whole run on one clock", True, draw_timeline),
    "folded-traffic": ("Network traffic folded onto the step", False, _folded_traffic),
    "lagged-correlation": ("Correlation of traffic with the exchange", False, _lagged_correlation),
}


def draw_plots(canvas: Canvas) -> list[Plot]:
    plots = []
    with house_style():
        for name, (title, full_width, draw) in PLOTS.items():
            if (figure := draw(canvas)) is None:
                continue
            narrow = draw(dataclasses.replace(canvas, narrow=True)) if full_width else None
            plots.append(Plot(name, title, to_svg(figure), to_svg(narrow) if narrow else None))
    return plots


def _is_our_schedule_plot(path: Path) -> bool:
    """A PDF has its metadata at the end, and the other formats at the start."""
    mark = _SCHEDULE_MARK.encode()
    return marked(start=b".*" + mark)(path) or marked(end=mark + b".*")(path)


SCHEDULE_PLOT = Purpose("a plot of a schedule", _is_our_schedule_plot)


def save_schedule_plot(config: RunConfig, global_batch: int, output: Output) -> None:
    suffix = output.path.suffix.lower()
    if suffix not in _MAKER_FIELDS:
        raise UserError(f"--plot {output.path} must end in .png, .svg or .pdf.")
    steps = landmarks(config.schedule, config.steps, count=600)
    with house_style():
        figure = Figure((7, 3.5), dpi=150, layout="constrained")
        axes = figure.subplots()
        _draw_rates(axes, np.array(steps), np.array([config.schedule.rate(step, global_batch) for step in steps]))
        axes.set_title(f"Learning rate: {config.schedule.name}")
        with output.writing() as partial:
            figure.savefig(partial, format=suffix[1:], metadata={_MAKER_FIELDS[suffix]: _SCHEDULE_MARK})
