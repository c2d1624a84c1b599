import dataclasses
import enum
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Assignments, Json, Preset, RunName, print_json, progress_aside, settings_from
from hvbench.outputs.streams import never_held_up_by_output
from hvbench.terminal import say, shell_words


class Mode(enum.StrEnum):
    TRAIN = "train"
    TRAIN_EVAL = "train_eval"


def train(
    preset: Preset,
    data: Annotated[Path | None, typer.Option(help="The data, at this path on every host. Default: synthetic.")] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")] = None,
    steps: Annotated[int | None, typer.Option(help="The step to end at.")] = None,
    seed: Annotated[int | None, typer.Option(help="Decides first weights, data order and dropout.")] = None,
    assignments: Assignments = None,
    mode: Annotated[Mode | None, typer.Option(help="train_eval also validates, and scores the test set.")] = None,
    submission: Annotated[
        str | None, typer.Option(metavar="FILE", help="Train by this Python file, with AlgoPerf's five functions.")
    ] = None,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Skip evaluation and saving.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --run-dir, with its settings.")] = False,
    run_name: RunName = None,
    disable_mlflow: Annotated[
        bool, typer.Option("--disable_mlflow", "--disable-mlflow", help="Send nothing to MLflow, even with a name.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a model, alone or under horovodrun or mpirun, while every host is monitored."""
    started_s = time.time()
    from hvbench.install.status import import_horovod
    from hvbench.training.request import TrainRequest

    # A flag that was not given is None, and leaves the preset's value.
    mode_name = mode.value if mode else None
    overrides = settings_from(assignments, data, steps=steps, seed=seed, mode=mode_name, benchmark=benchmark or None)
    if run_name is not None:
        overrides |= {"tracking.run_name": run_name, "tracking.mlflow": True}
    if disable_mlflow:
        overrides["tracking.mlflow"] = False
    if submission:
        overrides |= {"optimizer.name": "submission", "optimizer.file": submission}
    request = TrainRequest(
        preset=preset,
        overrides=overrides,
        run_dir=run_dir,
        resume=resume,
        command=["hvbench", *sys.argv[1:]],
        started_s=started_s,
    )
    request.machine_config()  # A typing mistake should not have to wait for TensorFlow to load.
    import_horovod()
    from hvbench.training import job

    with progress_aside(as_json), never_held_up_by_output():
        outcome = job.train(request)
    if outcome is None:  # Only rank 0 has one.
        return
    if as_json:
        print_json(dataclasses.asdict(outcome))
        return
    synthetic = " on synthetic data" if outcome.synthetic_data else ""
    ending = "Stopped" if outcome.status == "stopped" else "Finished"
    report = shell_words("hvbench", "report", outcome.run_dir)
    say(f"{ending} at step {outcome.steps:,}{synthetic}. Next: {report}")
