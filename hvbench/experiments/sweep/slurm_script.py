"""Which runs share a Slurm job, and that job's script."""

import re
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.sweep import SweepConfig
from hvbench.errors import UserError
from hvbench.launcher import python_module, shell_words
from hvbench.rundir.sweep import PlannedRun, Point, SweepDirectory, SweepManifest, digest


@dataclass(frozen=True)
class Job:
    name: str
    partition: str | None
    gpus_per_node: int
    runs: list[PlannedRun]

    def log(self, sweep: SweepDirectory) -> Path:
        return sweep.slurm / f"{self.name}.log"


def nodes_for(point: Point) -> int:
    return max(len(point.slots), (point.first_host or 0) + 1)


def gpus_for(point: Point) -> int:
    return max(point.slots, default=0) if point.device == "gpu" else 0


def jobs_of(manifest: SweepManifest) -> list[Job]:
    """By repeat, or study and workload, and kind of allocation: no node idles, and what is compared shares nodes."""
    jobs: dict[str, Job] = {}
    for run in (run for run in manifest.runs if not run.point.obstacle):
        point = run.point
        kind = (point.partition, gpus_for(point), len(point.slots), point.first_host is None, run.repeat)
        trials = (point.workload, point.labels["study"], "rerun" in point.labels) if point.labels else ()
        name = f"hvbench-{manifest.token}-{digest((*kind, *trials), 6)}"
        jobs.setdefault(name, Job(name, point.partition, gpus_for(point), [])).runs.append(run)
    return list(jobs.values())


def script_of(job: Job, runs: list[PlannedRun], config: SweepConfig, sweep: SweepDirectory) -> str:
    """`runs` are those of the job that are still to do."""
    slurm = config.slurm
    gres = ":".join(filter(None, ["gpu", slurm.gpu_type, str(job.gpus_per_node)])) if job.gpus_per_node else None
    values = {
        "job-name": job.name,
        "partition": job.partition,
        "account": slurm.account,
        "time": slurm.time,
        "nodes": max(nodes_for(run.point) for run in runs),
        "gres": gres,
        "signal": f"B:USR1@{slurm.save_s}",
        "output": "/dev/null",  # Slurm would read a % or a backslash in the log's path as a pattern.
    }
    options = [f"--{name}={value}" for name, value in values.items() if value] + ["--exclusive", "--requeue"]
    lines = ["#!/bin/bash", *(f"#SBATCH {_directive(option)}" for option in options + slurm.options)]
    lines += [f"exec >> {shell_words(job.log(sweep))} 2>&1", "trap '' USR1"]
    if slurm.modules:
        lines.append("type module > /dev/null 2>&1 || { path=$PATH; source /etc/profile; PATH=$path; }")
    lines += [f"module load {shell_words(module)} || exit" for module in slurm.modules]
    lines += [f"export {name}={shell_words(value)}" for name, value in config.variables.items()]
    if None in config.environment.values():
        lines.append(f"source {shell_words(sweep.secrets)} || exit")
    program = shell_words(*python_module("hvbench.experiments.sweep.slurm_job", sweep.path))
    return "\n".join([*lines, " \\\n    ".join([f"exec {program}", *(run.id for run in runs)])]) + "\n"


def _directive(option: str) -> str:
    """sbatch splits these lines itself: it knows double quotes and backslashes, and expands nothing."""
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"--[a-z][a-z-]*", name):
        raise UserError(f"slurm.options: write {name!r} as one long option, like --qos=high.")
    if not re.fullmatch(r"[\w:@/.,+-]*", value):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return name + equals + value
