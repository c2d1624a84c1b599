"""Whether a run would be of the same workload and data as those that it will be compared with."""

import contextlib
from pathlib import Path

from hvbench import units
from hvbench.config.load import read_settings
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.sweep import SweepConfig
from hvbench.errors import UserError
from hvbench.launch.ssh import is_local
from hvbench.rundir.manifest import DataFacts, Launch
from hvbench.rundir.sweep import PlannedRun, Point, RunState, SweepDirectory, SweepManifest, digest
from hvbench.sweeps.command_points import digest_of_scripts
from hvbench.sweeps.run_records import last_launch

_ADVICE = "Undo that, or begin another sweep."
_SPLIT_NAMES = {"train": "training", "validation": "validation", "test": "test"}
# These cannot have mattered to a run of one rank.
_EXCHANGE_KEYS = ("controller", "environment.NCCL_", "environment.HOROVOD_", "environment.OMPI_")
# Variables with these endings decide only whether a run starts and what it logs. Users change them before --retry.
_FREE_VARIABLES = ("_SECONDS", "NCCL_DEBUG", "_IFNAME", "_IFACE", "_if_include")


def has_result(run: PlannedRun, state: RunState) -> bool:
    """Whether the run has finished. In a tuning, a trial that diverged has a result too."""
    return state.status == "complete" or (run.point.trial is not None and state.has_diverged)


def finished_runs(sweep: SweepDirectory, manifest: SweepManifest) -> list[PlannedRun]:
    return [run for run in manifest.runs if has_result(run, sweep.state(run))]


def require_same_sweep(sweep: SweepDirectory, previous: SweepManifest, manifest: SweepManifest) -> None:
    """Refuses to resume with settings, workloads or data other than those of the finished runs."""
    finished = finished_runs(sweep, previous)
    kept = {run.id for run in manifest.runs}
    lost = [run for run in finished if run.id not in kept]
    if lost:
        raise UserError(_why_lost(lost, manifest))
    _require_same_conditions(finished, previous, manifest)
    one_run_by_data = {_data_key(run.point): run for run in finished}
    for run in one_run_by_data.values():
        _require_same_file_sizes(sweep, run)


def _why_lost(lost: list[PlannedRun], manifest: SweepManifest) -> str:
    """What the user has changed, so that these finished runs are missing from the new manifest."""
    point = lost[0].point
    code_digest = _code_digest(point)
    if code_digest and code_digest not in map(_code_digest, manifest.points):
        return (
            f"{point.settings['optimizer.file']} was edited or left out after its trials ran. Undo that, "
            "or begin another tuning; `hvbench score` pools them."
        )
    for planned in manifest.points:
        if _source_of(planned) == _source_of(point) and planned.workload_digest != point.workload_digest:
            runs = units.counted(len(lost), "finished run")
            return f"{_files_of(point)} was edited, so {runs} would no longer belong to the sweep. {_ADVICE}"
    return (
        f"With these settings {units.counted(len(lost), 'finished run')} would no longer belong to the sweep, such "
        f"as {lost[0].label}. Add values to an axis and keep the rest and the workload as they were, or begin "
        "another sweep."
    )


def _source_of(point: Point) -> object:
    """All that decides which files the point's digest is of."""
    return (point.command.text, point.command.folder, point.varied) if point.command else point.workload


def _files_of(point: Point) -> str:
    if point.command:
        return f"A script in the command of {point.workload}"
    return f"{point.workload}, or a config that it extends,"


def _code_digest(point: Point) -> str | None:
    return point.trial.code_digest if point.trial else None


