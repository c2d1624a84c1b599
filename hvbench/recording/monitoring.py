"""Sampling this host while any command runs, or until told to stop."""

import contextlib
import math
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.run import MonitorConfig
from hvbench.launch.job import Job
from hvbench.launch.processes import require_program
from hvbench.launch.signals import STOP_SIGNALS, StopSignals
from hvbench.recording.rank_group import Device, SingleRank
from hvbench.recording.recorder import Recorder
from hvbench.rundir.creation import claimed, next_launch_number, require_unused
from hvbench.rundir.layout import RunDirectory
from hvbench.terminal import say, shell_words

_LOOK_EVERY_S = 0.2


@dataclass(frozen=True)
class MonitorRequest:
    run_dir: Path
    command: list[str]
    config: MonitorConfig
    duration_s: float | None
    prometheus: str | None


def monitor(request: MonitorRequest) -> int:
    """Samples this host into a new run, and gives the command's exit status."""
    run = RunDirectory(request.run_dir.resolve())
    command = request.command
    if command:
        require_program(command)
    with contextlib.ExitStack() as held:
        server = None
        if request.prometheus:
            from hvbench.recording.prometheus import MetricsServer  # It loads pandas.

            server = held.enter_context(MetricsServer(request.prometheus))
        held.enter_context(claimed(run))
        require_unused(run)
        number = next_launch_number(run)
        # Arguments may hold secrets, so only the program is recorded.
        facts = {"source": "monitor", "command": command[:1], "ranks": [], "started_s": time.time()}
        recorder = Recorder(SingleRank(Device(None, None)), run, number, request.config, **facts)
        if server:
            server.serve(run.path)
            say(f"Serving metrics at {server.url}")
        if command:
            status = _sample_command(command, recorder)
        else:
            _sample_until_stopped(request.duration_s, recorder)
            status = 0
    say(f"Next: {shell_words('hvbench', 'report', request.run_dir)}")
    return status


def _sample_command(command: list[str], recorder: Recorder) -> int:
    """Runs the command in the foreground, and gives its exit status."""
    job = Job(command)
    job.start()
    with job.signals_passed_on() as signals, recorder.recording(pids=[(0, job.pid)]):
        while (status := job.wait(_LOOK_EVERY_S)) is None:
            if recorder.run.stop_request.exists():
                job.stop()
        # To many programs, the two user signals mean something other than to stop.
        was_interrupted = bool(set(signals.received) - {signal.SIGUSR1, signal.SIGUSR2})
        died_of_stop_signal = status - 128 in STOP_SIGNALS
        if job.was_asked_to_stop or was_interrupted or died_of_stop_signal:
            recorder.launch.status = "stopped"
        elif status:
            recorder.launch.status = "failed"
            recorder.launch.message = f"The command ended with status {status}."
    return status


def _sample_until_stopped(duration_s: float | None, recorder: Recorder) -> None:
    run = recorder.run
    end_s = time.monotonic() + (duration_s or math.inf)
    until = "" if duration_s else ", until Ctrl-C or `hvbench stop`"
    with StopSignals() as signals, recorder.recording():
        say(f"Sampling this host into {run.path}{until}.")
        while not signals.received and not run.stop_request.exists():
            left_s = end_s - time.monotonic()
            if left_s <= 0:
                break
            time.sleep(min(_LOOK_EVERY_S, left_s))
