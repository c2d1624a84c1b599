"""Submitting a sweep's jobs and following them. They are found by name, so no id can get lost."""

import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from hvbench import units
from hvbench.config.sweep import sweep_config
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.launch.commands import launch_environment
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, SweepDirectory, SweepManifest
from hvbench.sweeps.progress import SweepProgress
from hvbench.sweeps.slurm_options import overruling_variables
from hvbench.sweeps.slurm_script import SlurmJob, breakdown_mark, jobs_of, options_of, script_of
from hvbench.terminal import say

_POLL_S = 5.0
_BROKE = ("FAILED", "OUT_OF_MEMORY")
_OVER = (*_BROKE, "COMPLETED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE")
# These would hide jobs or partitions.
_FILTERING_VARIABLES = ("SQUEUE_", "SINFO_", "SCANCEL_")


@dataclass(frozen=True)
class Queued:
    """A job as squeue shows it. `reason` says why it is pending."""

    id: str
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    @property
    def state_in_words(self) -> str:
        if self.state == "PENDING":
            return f"pending ({self.reason})"
        return self.state.lower()


def ask_slurm(*command: str, without_variables: Collection[str] = ()) -> str:
    """Runs one of Slurm's commands, and returns its output."""
    if not shutil.which(command[0]):
        raise UserError(f"{command[0]} is not on PATH. Run this on the cluster's login node, or add --dry-run.")
    environment = {
        name: value
        for name, value in launch_environment().items()
        if name not in without_variables and not name.startswith(_FILTERING_VARIABLES)
    }
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise UserError(f"Slurm refused: {' '.join(done.stderr.split())}")
    return done.stdout


def queued(manifest: SweepManifest) -> dict[str, Queued]:
    """The sweep's jobs that Slurm still knows, by name. Of several with one name, the newest counts."""
    rows = ask_slurm("squeue", "--noheader", "--me", "--all", "--states=all", "--sort=i", "--format=%j|%i|%T|%r")
    jobs = {}
    for row in rows.splitlines():
        if row.startswith(f"hvbench-{manifest.token}-"):
            name, number, state, reason = row.split("|", 3)
            jobs[name] = Queued(number, state, reason)
    return jobs


def _to_do(sweep: SweepDirectory, job: SlurmJob) -> list[PlannedRun]:
    return [run for run in job.runs if sweep.state(run).status not in ENDED]


def submit(sweep: SweepDirectory, manifest: SweepManifest, memory_option_for: Callable[[Point], str]) -> None:
    """Submits each job that has runs to do and is not in the queue already."""
    config = sweep_config(manifest.definition)
    known = queued(manifest)
    while any(job.state == "COMPLETING" for job in known.values()):
        say("Waiting for a job that is still ending.")
        time.sleep(_POLL_S)
        known = queued(manifest)
    sweep.stop_request.unlink(missing_ok=True)
    sweep.slurm.mkdir(exist_ok=True)
    for job in jobs_of(manifest):
        runs = _to_do(sweep, job)
        is_in_queue = job.name in known and not known[job.name].is_over
        if not runs or is_in_queue:
            continue
        script = sweep.slurm / f"{job.name}.sh"
        memory_option = memory_option_for(runs[0].point)
        write_atomically(script, script_of(job, runs, config, sweep, memory_option))
        breakdown_mark(sweep, job.name).unlink(missing_ok=True)
        overruling = overruling_variables(options_of(job, runs, config.slurm, memory_option))
        answer = ask_slurm("sbatch", "--parsable", str(script), without_variables=overruling)
        job_id = answer.strip().partition(";")[0]  # The cluster's name may follow.
        say(f"Submitted job {job_id}: {units.counted(len(runs), 'run')}")


def follow(sweep: SweepDirectory, manifest: SweepManifest, runs: list[PlannedRun]) -> None:
    """Shows the progress of the runs until all of the sweep's jobs are over."""
    with SweepProgress(sweep, runs) as progress:
        while True:
            try:
                known = queued(manifest)
            except UserError as error:  # A busy controller times out now and then.
                progress.show(str(error))
                time.sleep(_POLL_S)
                continue
            record_breakdowns(sweep, manifest, known)
            progress.announce_all_that_ended()
            live = [job for job in known.values() if not job.is_over]
            if not live:
                return
            states = Counter(job.state_in_words for job in live)
            progress.show("jobs: " + ", ".join(f"{count} {state}" for state, count in states.items()))
            time.sleep(_POLL_S)


def record_breakdowns(sweep: SweepDirectory, manifest: SweepManifest, known: dict[str, Queued]) -> None:
    """Fails the remaining runs of each job that broke, whether or not Slurm still knows it."""
    for job in jobs_of(manifest):
        mark = breakdown_mark(sweep, job.name)
        if job.name in known:
            ended = known[job.name]
            if ended.state in _BROKE:
                _fail_remaining_runs(sweep, job, f"Slurm job {ended.id} ended as {ended.state}.")
            if ended.is_over:
                mark.unlink(missing_ok=True)
        elif mark.exists() and not sweep.stop_request.exists():
            _fail_remaining_runs(sweep, job, f"Slurm job {mark.read_text().strip()} broke.")
            mark.unlink(missing_ok=True)


def _fail_remaining_runs(sweep: SweepDirectory, job: SlurmJob, what_happened: str) -> None:
    runs = _to_do(sweep, job)
    if not runs:
        return
    log = job.log(sweep)
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    last_line = lines[-1][:500] if lines else f"It wrote no log: do the nodes share {sweep.path}?"
    for run in runs:
        sweep.set_state(run, status="failed", cause=f"{what_happened} {last_line}", diverged=False)


def live_jobs(manifest: SweepManifest) -> list[str]:
    """The ids of the sweep's jobs that are pending or running."""
    return [job.id for job in queued(manifest).values() if not job.is_over]
