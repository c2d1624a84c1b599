"""Runs a sweep's runs one after another: on the hosts that were given, or inside a Slurm job."""

import contextlib
import importlib.util
import os
import secrets
import subprocess
import time
from pathlib import Path

from hvbench.config.environment import secret_names
from hvbench.config.load import read_text
from hvbench.config.sweep import sweep_config
from hvbench.doctor.host_questions import RUN_TOKEN_VARIABLE, end_processes
from hvbench.errors import UserError
from hvbench.lab.cluster import current_lab, links_capped
from hvbench.launch.signals import StopSignals
from hvbench.launch.ssh import Agent, is_local, on_host
from hvbench.rundir.credentials import SECRET_NAMES_VARIABLE, Secrets
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, RunState, SweepDirectory, digest
from hvbench.sweeps.command import command_of, hosts_for
from hvbench.sweeps.identity import DataCheck, last_launch, require_unedited_workload
from hvbench.sweeps.process import RunProcess
from hvbench.sweeps.progress import SweepProgress
from hvbench.sweeps.watchdog import Watchdog
from hvbench.terminal import say

_POLL_S = 0.2
_FETCH_TIMEOUT_S = 600


class Runner:
    def __init__(self, sweep: SweepDirectory, environment: dict[str, str], allocation: list[str] | None = None) -> None:
        """`environment` is that of the runs, with the sweep's variables in it. `allocation` is a Slurm job's nodes."""
        self._sweep = sweep
        self._allocation = allocation
        self.manifest = sweep.read()
        self._config = sweep_config(self.manifest.definition)
        names = secret_names(self.manifest.definition)
        self._environment = environment | {SECRET_NAMES_VARIABLE: ",".join(names)}
        self._secrets = Secrets({name: environment[name] for name in names if name in environment})
        self._data_check = DataCheck(sweep, self.manifest)
        self._gpus: dict[str, int] = {}
        self._was_asked_to_stop = False
        self.signals = StopSignals()

    def run(self, runs: list[PlannedRun]) -> None:
        with self.signals:
            for run in runs:
                self._recover(run)
            with SweepProgress(self._sweep, runs) as progress:
                for run in runs:
                    if self._sweep.state(run).status not in ENDED and not self.is_stopping:
                        self._run_one(run, progress)
                        progress.look(run)

    def ask_to_stop(self) -> None:
        """From any thread. The current run saves, and no other begins."""
        self._was_asked_to_stop = True

    @property
    def is_stopping(self) -> bool:
        return self._was_asked_to_stop or bool(self.signals.received) or os.path.lexists(self._sweep.stop_request)

    def _recover(self, run: PlannedRun) -> None:
        """From a kill of the sweep. The run may have ended before its state said so."""
        state = self._sweep.state(run)
        if state.status == "running":
            self._end_leftovers(state)
            is_complete = _is_complete(self._sweep.run_directory(run, state.attempt))
            self._sweep.set_state(run, status="complete" if is_complete else "interrupted")

    def _run_one(self, run: PlannedRun, progress: SweepProgress) -> None:
        hosts = hosts_for(run.point, self.manifest.hosts, self._allocation)
        try:
            if obstacle := self._obstacle(run.point, hosts):
                self._sweep.set_state(run, status="skipped", cause=obstacle)
                return
            require_unedited_workload(run.point)
            self._data_check.require_not_refused(run.point)
            with links_capped(hosts, run.point.link_bits_per_s):
                self._launch(run, hosts, progress)
        except UserError as error:
            status = "interrupted" if self.is_stopping else "failed"
            self._sweep.set_state(run, status=status, cause=self._secrets.hidden_in(str(error)))

    def _obstacle(self, point: Point, hosts: list[str]) -> str | None:
        if point.obstacle:
            return point.obstacle
        code_digest = point.labels.get("code_digest")
        if code_digest and code_digest != digest(read_text(Path(point.settings["optimizer.file"]))):
            return "The submission was edited after the tuning was planned. Undo that, or begin another tuning."
        if point.engine == "ddp" and not importlib.util.find_spec("torch"):
            return "PyTorch is not installed. Install hvbench with its torch extra."
        lab = current_lab()
        if point.link_bits_per_s and not (lab and set(hosts) <= set(lab.names)):
            return "Only the lab's links can be capped. Start the sweep with `hvbench lab --`."
        if point.needs_gpus:
            for host, ranks in zip(hosts, point.slots, strict=True):
                if self._gpus_of(host) < ranks:
                    return f"It needs a GPU for each rank, and {host} has {self._gpus_of(host) or 'none'}."
        return None

    def _gpus_of(self, host: str) -> int:
        if host not in self._gpus:
            with Agent(host) as agent:
                self._gpus[host] = len(agent.call("resources")["gpus"])
        return self._gpus[host]

    def _launch(self, run: PlannedRun, hosts: list[str], progress: SweepProgress) -> None:
        """Runs it to its end, and stores how it ended."""
        resume = resumes(self._sweep, run, hosts)
        state = self._mark_running(run, hosts, resume)
        folder = self._sweep.run_directory(run, state.attempt)
        command = command_of(run, self._config, hosts, folder.path, resume)
        environment = self._environment | {RUN_TOKEN_VARIABLE: str(state.token)}
        started_s = time.time()
        try:
            with RunProcess(command, environment, self._sweep.log(run), self._secrets) as process:
                why_hung = self._follow(run, state, process, progress)
        finally:
            if not _is_complete(folder):
                self._end_leftovers(state)
        if not is_local(hosts[0]) and (state.checkpoint_host or not folder.manifest.exists()):
            _fetch(hosts[0], folder)
            self._sweep.set_state(run, checkpoint_host=hosts[0] if _has_checkpoint(hosts[0], folder) else None)

        launch = last_launch(folder)
        if launch:
            self._data_check.require_same(run.point, launch)
        was_stopped = launch and launch.status == "stopped" and (launch.ended_s or 0) > started_s
        if launch and launch.status == "complete":
            self._sweep.set_state(run, status="complete")
        elif why_hung:
            self._sweep.set_state(run, status="hung", cause=why_hung)
        elif self.is_stopping or was_stopped:
            self._sweep.set_state(run, status="interrupted")
        else:
            self._sweep.set_state(run, status="failed", cause=process.last_words())

    def _mark_running(self, run: PlannedRun, hosts: list[str], resume: bool) -> RunState:
        before = self._sweep.state(run)
        return self._sweep.set_state(
            run,
            status="running",
            cause=None,
            attempt=before.attempt if resume else before.attempt + 1,
            checkpoint_host=before.checkpoint_host if resume else None,
            token=secrets.token_hex(),
            hosts=hosts,
            slurm_job=os.environ.get("SLURM_JOB_ID"),
        )

    def _follow(self, run: PlannedRun, state: RunState, process: RunProcess, progress: SweepProgress) -> str | None:
        """Returns when the run has ended or is to be killed: with the reason, if that is a hang."""
        folder = self._sweep.run_directory(run, state.attempt)
        can_save = run.point.engine == "horovod" and run.repeat is not None
        was_asked_to_stop = False
        has_checked_data = False
        with Watchdog(process, folder, state.hosts, str(state.token), self._config.stall_s) as watchdog:
            while process.is_running and not self.signals.is_insistent:
                progress.at(run, process.step)
                if self.is_stopping and not can_save:
                    break
                if self.is_stopping and not was_asked_to_stop:
                    process.ask_to_stop()
                    was_asked_to_stop = True
                    say("Stopping: the run saves after its current step. A second Ctrl-C ends it at once.")
                if not has_checked_data and (launch := last_launch(folder)):
                    self._data_check.require_same(run.point, launch)
                    has_checked_data = True
                process.follow(_POLL_S)
                if why_hung := watchdog.why_hung():
                    return why_hung
        return None

    def _end_leftovers(self, state: RunState) -> None:
        if not state.token:
            return
        end_processes(state.token)
        # Slurm ends a job's own processes, and starts nothing in one that is being cancelled.
        if self._allocation and (self.is_stopping or not set(state.hosts) <= set(self._allocation)):
            return
        for host in state.hosts:
            if not is_local(host):
                with contextlib.suppress(UserError), Agent(host) as agent:
                    agent.call("end_processes", state.token)


