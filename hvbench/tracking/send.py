"""Sending a run: once, or again and again beside its training."""

import contextlib
import functools
import logging
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.credentials import without_credentials
from hvbench.errors import RunFailed, UserError
from hvbench.recording.sender import SERVER_VARIABLE, require_extra
from hvbench.rundir.follow import RunFollower, Window
from hvbench.tracking.destination import Destination
from hvbench.tracking.metrics import SYSTEM_PERIOD_S, SYSTEM_TABLES, TRAINING_TABLES, all_metrics

# Without these, the client would try for minutes, and report its use to its makers.
_CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_MAX_CORE_SHARE = 0.02
_MAX_CAUSE_LETTERS = 300
# The samples of the period that was not over at the last sending, and the sample before them, for a counter's rise.
_WINDOW = Window(seconds=3 * SYSTEM_PERIOD_S, rows=200)


@dataclass(frozen=True, kw_only=True)
class SendRequest:
    path: Path
    mlflow: bool
    tensorboard: bool
    job: str | None = None
    run_name: str | None = None


@dataclass(frozen=True)
class Delivery:
    """What one destination got. The fields are the keys of `hvbench send --json`."""

    destination: str
    new_points: int
    where: str | None
    """Where the user can see the run. It is known only after the last sending."""


class Sender:
    def __init__(self, request: SendRequest) -> None:
        self._path = request.path
        self._follower: RunFollower | None = None
        # A destination is opened when it is first needed, because opening one can fail like any sending.
        self._openers: dict[str, Callable[[], Destination]] = {}
        if request.tensorboard:
            require_extra("tensorboard")
            from hvbench.tracking.to_tensorboard import ToTensorBoard

            self._openers[ToTensorBoard.name] = functools.cache(lambda: ToTensorBoard(request.path))
        if request.mlflow:
            require_extra("mlflow")
            _prepare_mlflow_environment()
            from hvbench.tracking.to_mlflow import ToMlflow

            logging.getLogger("mlflow").setLevel(logging.ERROR)
            self._openers[ToMlflow.name] = functools.cache(
                lambda: ToMlflow(request.path, request.job, request.run_name)
            )

    def send(self, is_last: bool, shows_progress: bool = False) -> Iterator[Delivery]:
        """Sends what is new to each destination in turn."""
        follower = self._follower or self._follower_from_the_start()
        self._follower = None  # If this sending fails, the next one must see these rows again.
        run = follower.read()
        metrics = all_metrics(run)
        for name, open_destination in self._openers.items():
            try:
                destination = open_destination()
                with destination.locked():
                    destination.begin(run)
                    new_points = destination.send(metrics, shows_progress)
                    where = destination.end(run) if is_last else None
            except UserError:
                raise
            except Exception as error:  # Each of MLflow's stores and artifact stores has errors of its own.
                cause = without_credentials(" ".join(str(error).split()))[:_MAX_CAUSE_LETTERS]
                raise RunFailed(f"{name} did not take the run: {cause}") from None
            yield Delivery(name, new_points, where)
        self._follower = follower

    def follow(self, last_wait_s: float) -> Iterator[Delivery]:
        """Sends until standard input closes, and then a last time, for at most `last_wait_s`."""
        self._try_to_send()
        pause_s = SYSTEM_PERIOD_S  # The first sending also loads libraries, so its cost says nothing about the next.
        while not _input_closes_within(pause_s):
            cpu_s = self._try_to_send()
            pause_s = max(SYSTEM_PERIOD_S, cpu_s / _MAX_CORE_SHARE)
        # The alarm ends this process even if rank 0 is no longer there to do so.
        signal.setitimer(signal.ITIMER_REAL, max(last_wait_s, 1))
        yield from self.send(is_last=True)

    def _try_to_send(self) -> float:
        """Returns the CPU time that it took. A failure only means that the next try has more to send."""
        started_cpu_s = time.process_time()
        with contextlib.suppress(UserError, OSError):
            list(self.send(is_last=False))
        return time.process_time() - started_cpu_s

    def _follower_from_the_start(self) -> RunFollower:
        return RunFollower(
            self._path,
            _WINDOW,
            only=(*TRAINING_TABLES, *SYSTEM_TABLES),
            kept_whole=TRAINING_TABLES,  # An epoch's time is the sum of all its steps.
            skips_nothing=True,
        )


def _prepare_mlflow_environment() -> None:
    uri = os.environ.get(SERVER_VARIABLE, "")
    if re.fullmatch(r"[\w.-]+:\d+/?", uri):
        raise UserError(f"MLflow would take {uri} for a folder. Write http://{uri}")
    for variable, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(variable, value)


def _input_closes_within(seconds: float) -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(readable)
