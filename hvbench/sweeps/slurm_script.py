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
class Job:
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
    """On each node."""
    return max(point.slots, default=0) if point.needs_gpus else 0


def jobs_of(manifest: SweepManifest) -> list[Job]:
    """By repeat, or study and workload, and kind of allocation: no node idles, and what is compared shares nodes."""
    jobs: dict[str, Job] = {}
    for run in manifest.runs:
        point = run.point
        if point.obstacle:
            continue
        # A job is found by its name, so that does not depend on what `auto` comes to.
        named_gpus = gpus_for(point) if point.device == "gpu" else 0
        kind = (point.partition, named_gpus, len(point.slots), point.first_host is None, run.repeat)
        trials = (point.workload, point.labels["study"], "rerun" in point.labels) if point.labels else ()
        name = f"hvbench-{manifest.token}-{digest((*kind, *trials), 6)}"
        jobs.setdefault(name, Job(name, point.partition, [])).runs.append(run)
    return list(jobs.values())


def options_of(job: Job, runs: list[PlannedRun], slurm: SlurmConfig, memory_option: str = ALL_MEMORY) -> list[str]:
    """sbatch's, for those of the job's runs that are still to do. The user's come last, so they count."""
    values = {
        "job-name": job.name,
        "partition": job.partition,
        "account": slurm.account,
        "time": slurm.time,
        "nodes": max(nodes_for(run.point) for run in runs),
        "signal": f"B:USR1@{slurm.save_s}",
        "output": "/dev/null",  # Slurm would read a % or a backslash in the log's path as a pattern.
    }
    options = [f"--{name}={value}" for name, value in values.items() if value] + ["--exclusive", "--requeue"]
    if not names_memory(slurm.options):
        options.append(memory_option)
    gpus = max(gpus_for(run.point) for run in runs)
    if not gpus:
        return options + slurm.options
    gres = f"gpu:{slurm.gpu_type}:{gpus}" if slurm.gpu_type else f"gpu:{gpus}"
    return options + with_gpus(slurm.options, gres)


def script_of(
    job: Job, runs: list[PlannedRun], config: SweepConfig, sweep: SweepDirectory, memory_option: str = ALL_MEMORY
) -> str:
    """`runs` are those of the job that are still to do."""
    slurm = config.slurm
    lines = ["#!/bin/bash", *map(directive, options_of(job, runs, slurm, memory_option))]
    lines += [f"exec >> {shell_words(job.log(sweep))} 2>&1", "trap '' USR1"]
    lines.append(f'echo "$SLURM_JOB_ID" > {shell_words(breakdown_mark(sweep, job.name))}  # Until the runs begin.')
    if slurm.modules:
        lines.append("type module > /dev/null 2>&1 || { path=$PATH; source /etc/profile; PATH=$path; }")
    lines += [f"module load {shell_words(module)} || exit" for module in slurm.modules]
    lines += [f"export {name}={shell_words(value)}" for name, value in config.variables.items()]
    if None in config.environment.values():
        lines.append(f"source {shell_words(sweep.secrets)} || exit")
    program = shell_words(*python_module("hvbench.sweeps.slurm_job", sweep.path))
    return "\n".join([*lines, " \\\n    ".join([f"exec {program}", *(run.id for run in runs)])]) + "\n"
