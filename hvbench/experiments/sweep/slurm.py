"""Submitting a sweep's jobs and following them. They are found by name, so no id can get lost."""

import re
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass

from hvbench import units
from hvbench.config.sweep import SlurmConfig, sweep_config
from hvbench.errors import UserError
from hvbench.experiments.sweep.progress import SweepProgress
from hvbench.experiments.sweep.slurm_script import Job, gpus_for, jobs_of, nodes_for, script_of
from hvbench.files import write_atomically
from hvbench.launcher import launch_environment
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, SweepDirectory, SweepManifest
from hvbench.terminal import say

_POLL_S = 5.0
_BROKE = ("FAILED", "OUT_OF_MEMORY")
_OVER = (*_BROKE, "COMPLETED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE")
_GPUS = re.compile(r"\bgpu:(?:([^:,(]+):)?(\d+)")


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _OVER


def ask_slurm(*command: str) -> str:
    if not shutil.which(command[0]):
        raise UserError(f"{command[0]} is not on PATH. Run this on the cluster's login node, or add --dry-run.")
    # These would hide jobs or partitions.
    environment = {k: v for k, v in launch_environment().items() if not k.startswith(("SQUEUE_", "SINFO_", "SCANCEL_"))}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise UserError(f"Slurm refused: {' '.join(done.stderr.split())}")
    return done.stdout


def queued(manifest: SweepManifest) -> dict[str, Queued]:
    """The newest job of each name."""
    rows = ask_slurm("squeue", "--noheader", "--me", "--states=all", "--sort=i", "--format=%j|%i|%T|%r").splitlines()
    own = (row.split("|", 3) for row in rows if row.startswith(f"hvbench-{manifest.token}-"))
    return {name: Queued(*facts) for name, *facts in own}


def beyond_the_cluster(points: list[Point], config: SlurmConfig) -> dict[str, str]:
    """By id, why a point can never get its nodes. Slurm may accept such a job and leave it pending for ever."""
    rows = [row.split("|") for row in ask_slurm("sinfo", "--noheader", "--Node", "--format=%P|%G").splitlines()]
    default = next((name.removesuffix("*") for name, _ in rows if name.endswith("*")), "")
    gpus: dict[str, list[int]] = {}
    for name, gres in rows:
        own = sum(int(count) for kind, count in _GPUS.findall(gres) if config.gpu_type in (None, kind))
        gpus.setdefault(name.removesuffix("*"), []).append(own)
    causes = {}
    for point in (point for point in points if not point.obstacle):
        if (partition := point.partition or default) not in gpus:
            raise UserError(f"Slurm has no partition {partition or 'by default'}. It has: {', '.join(gpus)}.")
        if (fitting := sum(own >= gpus_for(point) for own in gpus[partition])) < nodes_for(point):
            each = f" with {units.counted(gpus_for(point), 'GPU')}" * bool(gpus_for(point))
            needs = units.counted(nodes_for(point), "node") + each
            causes[point.id] = f"It needs {needs}, and partition {partition} has {fitting or 'none'}."
    return causes


def _to_do(sweep: SweepDirectory, job: Job) -> list[PlannedRun]:
    return [run for run in job.runs if sweep.state(run).status not in ENDED]


def submit(sweep: SweepDirectory, manifest: SweepManifest) -> None:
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
        if (runs := _to_do(sweep, job)) and (job.name not in known or known[job.name].is_over):
            write_atomically(script := sweep.slurm / f"{job.name}.sh", script_of(job, runs, config, sweep))
            number = ask_slurm("sbatch", "--parsable", str(script)).strip().partition(";")[0]
            say(f"Submitted job {number}: {units.counted(len(runs), 'run')}")


def follow(sweep: SweepDirectory, manifest: SweepManifest, runs: list[PlannedRun]) -> None:
    jobs = jobs_of(manifest)
    with SweepProgress(sweep, runs) as progress:
        while True:
            try:
                known = queued(manifest)
            except UserError as error:  # A busy controller times out now and then.
                progress.show(str(error))
                time.sleep(_POLL_S)
                continue
            for job in jobs:
                if (own := known.get(job.name)) and own.state in _BROKE:
                    _record_breakdown(sweep, job, own)
            for run in list(progress.open.values()):
                progress.look(run)
            if not (live := [job for job in known.values() if not job.is_over]):
                return
            states = Counter(job.state.lower() + f" ({job.reason})" * (job.state == "PENDING") for job in live)
            progress.show("jobs: " + ", ".join(f"{count} {state}" for state, count in states.items()))
            time.sleep(_POLL_S)


def _record_breakdown(sweep: SweepDirectory, job: Job, ended: Queued) -> None:
    for run in _to_do(sweep, job):
        lines = job.log(sweep).read_text(errors="replace").strip().splitlines() if job.log(sweep).exists() else []
        said = lines[-1][:500] if lines else f"It wrote no log: do the nodes share {sweep.path}?"
        sweep.set_state(run, status="failed", cause=f"Slurm job {ended.id} ended as {ended.state}. {said}")


def live_jobs(manifest: SweepManifest) -> list[str]:
    return [job.id for job in queued(manifest).values() if not job.is_over]