def _require_same_conditions(finished: list[PlannedRun], previous: SweepManifest, manifest: SweepManifest) -> None:
    """Refuses another controller or tuning variable. Those change a run's speed, and are in no point's id."""
    old = _conditions(previous)
    new = _conditions(manifest)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) == new.get(key) or key.endswith(_FREE_VARIABLES):
            continue
        affected = finished
        if key.startswith(_EXCHANGE_KEYS):
            affected = [run for run in finished if run.point.ranks > 1]
        if affected:
            raise UserError(
                f"{key} was {old.get(key, 'unset')} for {units.counted(len(affected), 'finished run')}, so runs with "
                f"{new.get(key, 'it unset')} could not be compared with them. {_ADVICE}"
            )


def _conditions(manifest: SweepManifest) -> dict[str, str]:
    conditions = {"controller": SweepConfig.model_fields["controller"].default}
    for key, value in manifest.definition.items():
        if key.startswith(("controller", "environment.")) and value is not None:
            conditions[key] = str(value)
    return conditions


def _require_same_file_sizes(sweep: SweepDirectory, run: PlannedRun) -> None:
    """Refuses data whose files have changed in size, before anything starts. `DataCheck` finds other changes."""
    data = _data_of(sweep, run)
    hosts = sweep.state(run).hosts
    was_read_on_another_host = bool(hosts) and not is_local(hosts[0])
    if data is None or was_read_on_another_host:
        return
    for split in data.splits.values():
        for file in split.files:
            with contextlib.suppress(OSError):  # A run that needs a missing file says so.
                if Path(file.path).stat().st_size != file.bytes:
                    raise UserError(f"The data in {file.path} has changed since the finished runs read it. {_ADVICE}")


def require_unedited_workload(point: Point) -> None:
    """Refuses a workload that has changed. A run reads it when it starts, which may be days after the planning."""
    if point.command:
        digest_now = digest_of_scripts(point.command, point.varied)
    else:
        digest_now = digest(read_settings(point.workload))
    if digest_now != point.workload_digest:
        raise UserError(f"{_files_of(point)} was edited after the sweep was planned. {_ADVICE}")


class DataCheck:
    """Compares the data that a launch has read with that of a finished run, by the fingerprints that both recorded."""

    def __init__(self, sweep: SweepDirectory, manifest: SweepManifest) -> None:
        self._sweep = sweep
        self._manifest = manifest
        self._expected: dict[str, DataFacts] = {}
        self._refusals: dict[str, str] = {}

    def require_not_refused(self, point: Point) -> None:
        """Refuses a point, before its job starts, if another run has found its data changed."""
        refusal = self._refusals.get(_data_key(point))
        if refusal:
            raise UserError(refusal)

    def require_same(self, point: Point, launch: Launch) -> None:
        """Refuses a launch that has read other data than a finished run of the same files did."""
        if launch.data is None or launch.data.synthetic:
            return
        from hvbench.training.saving.same_data import split_change  # A sweep of commands lacks what this imports.

        key = _data_key(point)
        expected = self._expected.get(key) or self._of_a_finished_run(key)
        if expected is None:
            return
        self._expected[key] = expected
        for split, name in _SPLIT_NAMES.items():
            change = split_change(expected, launch.data, split)
            if change:
                self._refusals[key] = f"The {name} data is not that of the finished runs. {change} {_ADVICE}"
                raise UserError(self._refusals[key])

    def _of_a_finished_run(self, key: str) -> DataFacts | None:
        for run in finished_runs(self._sweep, self._manifest):
            if _data_key(run.point) != key:
                continue
            data = _data_of(self._sweep, run)
            if data:
                return data
        return None


def _data_key(point: Point) -> str:
    """A key that is the same for points that make the same examples of the same files."""
    shaping = {
        key: value
        for key, value in point.settings.items()
        if key.startswith(("data.", "model.")) and not key.endswith(FREE_MODEL_KEYS)
    }
    return digest([point.workload_digest, shaping])


def _data_of(sweep: SweepDirectory, run: PlannedRun) -> DataFacts | None:
    launch = last_launch(sweep.run_directory(run, sweep.state(run).attempt))
    return launch.data if launch else None
