import re
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Json, progress_aside
from hvbench.cli.report import report_after_work
from hvbench.errors import RunFailed
from hvbench.launch.commands import local_launch
from hvbench.terminal import say

# A higher rate than the preset's, so that a short run has something to show.
_SETTINGS = ("schedule.learning_rate=5e-4", "eval.every_steps=40", "log_every_s=5")
_RANK_PREFIX = re.compile(r"^\[\d+\]<std(out|err)>:")


def demo(
    run_dir: Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="The step to end at.")] = 400,
    as_json: Json = False,
) -> None:
    """Train Deep MNIST on two ranks with 5,000 real digits that need no download, then report."""
    from hvbench.data.demo_digits import write_demo_digits
    from hvbench.files import cache_dir
    from hvbench.install.status import require_matching_horovod
    from hvbench.launch.job import Job
    from hvbench.rundir.creation import new_run_folder

    require_matching_horovod()
    run_dir = run_dir or new_run_folder("demo")
    digits = cache_dir() / "demo-digits"
    arguments = ["--data", str(digits), "--run-dir", str(run_dir), "--steps", str(steps), "--mode", "train_eval"]
    # On CPUs, because two ranks cannot share a laptop's one GPU.
    arguments += [f"--set={setting}" for setting in (*_SETTINGS, "device=cpu")]
    command, environment = local_launch(2, ["hvbench", "train", "deep-mnist", *arguments])
    with progress_aside(as_json):
        say("Starting two ranks under horovodrun")
        write_demo_digits(digits)
        # When it is told to stop, the demo stays until its ranks have saved.
        with Job(command, environment, output=_show_line) as job, job.signals_passed_on() as signals:
            status = job.wait()
        say()
    if signals.received:
        raise RunFailed(f"The demo was interrupted. What it recorded is in {run_dir}.")
    if status != 0:
        raise RunFailed("The demo's training failed; the cause is above. `hvbench doctor` checks this host.")
    report_after_work(run_dir, as_json)


def _show_line(line: str) -> None:
    say(_RANK_PREFIX.sub("", line.rstrip()))
