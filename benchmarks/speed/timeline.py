"""Horovod's own timeline, held against the phases that hvbench recorded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hvbench.analysis.measures.steps import timed_steps
from hvbench.rundir.reader import read_run


def allreduces_s(timeline: Path) -> np.ndarray:
    """A row for each: when its bytes began and ceased to move, on the wall clock."""
    events, spans, open_names = json.loads(timeline.read_bytes()), [], {}
    key = "start_time_since_epoch_in_micros"
    origin_us = next(int(event["args"][key]) for event in events if key in event.get("args", {}))
    for event in events:
        if event.get("ph") == "B":
            open_names.setdefault(event["pid"], []).append(event)
        elif event.get("ph") == "E" and (began := open_names[event["pid"]].pop())["name"] == "ALLREDUCE":
            spans.append((began["ts"], event["ts"]))
    return (np.unique(spans, axis=0) + origin_us) / 1e6


def _steps(run: Path) -> pd.DataFrame:
    # Horovod drops the timeline's last events when it shuts down.
    steps = timed_steps(read_run(run)).chief.iloc[:-1]
    began_s = steps["time_s"] + steps["other_s"] + steps["input_s"]
    return steps.assign(began_s=began_s, computed_s=began_s + steps["compute_s"])


def overlap(run: Path, timeline: Path) -> dict[str, float]:
    """Means over rank 0's steps."""
    steps, spans_s = _steps(run), allreduces_s(timeline)

    def moving_s(starts_s: pd.Series, ends_s: pd.Series) -> float:
        clipped = spans_s[None].clip(starts_s.to_numpy()[:, None, None], ends_s.to_numpy()[:, None, None])
        return float(np.diff(clipped).sum() / len(steps))

    return {
        "timeline_during_compute_s": moving_s(steps["began_s"], steps["computed_s"]),
        "timeline_after_compute_s": moving_s(steps["computed_s"], steps["time_s"] + steps["step_s"]),
        "overlap_s": float(steps["overlap_s"].mean()),
        "wait_s": float(steps["wait_s"].mean()),
    }


def draw(runs: dict[str, tuple[Path, Path]], picture: Path, shown_s: float) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (name, (run, timeline)) in zip(figure.subplots(len(runs), sharex=True), runs.items(), strict=True):
        steps, spans_s = _steps(run), allreduces_s(timeline)
        origin_s = steps["began_s"].iloc[0]
        bars = {
            "compute": zip(steps["began_s"] - origin_s, steps["compute_s"], strict=True),
            "allreduce": zip(spans_s[:, 0] - origin_s, np.diff(spans_s)[:, 0], strict=True),
            "update": zip(steps["computed_s"] + steps["wait_s"] - origin_s, steps["update_s"], strict=True),
        }
        for row, own in enumerate(bars.values()):
            axes.broken_barh(list(own), (row - 0.4, 0.8), color=f"C{row}", edgecolor="white", linewidth=0.5)
        axes.set(yticks=range(len(bars)), yticklabels=list(bars), xlim=(0, shown_s), ylim=(len(bars) - 0.5, -0.5))
        axes.set_title(name, loc="left", fontsize="medium")
    axes.set_xlabel("seconds")
    figure.savefig(picture, dpi=110)
