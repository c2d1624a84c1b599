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
from hvbench.sweeps.slurm_script import Job, breakdown_mark, jobs_of, options_of, script_of
from hvbench.terminal import say

_POLL_S = 5.0
_BROKE = ("FAILED", "OUT_OF_MEMORY")
_OVER = (*_BROKE, "COMPLETED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE")
# These would hide jobs or partitions.
_FILTERING_VARIABLES = ("SQUEUE_", "SINFO_", "SCANCEL_")


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _OVER


def ask_slurm(*command: str, without_variables: Collection[str] = ()) -> str:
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
    """The newest job of each name."""
    rows = ask_slurm("squeue", "--noheader", "--me", "--all", "--states=all", "--sort=i", "--format=%j|%i|%T|%r")
    jobs = {}
    for row in rows.splitlines():
        if row.startswith(f"hvbench-{manifest.token}-"):
            name, number, state, reason = row.split("|", 3)
            jobs[name] = Queued(number, state, reason)
    return jobs


def _to_do(sweep: SweepDirectory, job: Job) -> list[PlannedRun]:
    return [run for run in job.runs if sweep.state(run).status not in ENDED]


def submit(sweep: SweepDirectory, manifest: SweepManifest, memory_option_for: Callable[[Point], str]) -> None:
    """Those with runs to do that are not in the queue."""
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
        say(f"Submitted job {answer.strip().partition(';')[0]}: {units.counted(len(runs), 'run')}")


def follow(sweep: SweepDirectory, manifest: SweepManifest, runs: list[PlannedRun]) -> None:
    with SweepProgress(sweep, runs) as progress:
        while True:
            try:
                known = queued(manifest)
            except UserError as error:  # A busy controller times out now and then.
                progress.show(str(error))
                time.sleep(_POLL_S)
                continue
            record_breakdowns(sweep, manifest, known)
            for run in list(progress.open.values()):
                progress.look(run)
            if not (live := [job for job in known.values() if not job.is_over]):
                return
            states = Counter(job.state.lower() + f" ({job.reason})" * (job.state == "PENDING") for job in live)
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


def _fail_remaining_runs(sweep: SweepDirectory, job: Job, what_happened: str) -> None:
    runs = _to_do(sweep, job)
    if not runs:
        return
    log = job.log(sweep)
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    said = lines[-1][:500] if lines else f"It wrote no log: do the nodes share {sweep.path}?"
    for run in runs:
        sweep.set_state(run, status="failed", cause=f"{what_happened} {said}")


def live_jobs(manifest: SweepManifest) -> list[str]:
    return [job.id for job in queued(manifest).values() if not job.is_over]
