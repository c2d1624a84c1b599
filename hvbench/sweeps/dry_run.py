"""What `--dry-run` shows: the commands or Slurm scripts that a sweep still has to run."""

from dataclasses import dataclass

from hvbench import units
from hvbench.config.environment import secret_names
from hvbench.config.sweep import SweepConfig, sweep_config
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory, SweepManifest
from hvbench.sweeps.command import command_of, hosts_for
from hvbench.sweeps.command_runs import steps_to_stop_after
from hvbench.sweeps.runner import gets_another_try, resumes
from hvbench.sweeps.slurm_script import jobs_of, script_of
from hvbench.terminal import shell_words


@dataclass(frozen=True)
class DryRunItem:
    title: str
    text: str | None
    """A command or a script. None for a point that will be skipped."""


def dry_run(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> list[DryRunItem]:
    """The points that will be skipped, and then the commands or scripts that are still to run."""
    config = sweep_config(manifest.definition)
    to_do = _runs_to_do(sweep, manifest, retry)
    items = []
    for point in manifest.points:
        if point.obstacle:
            items.append(DryRunItem(f"Skipped: {', '.join(point.words)}. {point.obstacle}", None))
    if manifest.slurm:
        return items + _scripts(sweep, manifest, config, to_do)
    return items + [DryRunItem(_title_of(run), _command_to_paste(sweep, manifest, config, run)) for run in to_do]


def _title_of(run: PlannedRun) -> str:
    """The run's name, with the limits that only the sweep keeps and its command does not."""
    command = run.point.command
    limits = []
    steps = steps_to_stop_after(run.point)
    if steps:
        limits.append(units.counted(steps, "step"))
    if command and command.duration_s:
        limits.append(f"{units.duration(command.duration_s)} of training")
    return f"{run.label}. The sweep stops it after {' or '.join(limits)}." if limits else run.label


def _runs_to_do(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> list[PlannedRun]:
    to_do = []
    for run in manifest.runs:
        if run.point.obstacle:
            continue
        state = sweep.state(run)
        if state.status not in ENDED or gets_another_try(run, state, retry):
            to_do.append(run)
    return to_do


def _scripts(
    sweep: SweepDirectory, manifest: SweepManifest, config: SweepConfig, to_do: list[PlannedRun]
) -> list[DryRunItem]:
    ids_to_do = {run.id for run in to_do}
    items = []
    for job in jobs_of(manifest):
        runs = [run for run in job.runs if run.id in ids_to_do]
        if not runs:
            continue
        title = f"{job.name}.sh"
        if any(run.point.device == "auto" for run in runs):
            title += ". With device auto, it also gets --gres if the partition has GPUs."
        items.append(DryRunItem(title, script_of(job, runs, config, sweep)))
    return items


def _command_to_paste(sweep: SweepDirectory, manifest: SweepManifest, config: SweepConfig, run: PlannedRun) -> str:
    """The run's command as a line of shell. It takes each secret from the shell, which refuses one that is unset."""
    hosts = hosts_for(run.point, manifest.hosts)
    resume = resumes(sweep, run, hosts)
    attempt = sweep.state(run).attempt
    folder = sweep.run_directory(run, attempt if resume else attempt + 1)
    words = command_of(run, config, hosts, folder.path, resume)
    if config.variables:
        assignments = [f"{name}={value}" for name, value in config.variables.items()]
        words = ["env", *assignments, *words]
    from_the_shell = [f'{name}="${{{name}?}}"' for name in secret_names(manifest.definition)]
    return " ".join([*from_the_shell, shell_words(*words)])
