"""Which runs share a Slurm job, and that job's script."""

from dataclasses import dataclass
from pathlib import Path

from hvbench.config.sweep import SlurmConfig, SweepConfig
from hvbench.launch.commands import python_module
from hvbench.rundir.sweep import PlannedRun, Point, SweepDirectory, SweepManifest, digest
from hvbench.sweeps.slurm_options import directive, names_memory, with_gpus
from hvbench.terminal import shell_words

# --exclusive gives all cores, but only the site's default memory.
ALL_MEMORY = "--mem=0"


@dataclass(frozen=True)
class SlurmJob:
    """Runs that share one allocation."""

    name: str
    partition: str | None
    runs: list[PlannedRun]

    def log(self, sweep: SweepDirectory) -> Path:
        return sweep.slurm / f"{self.name}.log"


def breakdown_mark(sweep: SweepDirectory, job_name: str) -> Path:
    """A file with the job's number, which a job leaves behind only if it broke. Slurm forgets a job within minutes."""
    return sweep.slurm / f"{job_name}.broken"


def nodes_for(point: Point) -> int:
    return max(len(point.slots), (point.first_host or 0) + 1)


def gpus_for(point: Point) -> int:
    """The number of GPUs that the point needs on each node."""
    return max(point.slots, default=0) if point.needs_gpus else 0


def jobs_of(manifest: SweepManifest) -> list[SlurmJob]:
    """Divides a sweep's runs into jobs, so that no node idles and what is compared runs on the same nodes."""
    jobs: dict[str, SlurmJob] = {}
    for run in manifest.runs:
        if run.point.obstacle:
            continue
        name = f"hvbench-{manifest.token}-{digest(_job_key(run), length=6)}"
        if name not in jobs:
            jobs[name] = SlurmJob(name, run.point.partition, runs=[])
        jobs[name].runs.append(run)
    return list(jobs.values())


def _job_key(run: PlannedRun) -> list[object]:
    """What the runs of one job have in common: the kind of allocation, the repeat and, in a tuning, the study."""
    point = run.point
    # A job is found by its name, so that must not depend on what `auto` comes to.
    gpus = gpus_for(point) if point.device == "gpu" else 0
    key: list[object] = [point.partition, gpus, len(point.slots), point.first_host is None, run.repeat]
    trial = point.trial
    if trial:
        key += [point.workload, trial.study, trial.rerun is not None]
    return key


def options_of(job: SlurmJob, runs: list[PlannedRun], slurm: SlurmConfig, memory_option: str = ALL_MEMORY) -> list[str]:
    """sbatch's options for those of the job's runs that are still to do. The user's come last, so they count."""
    values = {
        "job-name": job.name,
        "partition": job.partition,
        "account": slurm.account,
        "time": slurm.time,
        "nodes": max(nodes_for(run.point) for run in runs),
        "signal": f"B:USR1@{slurm.save_s}",
        "output": "/dev/null",  # Slurm would read a % or a backslash in the log's path as a pattern.
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    options += ["--exclusive", "--requeue"]
    if not names_memory(slurm.options):
        options.append(memory_option)
    gpus = max(gpus_for(run.point) for run in runs)
    if not gpus:
        return options + slurm.options
    gres = f"gpu:{slurm.gpu_type}:{gpus}" if slurm.gpu_type else f"gpu:{gpus}"
    return options + with_gpus(slurm.options, gres)


def script_of(
    job: SlurmJob, runs: list[PlannedRun], config: SweepConfig, sweep: SweepDirectory, memory_option: str = ALL_MEMORY
) -> str:
    """The job's batch script. `runs` are those of its runs that are still to do."""
    slurm = config.slurm
    lines = ["#!/bin/bash"]
    lines += [directive(option) for option in options_of(job, runs, slurm, memory_option)]
    lines.append(f"exec >> {shell_words(job.log(sweep))} 2>&1")
    lines.append("trap '' USR1")  # The warning of the time limit must not end the job before Python listens for it.
    lines.append(f'echo "$SLURM_JOB_ID" > {shell_words(breakdown_mark(sweep, job.name))}  # Until it ends in order.')
    if slurm.modules:
        lines.append("type module > /dev/null 2>&1 || { path=$PATH; source /etc/profile; PATH=$path; }")
    lines += [f"module load {shell_words(module)} || exit" for module in slurm.modules]
    lines += [f"export {name}={shell_words(value)}" for name, value in config.variables.items()]
    has_secrets = None in config.environment.values()
    if has_secrets:
        lines.append(f"source {shell_words(sweep.secrets)} || exit")
    program = shell_words(*python_module("hvbench.sweeps.slurm_job", sweep.path))
    run_ids = [run.id for run in runs]
    lines.append(" \\\n    ".join([f"exec {program}", *run_ids]))
    return "\n".join(lines) + "\n"
