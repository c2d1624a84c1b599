"""What the user asked `sweep` for, and what that means for a new sweep or a resumed one."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench import units
from hvbench.config.environment import secret_names
from hvbench.config.load import Settings
from hvbench.config.stored import usable_definition
from hvbench.config.sweep import SweepConfig, changed, read_sweep, sweep_config
from hvbench.errors import UserError
from hvbench.install.status import require_matching_horovod
from hvbench.launch.commands import launch_environment
from hvbench.launch.identity import launched_as
from hvbench.rundir.creation import claimed, new_run_folder
from hvbench.rundir.credentials import without_credentials
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import write_manifest
from hvbench.rundir.sweep import ENDED, PlannedRun, Point, RunState, SweepDirectory, SweepManifest
from hvbench.sweeps import slurm
from hvbench.sweeps.command import command_of, hosts_for
from hvbench.sweeps.identity import require_same_sweep
from hvbench.sweeps.points import points_of
from hvbench.sweeps.runner import Runner, resumes
from hvbench.sweeps.secret_file import close_off_old_leaks, keep_secret_values, secret_values
from hvbench.sweeps.slurm_partitions import read_partitions, with_devices_settled
from hvbench.sweeps.slurm_script import jobs_of, script_of
from hvbench.terminal import say, shell_words


@dataclass(frozen=True)
class SweepRequest:
    source: str
    """A preset, a file, or the directory of a sweep to resume."""
    overrides: Settings
    only: list[str]
    hosts: str | None
    run_dir: Path | None
    resume: bool
    retry: bool
    on_slurm: bool
    profile: bool
    command: list[str]
    definition: Settings | None = None
    """In place of the source's."""

    def plan(self) -> tuple[SweepDirectory, SweepManifest]:
        """Checks all that can be checked, and writes nothing."""
        if launched_as()[1] > 1:
            raise UserError("A sweep starts horovodrun itself. Run it once, with -H or --slurm.")
        is_directory = SweepDirectory(Path(self.source)).manifest.is_file()
        if self.run_dir and is_directory:
            raise UserError(f"{self.source} is a sweep, which is resumed where it is. Leave out --run-dir.")
        goes_on = is_directory or self.resume or self.retry
        if goes_on and not (is_directory or self.run_dir):
            raise UserError("To resume a sweep, give its directory: hvbench sweep DIRECTORY")
        folder = Path(self.source) if is_directory else self.run_dir or new_run_folder(Path(self.source).stem)
        sweep = SweepDirectory(folder.resolve())
        previous = sweep.read() if goes_on else None
        if previous is None and folder.is_dir() and any(path != sweep.lock for path in sweep.path.iterdir()):
            verb = "tune" if self.definition else "sweep"
            advice = f"Resume it: {shell_words('hvbench', verb, folder)}" if sweep.manifest.exists() else ""
            raise UserError(f"{folder} is not empty. {advice or 'Choose a new --run-dir.'}")
        if previous and is_directory:
            given = usable_definition(previous.definition)
        else:
            given = self.definition or read_sweep(self.source)
        manifest = self._manifest(changed(given, self.overrides, self.only), previous)
        if previous:
            require_same_sweep(sweep, previous, manifest)
        return sweep, manifest

    def _manifest(self, definition: Settings, previous: SweepManifest | None) -> SweepManifest:
        config = sweep_config(definition)
        base = previous or SweepManifest(
            created_s=time.time(), commands=[], definition={}, slurm=self.on_slurm, repeats=1, points=[]
        )
        if self.on_slurm and not base.slurm:
            raise UserError("This sweep began without Slurm. Resume it so, or begin another with --slurm.")
        hosts = self.hosts or base.hosts
        points = _with_rates_kept(points_of(config, hosts, base.slurm), base)
        _require_no_credentials(points, base)
        return SweepManifest(
            token=base.token,
            created_s=base.created_s,
            commands=[*base.commands, self.command],
            definition=definition,
            hosts=hosts,
            slurm=base.slurm,
            profile=self.profile or base.profile,
            repeats=config.repeats,
            points=points,
            secret_variables=base.secret_variables,
        )


