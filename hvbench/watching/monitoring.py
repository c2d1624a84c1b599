"""`hvbench monitor` from start to end: it runs a command under the probe, or samples the host until told to stop."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from hvbench.errors import UserError, explain
from hvbench.launch.job import Job
from hvbench.launch.processes import kill_with_descendants, require_program
from hvbench.launch.signals import STOP_SIGNALS, StopSignals
from hvbench.monitors.gpu_visibility import gpu_variables
from hvbench.monitors.link.server import allow_many_connections
from hvbench.rundir.creation import new_run_folder
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import Status
from hvbench.terminal import shell_words
from hvbench.watching.agent_line import AgentLine, environment_with_probe, probe_settings
from hvbench.watching.announcing import tell, warn
from hvbench.watching.company import Company, company_of
from hvbench.watching.leader import Leader, WatchOptions
from hvbench.watching.leadership import lead_or_follow, remove_run
from hvbench.watching.meeting import Meeting
from hvbench.watching.protocol import RunInvitation

_LOOK_EVERY_S = 0.5
_LEADER_ANSWERS_S = 15.0
# After --end-on has asked the command to stop, it has this long.
_KILL_AFTER_S = 10.0
# The ranks on other hosts may outlive a launcher by a moment.
_OTHERS_END_S = 3.0
_LAST_RECORDS_S = 30.0
# The tasks of a launcher do not start at the same instant, and the last must still find the run.
_ALL_TASKS_START_S = 3.0
_REMOTE_SHELLS = frozenset({"ssh", "rsh", "pdsh", "srun", "jsrun", "blaunch", "qrsh", "pbs_tmrsh"})
_LOOK_FOR_REMOTE_SHELL_EVERY_S = 2.0
_NO_RANKS = (
    "No steps were seen. The probe finds those of PyTorch and TensorFlow, unless Python is started with -I, -E or -S, "
    "in a container, or with a PYTHONPATH that leaves out the one it was given."
)


@dataclass(frozen=True)
class MonitorRequest:
    run_dir: Path | None
    command: list[str]
    options: WatchOptions
    has_probe: bool
    duration_s: float | None
    prometheus: str | None


def monitor(request: MonitorRequest) -> int:
    """Records a new run, or this host's part of one, and gives the command's exit status."""
    command = request.command
    if command:
        require_program(command)
    company = company_of(command) if command else None
    run_dir = request.run_dir or (Path("runs", f"monitor-{company.job_id}") if company else new_run_folder("monitor"))
    with contextlib.ExitStack() as held:
        if request.prometheus and company is None:
            _serve_metrics(request.prometheus, run_dir, held)
        # Arguments may hold secrets, so only the program is recorded.
        role = lead_or_follow(run_dir, command[:1], company, request.options, held)
        if request.prometheus and company and isinstance(role, Leader):
            _serve_metrics(request.prometheus, run_dir, held, may_fail=True)
        watcher = _Watcher(role, run_dir, company, has_command=bool(command))
        held.callback(watcher.close)
        status = watcher.run_command(request) if command else watcher.sample_until_stopped(request.duration_s)
    if watcher.has_run:
        tell(f"Next: {shell_words('hvbench', 'report', run_dir)}")
    return status


def _serve_metrics(address: str, run_dir: Path, held: contextlib.ExitStack, may_fail: bool = False) -> None:
    from hvbench.watching.prometheus import MetricsServer  # It loads pandas.

    try:
        server = held.enter_context(MetricsServer(address))
    except UserError as error:
        if not may_fail:
            raise
        warn(explain(error))  # The job's other tasks have started, and would wait for this one.
        return
    server.serve(run_dir.resolve())
    tell(f"Serving metrics at {server.url}")


class _Watcher:
    """One `monitor`, which may or may not be its run's leader."""

    def __init__(self, role: Leader | RunInvitation, run_dir: Path, company: Company | None, has_command: bool) -> None:
        self._leader = role if isinstance(role, Leader) else None
        self._invitation = role.invitation if isinstance(role, Leader) else role
        self._run = RunDirectory(run_dir.resolve())
        self._company = company
        self._started_s = time.monotonic()
        self._looked_for_remote_shell_s = self._started_s
        self._home: RunInvitation | None = None
        """The run on another host that has this host's ranks."""
        self._settings = probe_settings(self._invitation)
        if self._leader and company and company.is_on_several_hosts:
            self._leader.open_to_other_hosts()
        self._agent = AgentLine(self._settings)
        # Without a command, the whole node is sampled.
        self._agent.tell({"gpu_environment": gpu_variables(os.environ) if has_command else {}})
        self._join_the_run()
        self._meeting = Meeting(company, self._invitation, bool(self._leader), self._agent.join) if company else None

    @property
    def has_run(self) -> bool:
        """Whether this monitor leaves a run directory to report on."""
        return self._leader is not None and not self._is_replaced

    @property
    def _is_replaced(self) -> bool:
        return self._home is not None and self._home.run_dir == self._invitation.run_dir

    def close(self) -> None:
        if self._meeting:
            self._meeting.close()

    def run_command(self, request: MonitorRequest) -> int:
        job = Job(request.command, environment_with_probe(self._settings) if request.has_probe else None)
        job.start()
        allow_many_connections()  # Only now, so that the command keeps the limit that it was given.
        self._agent.tell({"command_pid": job.pid})
        kill_due_s = math.inf
        with job.signals_passed_on() as signals:
            # Waiting for the job with a timeout would wake up thirty times a second, on cores that the job needs.
            while (status := job.status) is None:
                self._agent.listen(_LOOK_EVERY_S)
                if self._run.stop_request.exists():
                    job.stop()
                if self._is_ending_job and kill_due_s == math.inf:
                    kill_due_s = time.monotonic() + _KILL_AFTER_S
                    job.stop()
                if time.monotonic() >= kill_due_s:
                    kill_with_descendants(job.pid)
                if request.has_probe:
                    self._open_if_job_reaches_out(job.pid)
                self._look(is_stopping=job.was_asked_to_stop or _asks_to_stop(signals))
            died_of_stop_signal = status - 128 in STOP_SIGNALS
            was_stopped = job.was_asked_to_stop or _asks_to_stop(signals) or died_of_stop_signal
            self._agent.tell({"status": 0 if was_stopped else status})
            self._wait_for_others(
                is_bounded=bool(status) or not self._company, was_stopped=was_stopped, signals=signals
            )
            if self._leader and request.has_probe and not self._leader.has_seen_ranks:
                self._leader.note(_NO_RANKS, is_warning=False)
            if was_stopped:
                self._finish("stopped", None)
            elif status:
                self._finish("failed", f"The command ended with status {status}.")
            else:
                self._finish("complete", None)
        return status or int(self._is_ending_job)

    def sample_until_stopped(self, duration_s: float | None) -> int:
        end_s = time.monotonic() + (duration_s or math.inf)
        until = "" if duration_s else ", until Ctrl-C or `hvbench stop`"
        with StopSignals() as signals:
            tell(f"Sampling this host into {self._run.path}{until}.")
            while not signals.received and not self._run.stop_request.exists() and time.monotonic() < end_s:
                self._agent.listen(max(0.0, min(_LOOK_EVERY_S, end_s - time.monotonic())))
                self._look(is_stopping=False)
            self._agent.tell({"status": 0})
            self._finish("complete", None)
        return 0

    @property
    def _is_ending_job(self) -> bool:
        # A live agent first notes the job's processes, which lose their parents once the command is stopped.
        if self._agent.is_told_to_end_job:
            return True
        return not self._agent.is_alive and bool(self._leader and self._leader.ending_alert)

    def _join_the_run(self) -> None:
        self._agent.join(self._invitation)
        deadline_s = time.monotonic() + _LEADER_ANSWERS_S
        while self._agent.is_alive and not self._agent.joined and time.monotonic() < deadline_s:
            self._agent.listen(_LOOK_EVERY_S)
        if self._agent.joined:
            return
        if self._leader is None and is_locked(self._run) is False and self._invitation.is_of_this_host:
            raise UserError(f"{self._run.path} already holds a run. Choose another --run-dir.")
        warn(f"This host is not being recorded, because the monitor on {self._invitation.host_name} does not answer.")

    def _look(self, is_stopping: bool) -> None:
        leader = self._leader
        if leader is None:
            return
        for token, invitation in self._agent.joined.items():
            if token != self._invitation.token and self._home is None:
                self._home = invitation
                leader.records_ranks = False
                if self._is_replaced:
                    leader.order_finish()
                else:
                    leader.note(
                        f"The ranks of this host are recorded in {invitation.run_dir} on {invitation.host_name}."
                    )
        leader.is_stopping |= is_stopping
        leader.look()

    def _open_if_job_reaches_out(self, pid: int) -> None:
        """A launcher whose ranks are all on other hosts shows that only by the programs that it starts."""
        leader = self._leader
        if leader is None or leader.is_open_to_other_hosts or leader.has_seen_ranks:
            return
        if time.monotonic() - self._looked_for_remote_shell_s < _LOOK_FOR_REMOTE_SHELL_EVERY_S:
            return
        self._looked_for_remote_shell_s = time.monotonic()
        with contextlib.suppress(psutil.Error):
            command = psutil.Process(pid)
            names = {process.name() for process in (command, *command.children(recursive=True))}
            if "SLURMD_NODENAME" in os.environ and os.environ.get("SLURM_JOB_NUM_NODES") == "1":
                names.discard("srun")
            if names & _REMOTE_SHELLS:
                leader.open_to_other_hosts()

    def _wait_for_others(self, is_bounded: bool, was_stopped: bool, signals: StopSignals) -> None:
        """A leader inside a launcher stays until the other tasks have ended, unless its own has failed."""
        leader = self._leader
        if leader is None or self._home:
            return
        deadline_s = time.monotonic() + _OTHERS_END_S
        while leader.is_anything_running or (self._company and time.monotonic() < self._started_s + _ALL_TASKS_START_S):
            is_stopping = was_stopped or _asks_to_stop(signals)
            if (is_bounded or is_stopping) and time.monotonic() >= deadline_s:
                return
            time.sleep(0.05 if time.monotonic() < deadline_s else _LOOK_EVERY_S)
            self._look(is_stopping)

    def _finish(self, status: Status, message: str | None) -> None:
        leader = self._leader
        if leader is None:
            self._agent.leave()
            return
        leader.is_stopping |= status == "stopped"
        leader.order_finish()
        self._agent.leave()
        _wait_until(lambda: leader.have_all_finished, _LAST_RECORDS_S)
        if self._is_replaced:
            remove_run(self._run)
        else:
            leader.end(status, message)


def _asks_to_stop(signals: StopSignals) -> bool:
    # To many programs, the two user signals mean something other than to stop.
    return bool(set(signals.received) - {signal.SIGUSR1, signal.SIGUSR2})


def _wait_until(condition: Callable[[], bool], within_s: float) -> None:
    deadline_s = time.monotonic() + within_s
    while not condition() and time.monotonic() < deadline_s:
        time.sleep(0.05)
