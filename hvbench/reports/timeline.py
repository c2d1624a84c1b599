"""Steps, GPUs, CPUs, memory and network on one time axis. The time between launches is cut out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hvbench.analysis.hardware_use import of_host
from hvbench.analysis.network import busiest_links, sample_rates
from hvbench.analysis.timing import launch_wall_s
from hvbench.reports.drawing import Canvas, legend_above, thinned
from hvbench.reports.labels import COLOURS, GREY, SERIES_COLOURS
from hvbench.rundir import tables

_MAX_MARKED_STEPS = 60
_MAX_SERIES = 16


@dataclass(frozen=True)
class _Series:
    panel: str
    label: str
    samples: pd.DataFrame
    values: pd.Series


def _series(canvas: Canvas) -> Iterator[_Series]:
    run, period_s = canvas.run, canvas.run.config.monitor.period_s
    steps = run[tables.STEPS]
    chief = steps[steps["rank"] == 0]
    yield _Series("Steps done", "", chief.assign(time_s=chief["time_s"] + chief["step_s"]), chief["step"] + 1)
    for panel, column, scale in (
        ("GPU use, %", "utilization_pct", 1),
        ("GPU power, W", "power_w", 1),
        ("GPU memory, GB", "memory_used_bytes", 1e-9),
    ):
        for (host, index), own in run[tables.GPUS].groupby(["host", "index"]):
            yield _Series(panel, f"{host} GPU {index:.0f}", own, own[column] * scale)
    # Hosts that share a kernel report the same cores and memory.
    machines = [(", ".join(m["hosts"]), of_host(run[tables.CPU], m["hosts"][0])) for m in canvas.findings["machines"]]
    for label, own in machines:
        rates = sample_rates(own, "busy_s", max(period_s, 0.25))  # The kernel counts CPU time in 10 ms ticks.
        yield _Series("Busy cores", label, rates, rates["rate"])
    for label, own in machines:
        yield _Series("Memory, GB", label, own, own["memory_used_bytes"] * 1e-9)
    for host, own in busiest_links(run, canvas.timed).items():
        rates = sample_rates(own, "sent_bytes", period_s)
        yield _Series("Sent, Mbit/s", f"{host} {own['name'].iloc[0]}", rates, rates["rate"] * 8e-6)


def draw_timeline(canvas: Canvas) -> Figure | None:
    panels: dict[str, list[_Series]] = {}
    for series in _series(canvas):
        if series.values.notna().any():
            panels.setdefault(series.panel, []).append(series)
    if not panels:
        return None
    axis = _TimeAxis(canvas)
    figure = Figure((4.4 if canvas.narrow else 10.4, 0.4 + (1.45 if canvas.narrow else 1.25) * len(panels)))
    for axes, (title, lines) in zip(
        figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], panels.items(), strict=True
    ):
        for number, line in enumerate(lines[:_MAX_SERIES]):
            style = {"color": SERIES_COLOURS[number % len(SERIES_COLOURS)], "linewidth": 1.0, "alpha": 0.9}
            for launch in line.samples["launch"].unique():
                own = (line.samples["launch"] == launch).to_numpy()
                # A leading underscore would hide a label from the legend.
                label = f"\u200b{line.label[:24]}" if line.label else None
                axes.plot(*thinned(axis.at(line.samples[own]), line.values[own]), label=label, **style)
        _mark_events(axes, canvas, axis, labelled=axes is figure.axes[0])
        shown = f" (first {_MAX_SERIES} of {len(lines)})" if len(lines) > _MAX_SERIES else ""
        (axes.set_ylabel if canvas.narrow else axes.set_title)(title + shown)
        axes.set(xlim=(0, axis.end), ylim=(0, 1.08 * max(line.values.max() for line in lines) or 1))
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=title == "Steps done"))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        legend_above(axes, 3 if canvas.narrow else 8)
    axes.set_xlabel(f"{axis.unit} since the start")
    return figure


class _TimeAxis:
    def __init__(self, canvas: Canvas) -> None:
        wall_s = pd.Series(launch_wall_s(canvas.run))
        started_s = pd.Series({number: launch.started_s for number, launch in canvas.run.launches.items()})
        self._origin_s = started_s - (wall_s.cumsum() - wall_s)
        total_s = wall_s.sum()
        self.unit, self.unit_s = (
            ("hours", 3600) if total_s > 10_800 else ("minutes", 60) if total_s > 300 else ("seconds", 1)
        )
        self.end = max(total_s, 1) / self.unit_s

    def at(self, rows: pd.DataFrame) -> np.ndarray:
        return ((rows["time_s"] - rows["launch"].map(self._origin_s)) / self.unit_s).to_numpy()


def _mark_events(axes: Axes, canvas: Canvas, axis: _TimeAxis, labelled: bool) -> None:
    full_height = axes.get_xaxis_transform()
    steps = canvas.run[tables.STEPS]
    chief = steps[steps["rank"] == 0]
    if 0 < len(chief) <= _MAX_MARKED_STEPS:
        label = "a step starts" if labelled else ""
        axes.vlines(axis.at(chief), 0, 1, transform=full_height, color=GREY, linewidth=0.5, alpha=0.6, label=label)
    for table, part, label in (
        (tables.EVALUATIONS, "evaluation_s", "evaluation"),
        (tables.SAVES, "saving_s", "saving"),
    ):
        if len(events := canvas.run[table]):
            spans = list(zip(axis.at(events), events["duration_s"] / axis.unit_s, strict=True))
            label = label if labelled else ""
            axes.broken_barh(spans, (0, 1), transform=full_height, color=COLOURS[part], alpha=0.25, lw=0, label=label)
