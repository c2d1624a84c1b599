import dataclasses
import os
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, RunName, RunPath, print_json, progress_aside
from hvbench.errors import RunFailed
from hvbench.terminal import say

if TYPE_CHECKING:
    from hvbench.tracking.send import Sender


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
    from hvbench.tracking.send import Sender, SendRequest

    if server:
        os.environ[SERVER_VARIABLE] = server
    to_mlflow = mlflow or bool(server) or not tensorboard
    sender = Sender(SendRequest(path=run, mlflow=to_mlflow, tensorboard=tensorboard, job=job, run_name=run_name))
    if follow is not None:
        _send_beside_training(sender, last_wait_s=follow)
        return
    deliveries = []
    with progress_aside(as_json):
        for delivery in sender.send(is_last=True, shows_progress=True):
            deliveries.append(delivery)
            say(f"{delivery.destination}: {delivery.where} ({units.counted(delivery.new_points, 'new point')})")
    if as_json:
        print_json([dataclasses.asdict(delivery) for delivery in deliveries])


def _send_beside_training(sender: "Sender", last_wait_s: float) -> None:
    try:
        for delivery in sender.follow(last_wait_s):
            say(f"{delivery.destination}: {delivery.where}")
    except RunFailed as error:
        say(str(error))  # `train` reads only standard output.
        raise
