"""Runs a sweep's runs one after another: on the hosts that were given, or inside a Slurm job."""

import importlib.util
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from hvbench.config.credentials import SECRET_NAMES_VARIABLE, Secrets
from hvbench.config.environment import secret_names
from hvbench.config.load import read_text
from hvbench.config.sweep import sweep_config
from hvbench.errors import UserError
from hvbench.install.toolchain import gpu_names
from hvbench.lab.cluster import current_lab, links_capped
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.job import Job
from hvbench.launch.leftovers import kill_on_other_hosts
from hvbench.launch.processes import kill_processes_of_job
from hvbench.launch.signals import StopSignals
from hvbench.launch.ssh import is_local
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, RunState, SweepDirectory, digest
from hvbench.sweeps.command import command_of, hosts_for
from hvbench.sweeps.command_runs import CommandWatch, why_not_the_points_job
from hvbench.sweeps.comparability import DataCheck, has_result, require_unedited_workload
from hvbench.sweeps.host_questions import has_checkpoint
from hvbench.sweeps.progress import SweepProgress
from hvbench.sweeps.remote_runs import can_continue_on, fetch_records
from hvbench.sweeps.run_log import RunLog
from hvbench.sweeps.run_records import RunRecords, is_complete, last_launch
from hvbench.sweeps.watchdog import Watchdog
from hvbench.terminal import say

_POLL_S = 0.2
# After a command has been asked to stop, its launcher and its monitor have this long to end it and close its records.
_COMMAND_ENDS_S = 90.0


