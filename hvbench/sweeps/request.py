"""What the user asked `sweep` for, and the plan that follows for a new sweep or a resumed one."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from hvbench.config.credentials import without_credentials
from hvbench.config.load import Settings
from hvbench.config.stored import usable_definition
from hvbench.config.sweep import changed, read_sweep, sweep_config
from hvbench.errors import UserError
from hvbench.probe.identity import launched_as
from hvbench.rundir.creation import new_run_folder
from hvbench.rundir.sweep import Point, SweepDirectory, SweepManifest
from hvbench.sweeps.comparability import require_same_sweep
from hvbench.sweeps.points import points_of
from hvbench.terminal import shell_words


@dataclass(frozen=True)
class SweepRequest:
    source: str
    """A preset, a file, or the directory of a sweep to resume."""
    overrides: Settings = field(default_factory=dict)
    only: list[str] = field(default_factory=list)
    hosts: str | None = None
    run_dir: Path | None = None
    resume: bool = False
    retry: bool = False
    on_slurm: bool = False
    profile: bool = False
    command: list[str] = field(default_factory=list)
    definition: Settings | None = None
    """A tuning's definition, which takes the place of the source's."""

    def plan(self) -> tuple[SweepDirectory, SweepManifest]:
        """The sweep's directory and its new manifest. This checks all that can be checked, and writes nothing."""
        if launched_as().size > 1:
            raise UserError("A sweep starts horovodrun itself. Run it once, with -H or --slurm.")
        source_is_sweep = SweepDirectory(Path(self.source)).manifest.is_file()
        folder = self._folder(source_is_sweep)
        sweep = SweepDirectory(folder.resolve())
        previous = None
        if source_is_sweep or self.resume or self.retry:
            previous = sweep.read()
        else:
            self._require_empty(folder)

        if previous and source_is_sweep:
            definition = usable_definition(previous.definition)
        else:
            definition = self.definition or read_sweep(self.source)
        manifest = self._manifest(changed(definition, self.overrides, self.only), previous)
        if previous:
            require_same_sweep(sweep, previous, manifest)
        return sweep, manifest

    def _folder(self, source_is_sweep: bool) -> Path:
        if source_is_sweep and self.run_dir:
            raise UserError(f"{self.source} is a sweep, which is resumed where it is. Leave out --run-dir.")
        if source_is_sweep:
            return Path(self.source)
        if self.run_dir:
            return self.run_dir
        if self.resume or self.retry:
            raise UserError("To resume a sweep, give its directory: hvbench sweep DIRECTORY")
        return new_run_folder(Path(self.source).stem)

    def _require_empty(self, folder: Path) -> None:
        sweep = SweepDirectory(folder)
        if not folder.is_dir() or all(path == sweep.lock for path in folder.iterdir()):
            return
        if sweep.manifest.exists():
            verb = "tune" if self.definition else "sweep"
            raise UserError(f"{folder} is not empty. Resume it: {shell_words('hvbench', verb, folder)}")
        raise UserError(f"{folder} is not empty. Choose a new --run-dir.")

    def _manifest(self, definition: Settings, previous: SweepManifest | None) -> SweepManifest:
        config = sweep_config(definition)
        if previous is None:
            previous = SweepManifest(
                created_s=time.time(), commands=[], definition={}, slurm=self.on_slurm, repeats=1, points=[]
            )
        if self.on_slurm and not previous.slurm:
            raise UserError("This sweep began without Slurm. Resume it so, or begin another with --slurm.")
        hosts = self.hosts or previous.hosts
        points = _with_rates_kept(points_of(config, hosts, previous.slurm), previous)
        _require_no_credentials(points, previous)
        if self.profile and all(point.command for point in points):
            raise UserError("--profile is for hvbench's own workloads. A command must start its own profiler.")
        return SweepManifest(
            token=previous.token,
            created_s=previous.created_s,
            commands=[*previous.commands, self.command],
            definition=definition,
            hosts=hosts,
            slurm=previous.slurm,
            profile=self.profile or previous.profile,
            repeats=config.repeats,
            points=points,
            secret_variables=previous.secret_variables,
        )


def extended(manifest: SweepManifest, definition: Settings) -> SweepManifest:
    """The manifest with a definition that has gained matrices, such as the reruns of a target setting."""
    points = points_of(sweep_config(definition), manifest.hosts, manifest.slurm)
    return manifest.with_changes(definition=definition, points=_with_rates_kept(points, manifest))


def _with_rates_kept(points: list[Point], previous: SweepManifest) -> list[Point]:
    """The points with the `chooses_rate` that they had, so that later repeats train at the rate of earlier ones."""
    inheriting = {point.id for point in previous.points if not point.chooses_rate}
    return [point.model_copy(update={"chooses_rate": point.id not in inheriting}) for point in points]


def _require_no_credentials(points: list[Point], previous: SweepManifest) -> None:
    """Refuses a new point with a secret in its settings, which stand in its command line and in the reports."""
    planned_before = {point.id for point in previous.points}
    for point in points:
        if point.id in planned_before:
            continue
        for key, value in point.settings.items():
            text = str(value)
            if "://" in text and without_credentials(text) != text:
                raise UserError(
                    f"{key} holds a URL with a login or a query, which `ps` and the reports would show. Put it into "
                    "the workload's config file, or give it to the run as environment.NAME."
                )
