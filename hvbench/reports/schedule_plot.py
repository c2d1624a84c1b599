"""The file that `hvbench schedule --plot` draws."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose, marked
from hvbench.reports.drawing import draw_learning_rates, house_style
from hvbench.reports.schedule import landmarks

_MARK = "Drawn by hvbench schedule"
# By the file's suffix, the field of its metadata that names the program that made it.
_MAKER_FIELDS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}


def _is_our_plot(path: Path) -> bool:
    """Whether the file has our mark. A PDF has its metadata at the end, and the other formats at the start."""
    mark = _MARK.encode()
    return marked(start=b".*" + mark)(path) or marked(end=mark + b".*")(path)


SCHEDULE_PLOT = Purpose("a plot of a schedule", _is_our_plot)


def save_schedule_plot(config: RunConfig, global_batch: int, output: Output) -> None:
    suffix = output.path.suffix.lower()
    if suffix not in _MAKER_FIELDS:
        raise UserError(f"--plot {output.path} must end in .png, .svg or .pdf.")
    steps = landmarks(config.schedule, config.steps, count=600)
    rates = [config.schedule.rate(step, global_batch) for step in steps]
    with house_style():
        figure = Figure((7, 3.5), dpi=150, layout="constrained")
        axes = figure.subplots()
        draw_learning_rates(axes, np.array(steps), np.array(rates))
        axes.set_title(f"Learning rate: {config.schedule.name}")
        with output.writing() as partial:
            figure.savefig(partial, format=suffix[1:], metadata={_MAKER_FIELDS[suffix]: _MARK})
