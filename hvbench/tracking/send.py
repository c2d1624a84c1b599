"""Sending a run: once, or again and again beside its training."""

import contextlib
import functools
import itertools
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
from typing import Any

from hvbench.errors import RunFailed, UserError
from hvbench.recording.sender import SERVER_VARIABLE, require_extra
from hvbench.rundir.credentials import without_credentials
from hvbench.rundir.reader import read_run
from hvbench.tracking.destination import Destination
from hvbench.tracking.series import SYSTEM_PERIOD_S, TABLES, all_series

# The client's own would try for minutes, and report its use to its makers.
_CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_MOST_CORE_SHARE = 0.02


@dataclass(frozen=True)
class SendRequest:
    path: Path
    mlflow: bool
    tensorboard: bool
    job: str | None = None
    run_name: str | None = None


class Sending:
    def __init__(self, request: SendRequest) -> None:
        self._path = request.path
        self._makers: dict[str, Callable[[], Destination]] = {}
        if request.tensorboard:
            require_extra("tensorboard")
            from hvbench.tracking.to_tensorboard import ToTensorBoard

            self._makers[ToTensorBoard.name] = functools.cache(lambda: ToTensorBoard(request.path))
        if request.mlflow:
            require_extra("mlflow")
            if re.fullmatch(r"[\w.-]+:\d+/?", uri := os.environ.get(SERVER_VARIABLE, "")):
                raise UserError(f"MLflow would take {uri} for a folder. Write http://{uri}")
            os.environ.update(_CLIENT_DEFAULTS | dict(os.environ))
            from hvbench.tracking.to_mlflow import ToMlflow

            logging.getLogger("mlflow").setLevel(logging.ERROR)
            self._makers[ToMlflow.name] = functools.cache(lambda: ToMlflow(request.path, request.job, request.run_name))

    def send(self, is_last: bool, shows_progress: bool = False) -> Iterator[dict[str, Any]]:
        """What each destination got, and where it is to be seen."""
        run = read_run(self._path, only=TABLES)
        series = list(all_series(run))
        for name, make in self._makers.items():
            try:
                with (destination := make()).turn():
                    destination.begin(run)
                    points = destination.send(series, shows_progress)
                    where = destination.end(run) if is_last else None
            except UserError:
                raise
            except Exception as error:  # Each of MLflow's stores and artifact stores has errors of its own.
                cause = without_credentials(" ".join(str(error).split()))[:300]
                raise RunFailed(f"{name} did not take the run: {cause}") from None
            yield {"destination": name, "new_points": points, "where": where}

    def follow(self, last_wait_s: float) -> Iterator[dict[str, Any]]:
        """Until standard input closes. A failure before that only means that the next try has more to send."""
        for tries in itertools.count():
            used_s = time.process_time()
            with contextlib.suppress(UserError, OSError):
                list(self.send(is_last=False))
            pause_s = max(SYSTEM_PERIOD_S, (time.process_time() - used_s) / _MOST_CORE_SHARE if tries else 0)
            if select.select([sys.stdin], [], [], pause_s)[0]:
                break
        signal.setitimer(signal.ITIMER_REAL, max(last_wait_s, 1))  # Ends it even if rank 0 is no longer there to.
        yield from self.send(is_last=True)
