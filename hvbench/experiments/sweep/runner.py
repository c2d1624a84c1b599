"""Runs a sweep's runs one after another: on the hosts that were given, or inside a Slurm job."""

import contextlib
import functools
import importlib.util
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from hvbench.config.load import read_text
from hvbench.config.sweep import sweep_config
from hvbench.errors import UserError
from hvbench.experiments.agent import RUN_TOKEN_VARIABLE, end_processes
from hvbench.experiments.lab import current_lab, links_capped
from hvbench.experiments.remote import Agent, is_local, on_host
from hvbench.experiments.sweep.command import command_of, hosts_for
from hvbench.experiments.sweep.progress import SweepProgress
from hvbench.experiments.sweep.watchdog import Ending, watch
from hvbench.launcher import launch_environment
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, read_launches
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, RunState, RunStatus, SweepDirectory, digest
from hvbench.terminal import say

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_FETCH_TIMEOUT_S = 600


class Runner:
    def __init__(self, sweep: SweepDirectory, allocation: list[str] | None = None) -> None:
        self._sweep, self._allocation, self.manifest = sweep, allocation, sweep.read()
        self._config = sweep_config(self.manifest.definition)
        self._gpus: dict[str, int] = {}
        self.signals: list[int] = []

    def run(self, runs: list[PlannedRun]) -> None:
        before = {number: signal.signal(number, lambda n, _: self.signals.append(n)) for number in _STOP_SIGNALS}
        try:
            for run in runs:
                self._recover(run)
            with SweepProgress(self._sweep, runs) as progress:
                for run in runs:
                    if self._sweep.state(run).status not in ENDED and not self.is_stopping:
                        self._run_one(run, functools.partial(progress.at, run))
                        progress.look(run)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @property
    def is_stopping(self) -> bool:
        return bool(self.signals) or os.path.lexists(self._sweep.stop_request)

    def _recover(self, run: PlannedRun) -> None:
        """From a kill of the sweep. The run may have ended before its state said so."""
        if (state := self._sweep.state(run)).status == "running":
            self._end_leftovers(state)
            launch = _last_launch(self._sweep.run_directory(run, state.attempt))
            self._sweep.set_state(run, status="complete" if launch and launch.status == "complete" else "interrupted")

    def _run_one(self, run: PlannedRun, show: Callable[[str | None], None]) -> None:
        sweep, hosts = self._sweep, hosts_for(run.point, self.manifest.hosts, self._allocation)
        try:
            if obstacle := self._obstacle(run.point, hosts):
                sweep.set_state(run, status="skipped", cause=obstacle)
                return
            state = sweep.state(run)
            resume = resumes(sweep, run)
            own = {"token": secrets.token_hex(), "hosts": hosts, "slurm_job": os.environ.get("SLURM_JOB_ID")}
            state = sweep.set_state(run, status="running", cause=None, attempt=state.attempt + (not resume), **own)
            with links_capped(hosts, run.point.link_bits_per_s):
                status, cause = self._launch(run, state, resume, show)
        except UserError as error:
            status, cause = "interrupted" if self.is_stopping else "failed", str(error)
        sweep.set_state(run, status=status, cause=cause)

    def _obstacle(self, point: Point, hosts: list[str]) -> str | None:
        if point.obstacle:
            return point.obstacle
        if (code := point.labels.get("code_digest")) and code != digest(
            read_text(Path(point.settings["optimizer.file"]))
        ):
            return "The submission was edited after the tuning was planned. Undo that, or begin another tuning."
        if point.engine == "ddp" and not importlib.util.find_spec("torch"):
            return "PyTorch is not installed. Install hvbench with its torch extra."
        lab = current_lab()
        if point.link_bits_per_s and not (lab and set(hosts) <= set(lab.names)):
            return "Only the lab's links can be capped. Start the sweep with `hvbench lab --`."
        for host, ranks in zip(hosts, point.slots, strict=True) if point.device == "gpu" else ():
            if host not in self._gpus:
                with Agent(host) as agent:
                    self._gpus[host] = len(agent.call("resources")["gpus"])
            if self._gpus[host] < ranks:
                return f"It needs a GPU for each rank, and {host} has {self._gpus[host] or 'none'}."
        return None

    def _launch(
        self, run: PlannedRun, state: RunState, resume: bool, show: Callable[[str | None], None]
    ) -> tuple[RunStatus, str | None]:
        folder = self._sweep.run_directory(run, state.attempt)
        asked = False

        def may_go_on(step: str | None) -> bool:
            nonlocal asked
            show(step)
            if not self.is_stopping:
                return True
            can_save = run.point.engine == "horovod" and run.repeat and step and folder.manifest.exists()
            if can_save and not asked:
                folder.stop_request.touch()
                say("Stopping: the run saves after its current step. A second Ctrl-C ends it at once.")
                asked = True
            return asked and self.signals.count(signal.SIGINT) < 2

        command = command_of(run, self._config, state.hosts, folder.path, resume)
        environment = launch_environment() | self._config.variables | {RUN_TOKEN_VARIABLE: str(state.token)}
        started_s = time.time()
        try:
            ending = watch(command, environment, self._sweep.log(run), self._config.stall_s, may_go_on)
        finally:
            if not ((launch := _last_launch(folder)) and launch.status == "complete"):
                self._end_leftovers(state)
        if not folder.manifest.exists() and not is_local(state.hosts[0]):
            _fetch(state.hosts[0], folder)
        return self._outcome(_last_launch(folder), ending, started_s)

    def _outcome(self, launch: Launch | None, ending: Ending, started_s: float) -> tuple[RunStatus, str | None]:
        if launch and launch.status == "complete":
            return "complete", None
        if ending.hung:
            return "hung", ending.hung
        if self.is_stopping or (launch and launch.status == "stopped" and (launch.ended_s or 0) > started_s):
            return "interrupted", None
        return "failed", ending.last_words

    def _end_leftovers(self, state: RunState) -> None:
        if not state.token:
            return
        end_processes(state.token)
        # Slurm ends a job's own processes, and starts nothing in one that is being cancelled.
        is_gone = self._allocation and (self.is_stopping or not set(state.hosts) <= set(self._allocation))
        for host in (host for host in state.hosts if not is_gone and not is_local(host)):
            with contextlib.suppress(UserError), Agent(host) as agent:
                agent.call("end_processes", state.token)


def _last_launch(folder: RunDirectory) -> Launch | None:
    try:
        return [*read_launches(folder).values()][-1]
    except UserError:
        return None


def resumes(sweep: SweepDirectory, run: PlannedRun) -> bool:
    """Otherwise it begins another attempt."""
    folder = sweep.run_directory(run, (state := sweep.state(run)).attempt)
    was_cut_short = state.status in ("interrupted", "running")
    return was_cut_short and _last_launch(folder) is not None and any(folder.checkpoints.glob("step-*"))


def _fetch(host: str, folder: RunDirectory) -> None:
    """Rank 0 ran on a host that does not share the sweep's folder."""
    pack = on_host(host, ["tar", "-C", str(folder.path.parent), "-cf", "-", "--exclude=checkpoints", folder.path.name])
    with subprocess.Popen(pack, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as packer:
        unpack = ["tar", "-C", str(folder.path.parent), "-xf", "-", "--no-same-owner", folder.path.name]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(unpack, stdin=packer.stdout, capture_output=True, timeout=_FETCH_TIMEOUT_S)
        packer.kill()
