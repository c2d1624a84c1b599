from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Assignments, Json, Preset, print_json, settings_from
from hvbench.cli.force import Force
from hvbench.terminal import print_table, say


def schedule(
    preset: Preset,
    at: Annotated[list[int] | None, typer.Option(min=0, max=10**15, help="A step, from 0; may be repeated.")] = None,
    ranks: Annotated[int, typer.Option(min=1, help="Ranks, where the rate is scaled with the global batch.")] = 1,
    steps: Annotated[int | None, typer.Option(help="The step to end at.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the curve into this .png, .svg or .pdf file.")] = None,
    assignments: Assignments = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Print and plot the learning rate by step."""
    from hvbench.config.load import load_config
    from hvbench.reports.schedule import landmarks, text_bars

    config = load_config(preset, settings_from(assignments, steps=steps))
    global_batch = config.batch.global_amount(ranks)
    chosen = at or landmarks(config.schedule, config.fixed_steps)
    rates = [config.schedule.rate(step, global_batch) for step in chosen]
    if plot:
        from hvbench.outputs.user_files import Output
        from hvbench.reports.schedule_plot import SCHEDULE_PLOT, save_schedule_plot

        save_schedule_plot(config, global_batch, Output(plot, SCHEDULE_PLOT, inputs=[Path(preset)], force=force))
    if as_json:
        print_json([{"step": step, "learning_rate": rate} for step, rate in zip(chosen, rates, strict=True)])
        return
    say(config.schedule.explain(global_batch) + "\n")
    bars = text_bars(rates)
    rows = [(f"{step:,}", f"{rate:.6e}", bar) for step, rate, bar in zip(chosen, rates, bars, strict=True)]
    print_table(("Step", "Learning rate", ""), rows)
    if plot:
        say(f"Plot: {plot}")