def _with_rates_kept(points: list[Point], previous: SweepManifest) -> list[Point]:
    """The later repeats of a point train at the rate of its earlier ones."""
    inheriting = {point.id for point in previous.points if not point.chooses_rate}
    return [point.model_copy(update={"chooses_rate": point.id not in inheriting}) for point in points]


def _require_no_credentials(points: list[Point], previous: SweepManifest) -> None:
    """A run's settings stand in its command line and in the reports."""
    begun = {point.id for point in previous.points}
    for point in points:
        for key, value in point.settings.items():
            text = str(value)
            if point.id not in begun and "://" in text and without_credentials(text) != text:
                raise UserError(
                    f"{key} holds a URL with a login or a query, which `ps` and the reports would show. Put it into "
                    "the workload's config file, or give it to the run as environment.NAME."
                )


def extended(manifest: SweepManifest, definition: Settings) -> SweepManifest:
    points = _with_rates_kept(points_of(sweep_config(definition), manifest.hosts, manifest.slurm), manifest)
    return manifest.with_changes(definition=definition, points=points)


def _gets_another_try(state: RunState, manifest: SweepManifest, retry: bool) -> bool:
    is_result = manifest.is_tuning and state.has_diverged
    return state.status == "skipped" or (retry and state.status in ("failed", "hung") and not is_result)


