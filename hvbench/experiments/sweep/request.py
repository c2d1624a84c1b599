"""What the user asked `sweep` for, and what that means for a new sweep or a resumed one."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench import units
from hvbench.config.load import Settings
from hvbench.config.sweep import changed, read_sweep, sweep_config
from hvbench.credentials import without_credentials
from hvbench.errors import UserError
from hvbench.experiments.sweep import slurm
from hvbench.experiments.sweep.command import command_of, hosts_for
from hvbench.experiments.sweep.points import points_of
from hvbench.experiments.sweep.runner import Runner, resumes
from hvbench.experiments.sweep.slurm_script import jobs_of, script_of
from hvbench.install.status import require_matching_horovod
from hvbench.launcher import launched_as, shell_words
from hvbench.rundir.creation import claimed, new_run_folder
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import write_manifest
from hvbench.rundir.sweep import ENDED, RunState, SweepDirectory, SweepManifest
from hvbench.terminal import say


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
        given = previous.definition if previous and is_directory else self.definition or read_sweep(self.source)
        manifest = self._manifest(changed(given, self.overrides, self.only), previous)
        if previous:
            _require_results_kept(sweep, previous, manifest)
        return sweep, manifest

    def _manifest(self, definition: Settings, previous: SweepManifest | None) -> SweepManifest:
        config = sweep_config(definition)
        base = previous or SweepManifest(
            created_s=time.time(), commands=[], definition={}, slurm=self.on_slurm, repeats=1, points=[]
        )
        if self.on_slurm and not base.slurm:
            raise UserError("This sweep began without Slurm. Resume it so, or begin another with --slurm.")
        hosts = self.hosts or base.hosts
        own = {"definition": definition, "hosts": hosts, "profile": self.profile or base.profile}
        planned = {"repeats": config.repeats, "points": points_of(config, hosts, base.slurm)}
        commands = [*base.commands, list(map(without_credentials, self.command))]
        return SweepManifest(**base.model_dump() | own | planned | {"commands": commands})


def _require_results_kept(sweep: SweepDirectory, previous: SweepManifest, manifest: SweepManifest) -> None:
    kept = {run.id for run in manifest.runs}
    if lost := [run for run in previous.runs if run.id not in kept and sweep.state(run).status == "complete"]:
        code_digests = {point.labels.get("code_digest") for point in manifest.points}
        if (code := lost[0].point.labels.get("code_digest")) and code not in code_digests:
            raise UserError(
                f"{lost[0].point.settings['optimizer.file']} was edited or left out after its trials ran. Undo that, "
                "or begin another tuning; `hvbench score` pools them."
            )
        raise UserError(
            f"With these settings {units.counted(len(lost), 'finished run')} would no longer belong to the sweep, such "
            f"as {lost[0].label}. Add values to an axis and keep the rest and the workload as they were, or begin "
            "another sweep."
        )


def extended(manifest: SweepManifest, definition: Settings) -> SweepManifest:
    points = points_of(sweep_config(definition), manifest.hosts, manifest.slurm)
    return SweepManifest(**manifest.model_dump() | {"definition": definition, "points": points})


def _gets_another_try(state: RunState, manifest: SweepManifest, retry: bool) -> bool:
    is_result = manifest.is_tuning and state.has_diverged
    return state.status == "skipped" or (retry and state.status in ("failed", "hung") and not is_result)


def dry_run(sweep: SweepDirectory, manifest: SweepManifest, retry: bool) -> Iterator[dict[str, str | None]]:
    """The commands or scripts that are still to run, and the points that will be skipped."""
    config = sweep_config(manifest.definition)
    states = {run.id: sweep.state(run) for run in manifest.runs}
    to_do = {key for key, own in states.items() if own.status not in ENDED or _gets_another_try(own, manifest, retry)}
    for point in (point for point in manifest.points if point.obstacle):
        yield {"title": f"Skipped: {', '.join(point.words)}. {point.obstacle}", "text": None}
    for job in jobs_of(manifest) if manifest.slurm else ():
        if runs := [run for run in job.runs if run.id in to_do]:
            yield {"title": f"{job.name}.sh", "text": script_of(job, runs, config, sweep)}
    for run in (run for run in manifest.runs if run.id in to_do and not manifest.slurm and not run.point.obstacle):
        resume = resumes(sweep, run)
        folder = sweep.run_directory(run, states[run.id].attempt + (not resume)).path
        variables = ["env", *(f"{name}={value}" for name, value in config.variables.items())] * bool(config.variables)
        command = command_of(run, config, hosts_for(run.point, manifest.hosts), folder, resume)
        yield {"title": run.label, "text": shell_words(*variables, *command)}


def carry_out(sweep: SweepDirectory, manifest: SweepManifest, retry: bool, wait: bool) -> None:
    config = sweep_config(manifest.definition)
    obstacles = {point.id: point.obstacle for point in manifest.points}
    if manifest.slurm:
        obstacles |= slurm.beyond_the_cluster(manifest.points, config.slurm)
        list(dry_run(sweep, manifest, retry))  # A script that cannot be written is refused before any is submitted.
    else:
        require_matching_horovod()
        if manifest.is_tuning and not manifest.hosts:  # Other hosts may have what this one lacks.
            for path in {point.settings.get("data.path") for point in manifest.points} - {None}:
                if not Path(str(path)).exists():
                    raise UserError(f"There is no data at {path}.")
    with claimed(sweep):
        write_manifest(sweep.manifest, manifest)
        sizes = f"{units.counted(len(manifest.points), 'point')}, {units.counted(len(manifest.runs), 'run')}"
        trials = f"Tuning in {sweep.path}: {units.counted(len(manifest.runs), 'trial')}"
        say(trials if manifest.is_tuning else f"Sweep in {sweep.path}: {sizes}")
        for run in manifest.runs:
            state = sweep.state(run)
            if obstacles[run.point.id] and state.status != "complete":
                sweep.set_state(run, status="skipped", cause=obstacles[run.point.id])
            elif _gets_another_try(state, manifest, retry):
                sweep.set_state(run, status="waiting", cause=None)
        for point in (point for point in manifest.points if obstacles[point.id]):
            say(f"Skipped: {', '.join(point.words)}. {obstacles[point.id]}")
        runs = [run for run in manifest.runs if not obstacles[run.point.id]]
        if not manifest.slurm:
            sweep.stop_request.unlink(missing_ok=True)
            Runner(sweep).run(runs)
            return
        slurm.submit(sweep, manifest)
    with contextlib.suppress(KeyboardInterrupt):
        if wait:
            slurm.follow(sweep, manifest, runs)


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
