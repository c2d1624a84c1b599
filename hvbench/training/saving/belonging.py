"""Whether a checkpoint is a run's. One without a stored origin is judged by the run's records and by its weights."""

import contextlib
from pathlib import Path

from hvbench.checkpoints import locate
from hvbench.checkpoints.bundle import open_bundle
from hvbench.checkpoints.kinship import have_equal_weights, why_unrelated
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import (
    labels_all_checkpoints,
    not_saved_by,
    read_origin,
    require_no_strangers,
    run_id_behind,
)
from hvbench.checkpoints.roles import OWN_TRAINING
from hvbench.checkpoints.steps import step_of
from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory, step_in_name
from hvbench.rundir.manifest import read_launches, run_id_of


def require_resumable_checkpoints(run: RunDirectory) -> None:
    """Refuses any checkpoint of another run: a resume continues from the newest, and deletes the oldest."""
    require_no_strangers(run, locate.best_and_periodic(run))
    prefixes = locate.run_checkpoints(run)
    if prefixes:
        _require_fits_the_records(run, prefixes[-1])


def require_of_run(checkpoint: Checkpoint, run: RunDirectory) -> None:
    """Refuses a checkpoint that is not the run's. An average or an export of the run's own counts as the run's."""
    for prefix in locate.best_and_periodic(run):
        if prefix.resolve() == checkpoint.path.resolve():
            require_no_strangers(run, [prefix])
            _require_fits_the_records(run, prefix)
            return
    run_id = run_id_behind(checkpoint)
    if run_id is None:
        reason = _why_not_of_run(checkpoint, run)
    elif run_id != run_id_of(read_launches(run)):
        reason = "another run saved it"
    else:
        return
    if reason:
        raise UserError(
            f"{checkpoint.path} is not a checkpoint of {run.path}: {reason}. "
            "Use it with its own run directory, which has its vocabulary and its settings."
        )


def _why_not_of_run(checkpoint: Checkpoint, run: RunDirectory) -> str | None:
    """Judges a checkpoint that does not say where it is from. None if nothing speaks against the run."""
    step = step_of(checkpoint) or 0
    was_saved_in_training = any(tensor.name == f"{OWN_TRAINING}data_position" for tensor in checkpoint.tensors)
    if was_saved_in_training and labels_all_checkpoints(read_launches(run)):
        return "another run saved it"
    if _is_beyond_the_records(run, step):
        return f"the run never reached its step, {step:,}"
    nearest_first = sorted(locate.run_checkpoints(run), key=lambda prefix: abs(step_in_name(prefix.name) - step))
    for prefix in nearest_first:
        with contextlib.suppress(UserError):  # It is damaged, and the next nearest will do.
            nearest = open_bundle(prefix)
            if was_saved_in_training and step_in_name(prefix.name) == step:
                return None if have_equal_weights(nearest, checkpoint) else f"its weights are not those of {prefix}"
            reason = why_unrelated(nearest, checkpoint)
            return f"it is unrelated to {prefix} ({reason})" if reason else None
    return None


def _require_fits_the_records(run: RunDirectory, prefix: Path) -> None:
    """Checks a checkpoint without an origin in the run's own folders. Damage is left for its reader to name."""
    try:
        checkpoint = open_bundle(prefix)
        if read_origin(checkpoint):
            return
    except UserError:
        return
    step = step_in_name(prefix.name)
    if _is_beyond_the_records(run, step):
        raise not_saved_by(run, prefix)
    periodic = locate.periodic_checkpoints(run)
    # Only a periodic checkpoint has a neighbour that is sure to be near it.
    if prefix not in periodic[1:]:
        return
    before = periodic[periodic.index(prefix) - 1]
    try:
        reason = why_unrelated(open_bundle(before), checkpoint)
    except UserError:
        return
    if reason:
        raise UserError(
            f"{before} and {prefix} are not from the same run: {reason}. "
            f"Move the files of the one that was copied here out of {prefix.parent}."
        )


def _is_beyond_the_records(run: RunDirectory, step: int) -> bool:
    """Whether the records show that the run never did `step` steps. A run that has lost them shows nothing."""
    from hvbench.rundir.reader import read_run  # It loads pandas, which a new run does without.

    records = read_run(run.path, only=(tables.STEPS, tables.SAVES))
    steps_done = list(records[tables.SAVES]["step"])
    if len(records[tables.STEPS]):
        steps_done.append(records[tables.STEPS]["step"].max() + 1)  # A step's row has its number, from 0.
    return bool(steps_done) and step > max(steps_done)
