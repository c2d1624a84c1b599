"""The second stage of a target setting, in which each workload's best trial is run again with new seeds."""

from hvbench.analysis.studies.tuning.targets import best_trials, reruns_of
from hvbench.config.load import Settings
from hvbench.config.stored import usable_definition
from hvbench.reports.tuning.loading import read_trials
from hvbench.rundir.sweep import ENDED, Point, SweepDirectory, SweepManifest
from hvbench.sweeps.control import carry_out
from hvbench.sweeps.request import extended


def carry_out_with_reruns(sweep: SweepDirectory, manifest: SweepManifest, retry: bool, wait: bool) -> SweepManifest:
    """Carries out a tuning, and then the reruns that have become due. Returns the manifest with those."""
    was_stopped = carry_out(sweep, manifest, retry, wait)
    reruns = _due_reruns(sweep, manifest)
    if not reruns:
        return manifest
    manifest = extended(manifest, _with_matrices(manifest.definition, reruns))
    if not was_stopped:
        carry_out(sweep, manifest, retry=False, wait=wait)
    return manifest


def with_stored_reruns(definition: Settings, sweep: SweepDirectory) -> Settings:
    """The definition with the reruns that the directory has already. A repeated command plans only the search."""
    if not sweep.is_tuning:
        return definition
    stored_matrices = usable_definition(sweep.read().definition)["matrix"]
    return _with_matrices(definition, [matrix for matrix in stored_matrices if "labels.rerun" in matrix])


def _with_matrices(definition: Settings, matrices: list[Settings]) -> Settings:
    return definition | {"matrix": definition["matrix"] + matrices}


def _due_reruns(sweep: SweepDirectory, manifest: SweepManifest) -> list[Settings]:
    """A matrix for each rerun of a best trial that has none yet. A retried or added trial may be a new best."""
    matrices = manifest.definition["matrix"]
    sets_targets = "labels.reruns" in matrices[0]
    if not sets_targets or any(sweep.state(run).status not in ENDED for run in manifest.runs):
        return []
    first_seed = 1 + max(matrix["settings.seed"] for matrix in matrices)
    trials = read_trials(sweep)
    due = []
    for best in best_trials(trials):
        if reruns_of(best, trials):
            continue
        matrix = _matrix_of(best.point, matrices)
        for index in range(matrix["labels.reruns"]):
            due.append(matrix | {"labels.rerun": index + 1, "settings.seed": first_seed + index})
    return due


def _matrix_of(point: Point, matrices: list[Settings]) -> Settings:
    """The matrix from which a trial's point was made."""
    wanted = {f"labels.{key}": value for key, value in point.labels.items()}
    wanted["workload"] = point.workload
    return next(matrix for matrix in matrices if wanted.items() <= matrix.items())