def _is_complete(folder: RunDirectory) -> bool:
    launch = last_launch(folder)
    return launch is not None and launch.status == "complete"


def resumes(sweep: SweepDirectory, run: PlannedRun, hosts: list[str]) -> bool:
    """Whether the run goes on from a checkpoint on these hosts. Otherwise it begins another attempt."""
    state = sweep.state(run)
    folder = sweep.run_directory(run, state.attempt)
    if state.status not in ("interrupted", "running") or last_launch(folder) is None:
        return False
    return state.checkpoint_host == hosts[0] or any(folder.checkpoints.glob("step-*"))


def _has_checkpoint(host: str, folder: RunDirectory) -> bool:
    """Of an unfinished run whose directory is on that host alone."""
    if _is_complete(folder) or not folder.manifest.exists():
        return False
    with contextlib.suppress(UserError), Agent(host) as agent:
        return any(name.startswith("step-") for name in agent.call("file_sizes", str(folder.checkpoints)) or ())
    return False


def _fetch(host: str, folder: RunDirectory) -> None:
    """Rank 0 ran on a host that does not share the sweep's folder."""
    pack = on_host(host, ["tar", "-C", str(folder.path.parent), "-cf", "-", "--exclude=checkpoints", folder.path.name])
    with subprocess.Popen(pack, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as packer:
        unpack = ["tar", "-C", str(folder.path.parent), "-xf", "-", "--no-same-owner", folder.path.name]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(unpack, stdin=packer.stdout, capture_output=True, timeout=_FETCH_TIMEOUT_S)
        packer.kill()
