"""Rank 0's end of the process that sends a run to MLflow or TensorBoard while it trains."""

import contextlib
import importlib.util
import os
import subprocess
from collections.abc import Iterator

from hvbench.config.run import TrackingConfig
from hvbench.errors import UserError
from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked
from hvbench.rundir.layout import RunDirectory
from hvbench.terminal import say, shell_words

SERVER_VARIABLE = "MLFLOW_TRACKING_URI"
_LOWEST_PRIORITY = 19


def require_extra(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        otherwise = " Or train with --disable_mlflow." if name == "mlflow" else ""
        raise UserError(f"{name} is not installed. Run: pip install {name}.{otherwise}")


def destinations(config: TrackingConfig) -> list[str]:
    names = []
    if config.uses_mlflow:
        names.append("mlflow")
    if config.tensorboard:
        names.append("tensorboard")
    return names


@contextlib.contextmanager
def sending(run: RunDirectory, config: TrackingConfig) -> Iterator[None]:
    """Keeps `hvbench send` running during the block.

    That process reads the run directory as anyone could, so nothing that happens to it reaches training.
    """
    flags = [f"--{name}" for name in destinations(config)]
    if not flags:
        yield
        return
    command = python_module("hvbench", "send", run.path, *flags, f"--follow={config.wait_s}")
    if config.run_name:
        command.append(f"--run_name={config.run_name}")
    # It sends the end of a run that is stopped, so neither Ctrl-C nor a scheduler's signal may end it.
    with stop_signals_blocked():
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            text=True,
        )
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
    try:
        yield
    finally:
        say(f"Sending the rest of the run, for at most {config.wait_s:g} s")
        try:
            say(process.communicate(timeout=config.wait_s)[0].strip())
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait():
            say(f"Warning: not all of the run was sent. Later: {shell_words('hvbench', 'send', run.path, *flags)}")
