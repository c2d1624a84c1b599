"""One rank of a baseline. Start it with `horovodrun --gloo`."""

import importlib
import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from hvbench.baselines import MODULES, why_no_baseline
from hvbench.baselines.loop import train
from hvbench.config.load import load_config, parse_assignments
from hvbench.errors import UserError
from hvbench.rundir.manifest import Stated
from hvbench.terminal import exit_on_user_error
from hvbench.units import link_bits_per_s


def baseline(
    engine: Annotated[str, typer.Argument(help=", ".join(MODULES))],
    preset: str,
    run_dir: Path | None = None,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
    our_batches: Annotated[bool, typer.Option("--our-batches", help="On CPUs, passes of similar sentences.")] = False,
    link: Annotated[str | None, typer.Option(help="The link's rate, for the report's verdict.")] = None,
) -> None:
    started_s = time.time()
    overrides = parse_assignments(assignments or [])
    config = load_config(preset, overrides)
    obstacle = why_no_baseline(config)
    if obstacle:
        raise UserError(obstacle)
    # The default on recent CPUs, and faster on the others too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    trainer = importlib.import_module(f"hvbench.baselines.{MODULES[engine]}").start(config)
    train(
        config,
        trainer,
        run_dir,
        our_batches,
        command=["python", "-m", "hvbench.baselines", *sys.argv[1:]],
        stated=Stated(link_bits_per_s=link_bits_per_s(link) if link else None),
        engine=engine,
        preset=preset,
        overrides=overrides,
        started_s=started_s,
    )


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(baseline)
    with exit_on_user_error():
        app()
