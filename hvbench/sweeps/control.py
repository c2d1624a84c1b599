"""Carrying out a planned sweep, here or through Slurm, and stopping it."""

import importlib.util
from pathlib import Path

from hvbench import units
from hvbench.config.sweep import sweep_config
from hvbench.errors import UserError
from hvbench.install.status import require_matching_horovod
from hvbench.launch.commands import launch_environment
from hvbench.missing_libraries import MissingLibrary
from hvbench.rundir.creation import claimed
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import write_manifest
from hvbench.rundir.sweep import PlannedRun, SweepDirectory, SweepManifest
from hvbench.sweeps import slurm
from hvbench.sweeps.dry_run import dry_run
from hvbench.sweeps.runner import Runner, gets_another_try
from hvbench.sweeps.secret_file import close_off_old_leaks, keep_secret_values, secret_values
from hvbench.sweeps.slurm_partitions import read_partitions, with_devices_decided
from hvbench.terminal import say

Obstacles = dict[str, str | None]
"""By a point's id: why it cannot run, or None if it can."""


def carry_out(sweep: SweepDirectory, manifest: SweepManifest, retry: bool, wait: bool) -> bool:
    """Runs or submits what is still to do. Returns whether the user stopped that."""
    if manifest.has_workloads and not importlib.util.find_spec("tensorflow"):
        raise MissingLibrary("tensorflow")
    if manifest.slurm:
        return _submit(sweep, manifest, retry, wait)
    return _run_here(sweep, manifest, retry)


def _run_here(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> bool:
    if manifest.has_workloads:
        require_matching_horovod()
    _require_data_of_tuning(manifest)
    obstacles = {point.id: point.obstacle for point in manifest.points}
    variables = sweep_config(manifest.definition).variables
    with claimed(sweep):
        secrets = secret_values(sweep, manifest)
        _store(sweep, manifest, secrets)
        _announce(sweep, manifest, obstacles)
        runs = _prepare_runs(sweep, manifest, obstacles, retry)
        sweep.stop_request.unlink(missing_ok=True)
        runner = Runner(sweep, launch_environment() | variables | secrets)
        runner.run(runs)
        return runner.is_stopping


def _submit(sweep: SweepDirectory, manifest: SweepManifest, retry: bool, wait: bool) -> bool:
    partitions = read_partitions(sweep_config(manifest.definition).slurm)
    manifest = with_devices_decided(sweep, manifest, partitions)
    obstacles = {point.id: point.obstacle or partitions.obstacle_to(point) for point in manifest.points}
    dry_run(sweep, manifest, retry)  # A script that cannot be written is refused before any is submitted.
    with claimed(sweep):
        secrets = secret_values(sweep, manifest)
        if sweep.manifest.exists():
            slurm.record_breakdowns(sweep, sweep.read(), slurm.queued(manifest))
        _store(sweep, manifest, secrets)
        _announce(sweep, manifest, obstacles)
        runs = _prepare_runs(sweep, manifest, obstacles, retry)
        slurm.submit(sweep, manifest, partitions.memory_option_for)
    if wait:
        try:
            slurm.follow(sweep, manifest, runs)
        except KeyboardInterrupt:
            return True
    return sweep.stop_request.exists()


def _require_data_of_tuning(manifest: SweepManifest) -> None:
    if not manifest.is_tuning or manifest.hosts:  # Other hosts may have what this one lacks.
        return
    for point in manifest.points:
        path = point.settings.get("data.path")
        if path is not None and not Path(str(path)).exists():
            raise UserError(f"There is no data at {path}.")


def _store(sweep: SweepDirectory, manifest: SweepManifest, secrets: dict[str, str]) -> None:
    """Writes the secrets and then the manifest, because an old sweep.json may be the only place that has them."""
    if not keep_secret_values(sweep, secrets):
        problem = f"Others can read every file in {sweep.path}, so the values of `environment` are not kept there."
        if manifest.slurm:
            sweep.secrets.unlink()
            raise UserError(f"{problem} Slurm's jobs need them: export them in this shell, or use another --run-dir.")
        say(f"{problem} A resume will ask for them.")
    if sweep.manifest.exists():
        close_off_old_leaks(sweep, sweep.read())
    write_manifest(sweep.manifest, manifest)


def _announce(sweep: SweepDirectory, manifest: SweepManifest, obstacles: Obstacles) -> None:
    if manifest.is_tuning:
        say(f"Tuning in {sweep.path}: {units.counted(len(manifest.runs), 'trial')}")
    else:
        points = units.counted(len(manifest.points), "point")
        say(f"Sweep in {sweep.path}: {points}, {units.counted(len(manifest.runs), 'run')}")
    if any(point.settled_device == "gpu" for point in manifest.points):
        say("The partition has GPUs, so device auto takes one for each rank.")
    commands = [point.command for point in manifest.points if point.command]
    if any(not command.steps and not command.duration_s for command in commands):
        say("Each run lasts until its program ends. To stop them sooner, give the matrix steps or duration_s.")
    for point in manifest.points:
        if obstacles[point.id]:
            say(f"Skipped: {', '.join(point.words)}. {obstacles[point.id]}")


def _prepare_runs(
    sweep: SweepDirectory, manifest: SweepManifest, obstacles: Obstacles, retry: bool
) -> list[PlannedRun]:
    """Marks the runs that are skipped and those that get another try. Returns all that have no obstacle."""
    for run in manifest.runs:
        state = sweep.state(run)
        obstacle = obstacles[run.point.id]
        if obstacle and state.status != "complete":
            sweep.set_state(run, status="skipped", cause=obstacle)
        elif gets_another_try(run, state, retry):
            sweep.set_state(run, status="waiting", cause=None)
    return [run for run in manifest.runs if not obstacles[run.point.id]]


def request_stop(sweep: SweepDirectory) -> list[str]:
    """Asks a running sweep to stop, and returns the ids of the Slurm jobs that this cancelled."""
    manifest = sweep.read()
    if manifest.slurm:
        job_ids = slurm.live_jobs(manifest)
        is_at_work = bool(job_ids)
    else:
        job_ids = []
        # Another machine's lock may not show here, so the runs' states count too.
        is_at_work = any(sweep.state(run).status == "running" for run in manifest.runs)
    if not (is_at_work or is_locked(sweep)):
        raise UserError(f"{sweep.path} is not running.")
    sweep.stop_request.touch()
    if job_ids:
        # The waiting jobs go first, or they would start in the place of the running ones.
        slurm.ask_slurm("scancel", *reversed(job_ids))
    return job_ids
