"""Sampling this host while any command runs, or until told to stop."""

import contextlib
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.run import MonitorConfig
from hvbench.launch.processes import pass_signals_on, require_program, shell_status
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
    """The command's exit status."""
    run, command = RunDirectory(request.run_dir.resolve()), request.command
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
        status = _run(command, recorder, run) if command else _wait(request.duration_s, recorder, run)
    say(f"Next: {shell_words('hvbench', 'report', request.run_dir)}")
    return status


def _run(command: list[str], recorder: Recorder, run: RunDirectory) -> int:
    process = subprocess.Popen(command, close_fds=False)
    asked_to_stop = False
    signals = pass_signals_on(process.send_signal)
    with recorder.recording(pids=[(0, process.pid)]):
        while process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_LOOK_EVERY_S)
            if run.stop_request.exists() and not asked_to_stop:
                asked_to_stop = True
                process.terminate()
        status = shell_status(process.returncode)
        # To many programs, the two user signals mean something other than to stop.
        was_interrupted = bool(set(signals) - {signal.SIGUSR1, signal.SIGUSR2})
        if asked_to_stop or was_interrupted or status - 128 in STOP_SIGNALS:
            recorder.launch.status = "stopped"
        elif status:
            recorder.launch.status = "failed"
            recorder.launch.message = f"The command ended with status {status}."
    return status


def _wait(duration_s: float | None, recorder: Recorder, run: RunDirectory) -> int:
    end_s = time.monotonic() + (duration_s or float("inf"))
    with StopSignals() as stop, recorder.recording():
        say(f"Sampling this host into {run.path}" + ("." if duration_s else ", until Ctrl-C or `hvbench stop`."))
        while not stop.received and not run.stop_request.exists() and time.monotonic() < end_s:
            time.sleep(min(_LOOK_EVERY_S, max(0.0, end_s - time.monotonic())))
    return 0
