import os
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, RunName, RunPath, print_json, progress_aside
from hvbench.errors import RunFailed
from hvbench.terminal import say


def send(
    run: RunPath,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="To MLflow. The default without --tensorboard.")] = False,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="As event files, in RUN/tensorboard.")] = False,
    server: Annotated[str | None, typer.Option(metavar="URI", help="Default: $MLFLOW_TRACKING_URI.")] = None,
    job: Annotated[str | None, typer.Option(help="The experiment, for a run that MLflow does not have yet.")] = None,
    run_name: RunName = None,
    follow: Annotated[float | None, typer.Option(hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Send a run to MLflow or TensorBoard. Run it again, and only what is new is sent."""
    from hvbench.recording.sender import SERVER_VARIABLE
    from hvbench.tracking.send import Sending, SendRequest

    if server:
        os.environ[SERVER_VARIABLE] = server
    sending = Sending(SendRequest(run, mlflow or bool(server) or not tensorboard, tensorboard, job, run_name))
    results = []
    with progress_aside(as_json):
        try:
            for own in sending.send(is_last=True, shows_progress=True) if follow is None else sending.follow(follow):
                results.append(own)
                new = f" ({units.counted(own['new_points'], 'new point')})" if follow is None else ""
                say(f"{own['destination']}: {own['where']}{new}")
        except RunFailed as error:
            if follow is not None:  # `train` reads only standard output.
                say(str(error))
            raise
    if as_json:
        print_json(results)