def _runs_to_do(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> list[PlannedRun]:
    to_do = []
    for run in manifest.runs:
        state = sweep.state(run)
        if not run.point.obstacle and (state.status not in ENDED or _gets_another_try(state, manifest, retry)):
            to_do.append(run)
    return to_do


def dry_run(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> Iterator[dict[str, str | None]]:
    """The commands or scripts that are still to run, and the points that will be skipped."""
    config = sweep_config(manifest.definition)
    to_do = _runs_to_do(sweep, manifest, retry)
    for point in manifest.points:
        if point.obstacle:
            yield {"title": f"Skipped: {', '.join(point.words)}. {point.obstacle}", "text": None}
    if manifest.slurm:
        ids_to_do = {run.id for run in to_do}
        for job in jobs_of(manifest):
            if runs := [run for run in job.runs if run.id in ids_to_do]:
                title = f"{job.name}.sh"
                if any(run.point.device == "auto" for run in runs):
                    title += ". With device auto, it also gets --gres if the partition has GPUs."
                yield {"title": title, "text": script_of(job, runs, config, sweep)}
    else:
        for run in to_do:
            yield {"title": run.label, "text": _command_to_paste(sweep, manifest, config, run)}


def _command_to_paste(sweep: SweepDirectory, manifest: SweepManifest, config: SweepConfig, run: PlannedRun) -> str:
    """It takes each secret from the shell, which refuses it by name if that is unset."""
    hosts = hosts_for(run.point, manifest.hosts)
    resume = resumes(sweep, run, hosts)
    attempt = sweep.state(run).attempt
    folder = sweep.run_directory(run, attempt if resume else attempt + 1)
    words = command_of(run, config, hosts, folder.path, resume)
    if config.variables:
        words = ["env", *(f"{name}={value}" for name, value in config.variables.items()), *words]
    from_the_shell = [f'{name}="${{{name}?}}"' for name in secret_names(manifest.definition)]
    return " ".join([*from_the_shell, shell_words(*words)])


def carry_out(sweep: SweepDirectory, manifest: SweepManifest, retry: bool, wait: bool) -> bool:
    """Runs or submits what is still to do. Returns whether the user stopped that."""
    config = sweep_config(manifest.definition)
    if manifest.slurm:
        partitions = read_partitions(config.slurm)
        manifest = with_devices_settled(sweep, manifest, partitions)
        obstacles = {point.id: point.obstacle or partitions.obstacle_to(point) for point in manifest.points}
        list(dry_run(sweep, manifest, retry))  # A script that cannot be written is refused before any is submitted.
    else:
        obstacles = {point.id: point.obstacle for point in manifest.points}
        require_matching_horovod()
        _require_data_of_tuning(manifest)
    with claimed(sweep):
        secrets = secret_values(sweep, manifest)
        if manifest.slurm and sweep.manifest.exists():
            slurm.record_breakdowns(sweep, sweep.read(), slurm.queued(manifest))
        _store(sweep, manifest, secrets)
        _announce(sweep, manifest, obstacles)
        for run in manifest.runs:
            state = sweep.state(run)
            if obstacles[run.point.id] and state.status != "complete":
                sweep.set_state(run, status="skipped", cause=obstacles[run.point.id])
            elif _gets_another_try(state, manifest, retry):
                sweep.set_state(run, status="waiting", cause=None)
        runs = [run for run in manifest.runs if not obstacles[run.point.id]]
        if not manifest.slurm:
            sweep.stop_request.unlink(missing_ok=True)
            runner = Runner(sweep, launch_environment() | config.variables | secrets)
            runner.run(runs)
            return runner.is_stopping
        slurm.submit(sweep, manifest, partitions.memory_option_for)
    try:
        if wait:
            slurm.follow(sweep, manifest, runs)
    except KeyboardInterrupt:
        return True
    return sweep.stop_request.exists()


def _require_data_of_tuning(manifest: SweepManifest) -> None:
    if not manifest.is_tuning or manifest.hosts:  # Other hosts may have what this one lacks.
        return
    for path in {point.settings.get("data.path") for point in manifest.points} - {None}:
        if not Path(str(path)).exists():
            raise UserError(f"There is no data at {path}.")


def _store(sweep: SweepDirectory, manifest: SweepManifest, secrets: dict[str, str]) -> None:
    """The secrets first, because an old sweep.json may be the only place that has them."""
    if not keep_secret_values(sweep, secrets):
        problem = f"Others can read every file in {sweep.path}, so the values of `environment` are not kept there."
        if manifest.slurm:
            sweep.secrets.unlink()
            raise UserError(f"{problem} Slurm's jobs need them: export them in this shell, or use another --run-dir.")
        say(f"{problem} A resume will ask for them.")
    if sweep.manifest.exists():
        close_off_old_leaks(sweep, sweep.read())
    write_manifest(sweep.manifest, manifest)


def _announce(sweep: SweepDirectory, manifest: SweepManifest, obstacles: dict[str, str | None]) -> None:
    if manifest.is_tuning:
        say(f"Tuning in {sweep.path}: {units.counted(len(manifest.runs), 'trial')}")
    else:
        points = units.counted(len(manifest.points), "point")
        say(f"Sweep in {sweep.path}: {points}, {units.counted(len(manifest.runs), 'run')}")
    if any(point.settled_device == "gpu" for point in manifest.points):
        say("The partition has GPUs, so device auto takes one for each rank.")
    for point in manifest.points:
        if obstacles[point.id]:
            say(f"Skipped: {', '.join(point.words)}. {obstacles[point.id]}")


def request_stop(sweep: SweepDirectory) -> list[str]:
    """The Slurm jobs that were cancelled."""
    manifest = sweep.read()
    jobs = slurm.live_jobs(manifest) if manifest.slurm else []
    # Another machine's lock may not show here.
    runs = not manifest.slurm and any(sweep.state(run).status == "running" for run in manifest.runs)
    if not (jobs or runs or is_locked(sweep)):
        raise UserError(f"{sweep.path} is not running.")
    sweep.stop_request.touch()
    if jobs:
        slurm.ask_slurm("scancel", *reversed(jobs))  # Those that wait first, or they would start in the others' place.
    return jobs