class Runner:
    def __init__(
        self,
        sweep: SweepDirectory,
        environment: dict[str, str],
        allocation: list[str] | None = None,
        on_signal: Callable[[int], None] = lambda number: None,
    ) -> None:
        """`environment` is that of the runs, with the sweep's variables in it. `allocation` is a Slurm job's nodes."""
        self._sweep = sweep
        self._allocation = allocation
        self._manifest = sweep.read()
        self._config = sweep_config(self._manifest.definition)
        names = secret_names(self._manifest.definition)
        self._environment = environment | {SECRET_NAMES_VARIABLE: ",".join(names)}
        self._secrets = Secrets({name: environment[name] for name in names if name in environment})
        self._data_check = DataCheck(sweep, self._manifest)
        self._gpus_by_host: dict[str, int] = {}
        self._was_asked_to_stop = False
        self.signals = StopSignals(on_signal)

    def run(self, runs: list[PlannedRun]) -> None:
        """Carries out those of the runs that have not ended, until all are done or the sweep is told to stop."""
        with self.signals:
            for run in runs:
                self._recover_from_kill(run)
            with SweepProgress(self._sweep, runs) as progress:
                for run in runs:
                    if self._sweep.state(run).status not in ENDED and not self.is_stopping:
                        self._run_one(run, progress)
                        progress.announce_if_ended(run)

    def ask_to_stop(self) -> None:
        """Makes the current run save, and lets no other begin. Any thread may call it."""
        self._was_asked_to_stop = True

    @property
    def is_stopping(self) -> bool:
        return self._was_asked_to_stop or bool(self.signals.received) or os.path.lexists(self._sweep.stop_request)

    def _recover_from_kill(self, run: PlannedRun) -> None:
        """Cleans up after a run that was going on when its sweep was killed. It may have finished all the same."""
        state = self._sweep.state(run)
        if state.status != "running":
            return
        self._kill_leftovers(state)
        folder = self._sweep.run_directory(run, state.attempt)
        counts = is_complete(folder) and not (run.point.command and why_not_the_points_job(run.point, folder))
        self._sweep.set_state(run, status="complete" if counts else "interrupted")

    def _run_one(self, run: PlannedRun, progress: SweepProgress) -> None:
        hosts = hosts_for(run.point, self._manifest.hosts, self._allocation)
        try:
            obstacle = self._obstacle(run.point, hosts)
            if obstacle:
                self._sweep.set_state(run, status="skipped", cause=obstacle)
                return
            require_unedited_workload(run.point)
            self._data_check.require_not_refused(run.point)
            with links_capped(hosts, run.point.link_bits_per_s):
                self._launch(run, hosts, progress)
        except UserError as error:
            status = "interrupted" if self.is_stopping else "failed"
            self._sweep.set_state(run, status=status, cause=self._secrets.hidden_in(str(error)), diverged=False)

    def _obstacle(self, point: Point, hosts: list[str]) -> str | None:
        """Why the point cannot run on these hosts now, if there is a reason."""
        if point.obstacle:
            return point.obstacle
        if _has_edited_submission(point):
            return "The submission was edited after the tuning was planned. Undo that, or begin another tuning."
        if point.engine == "ddp" and not importlib.util.find_spec("torch"):
            return "PyTorch is not installed. Install hvbench with its torch extra."
        if point.link_bits_per_s and not _are_in_lab(hosts):
            return "Only the lab's links can be capped. Start the sweep with `hvbench lab --`."
        if point.needs_gpus:
            for host, ranks in zip(hosts, point.slots, strict=True):
                gpus = self._gpus_of(host)
                if gpus < ranks:
                    return f"It needs a GPU for each rank, and {host} has {gpus or 'none'}."
        return None

    def _gpus_of(self, host: str) -> int:
        if host not in self._gpus_by_host:
            with HostConnection(host) as connection:
                self._gpus_by_host[host] = len(connection.call(gpu_names))
        return self._gpus_by_host[host]

    def _launch(self, run: PlannedRun, hosts: list[str], progress: SweepProgress) -> None:
        """Runs the run's job to its end, and stores how it ended."""
        resume = resumes(self._sweep, run, hosts)
        state = self._mark_running(run, hosts, resume)
        folder = self._sweep.run_directory(run, state.attempt)
        records = RunRecords(folder)
        command = command_of(run, self._config, hosts, folder.path, resume)
        users_command = run.point.command
        watch = CommandWatch(run.point, users_command, records, self._config.stall_s) if users_command else None
        with RunLog(self._sweep.log(run), command, self._secrets) as log:
            # It starts in /, because other hosts may lack the sweep's working directory.
            job = Job(
                command, self._environment, output=log.add_output, errors=log.add_error, folder="/", token=state.token
            )
            watchdog = Watchdog(records, log, hosts=hosts, token=job.token, stall_s=self._config.stall_s)
            try:
                with job, watchdog:
                    why_hung = self._follow(run, job, records, watchdog, watch, progress)
                    if watch:
                        self._end_command(job)
            finally:
                if not is_complete(folder):
                    self._kill_leftovers(state)

        failure_in_log = log.quoted_failure() or f"The launcher exited with status {job.status}."
        if watch:
            ending = watch.ending(is_sweep_stopping=self.is_stopping, why_hung=why_hung, failure_in_log=failure_in_log)
            cause = self._secrets.hidden_in(ending.cause) if ending.cause else None
            self._sweep.set_state(run, status=ending.status, cause=cause)
            return

        rank_0_host = hosts[0]
        if not is_local(rank_0_host) and (state.checkpoint_host or not folder.manifest.exists()):
            fetch_records(rank_0_host, folder)
            checkpoint_host = rank_0_host if can_continue_on(rank_0_host, folder) else None
            self._sweep.set_state(run, checkpoint_host=checkpoint_host)

        self._store_ending(run, records, why_hung, records.failure() or failure_in_log)

    def _mark_running(self, run: PlannedRun, hosts: list[str], resume: bool) -> RunState:
        before = self._sweep.state(run)
        return self._sweep.set_state(
            run,
            status="running",
            cause=None,
            diverged=False,
            attempt=before.attempt if resume else before.attempt + 1,
            checkpoint_host=before.checkpoint_host if resume else None,
            token=secrets.token_hex(),
            hosts=hosts,
            slurm_job=os.environ.get("SLURM_JOB_ID"),
        )

    def _follow(
        self,
        run: PlannedRun,
        job: Job,
        records: RunRecords,
        watchdog: Watchdog,
        watch: CommandWatch | None,
        progress: SweepProgress,
    ) -> str | None:
        """Returns when the job has ended or is to be killed. If it hangs, returns what the watchdog says of that."""
        can_save = run.point.engine == "horovod" and run.repeat is not None
        has_checked_data = False
        while job.status is None and not self.signals.is_insistent:
            progress.show_running(run, records.recent_step())
            if self.is_stopping and not can_save:
                return None
            if watch and watch.should_stop():
                return None
            if self.is_stopping and not job.was_asked_to_stop:
                job.stop()
                say("Stopping: the run saves after its current step. A second Ctrl-C ends it at once.")
            launch = None if has_checked_data else records.launch()
            if launch:
                self._data_check.require_same(run.point, launch)
                has_checked_data = True
            why_hung = watchdog.why_hung()
            if why_hung:
                return why_hung
            time.sleep(_POLL_S)
        return None

    def _end_command(self, job: Job) -> None:
        """Ends a user's command through its `monitor`, which then still writes the last steps and any hang's stacks."""
        deadline_s = time.monotonic() + _COMMAND_ENDS_S
        while job.status is None and not self.signals.is_insistent and time.monotonic() < deadline_s:
            job.stop()
            time.sleep(_POLL_S)

    def _store_ending(self, run: PlannedRun, records: RunRecords, why_hung: str | None, failure: str) -> None:
        """Stores the run's status. `failure` is its cause if the run neither finished, hung nor was stopped."""
        launch = records.launch()
        if launch:
            self._data_check.require_same(run.point, launch)
        was_stopped = launch is not None and launch.status == "stopped"
        if is_complete(records.folder):
            self._sweep.set_state(run, status="complete")
        elif why_hung:
            self._sweep.set_state(run, status="hung", cause=why_hung)
        elif self.is_stopping or was_stopped:
            self._sweep.set_state(run, status="interrupted")
        else:
            diverged = launch is not None and launch.has_diverged
            self._sweep.set_state(run, status="failed", cause=self._secrets.hidden_in(failure), diverged=diverged)

    def _kill_leftovers(self, state: RunState) -> None:
        if not state.token:
            return
        kill_processes_of_job(state.token)
        # Slurm ends a job's own processes, and starts nothing in one that is being cancelled.
        if self._allocation and (self.is_stopping or not set(state.hosts) <= set(self._allocation)):
            return
        kill_on_other_hosts(state.hosts, state.token)


def _has_edited_submission(point: Point) -> bool:
    trial = point.trial
    if trial is None or trial.code_digest is None:
        return False
    source = read_text(Path(point.settings["optimizer.file"]))
    return digest(source) != trial.code_digest


def _are_in_lab(hosts: list[str]) -> bool:
    lab = current_lab()
    return lab is not None and set(hosts) <= set(lab.names)


def gets_another_try(run: PlannedRun, state: RunState, retry: bool) -> bool:
    """Whether a resume starts a run that has ended once more. `retry` is the flag of that name."""
    if state.status == "skipped":
        return True
    return retry and state.status in ("failed", "hung") and not has_result(run, state)


def resumes(sweep: SweepDirectory, run: PlannedRun, hosts: list[str]) -> bool:
    """Whether the run goes on from a checkpoint on these hosts. Otherwise it begins another attempt."""
    state = sweep.state(run)
    folder = sweep.run_directory(run, state.attempt)
    if state.status not in ("interrupted", "running") or last_launch(folder) is None:
        return False
    return state.checkpoint_host == hosts[0] or has_checkpoint(str(folder.path))
