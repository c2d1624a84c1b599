"""What a resume checks before it goes on: that the files, the data and the scores are still the run's."""

import math
from pathlib import Path

import numpy as np

from hvbench.checkpoints import locate
from hvbench.checkpoints.bundle import open_bundle
from hvbench.checkpoints.compare import verify
from hvbench.data.splits import Dataset
from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory, step_in_name
from hvbench.rundir.manifest import DataFacts
from hvbench.training.evaluation.checkpoint_scoring import validation_loss
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.request import INCOMPARABLE, Plan
from hvbench.training.saving.belonging import require_resumable_checkpoints
from hvbench.training.saving.same_data import SCORED_SPLITS, split_change
from hvbench.training.state import TrainingState
from hvbench.training.stored_config import require_recorded_vocabulary, require_same_tokens

# How far a loss may move on other hardware: as a share in float32, as a share with 16 bits, and near 0.
_FLOAT32_TOLERANCE = 0.002
_HALF_TOLERANCE = 0.02
_ABSOLUTE_TOLERANCE = 0.001


def require_own_files(plan: Plan) -> None:
    """Refuses a vocabulary or a checkpoint that is not the run's. Only rank 0 sees the run directory to call it."""
    if plan.previous and plan.previous.data and plan.previous.data.vocabulary_size:
        require_recorded_vocabulary(plan.run, plan.previous.data)
    require_resumable_checkpoints(plan.run)


def require_same_data(plan: Plan, data: DataFacts) -> None:
    if plan.previous is None or plan.previous.data is None:
        return
    require_same_tokens(plan.run, plan.previous.data, data)
    change = split_change(plan.previous.data, data, "train")
    if change:
        raise UserError(f"Cannot resume: the training data differs. {change}")
    for split in SCORED_SPLITS:
        scored = plan.scored_data(split)
        change = split_change(scored, data, split) if scored else None
        if change:
            raise UserError(f"Cannot resume: the {split} data differs. {change} {INCOMPARABLE}")


def require_same_validation_score(group: HorovodRanks, plan: Plan, dataset: Dataset, state: TrainingState) -> None:
    """Checks a run that has no fingerprint of its validation data: a checkpoint must score as it did then."""
    scored = plan.scored_data("validation")
    if plan.previous is None or scored is None or scored.synthetic or scored.splits["validation"].fingerprint:
        return
    if not plan.config.evaluates or "validation" not in dataset.splits:
        return
    # A submission may score other weights than it saves. Scores through tables are never ranked with dense ones.
    if plan.config.optimizer.name == "submission" or state.workload.through_tables:
        return
    found = group.from_chief(lambda: _last_scored_checkpoint(plan.run))
    if found is None:
        return
    prefix, recorded_loss = found
    loss = validation_loss(group, plan.config, plan.previous, prefix, dataset)
    is_float32 = plan.previous.precision == "float32" and state.workload.dtype.name == "float32"
    tolerance = _FLOAT32_TOLERANCE if is_float32 else _HALF_TOLERANCE
    if not math.isclose(loss, recorded_loss, rel_tol=tolerance, abs_tol=_ABSOLUTE_TOLERANCE):
        raise UserError(
            f"Cannot resume: the validation data differs, or {prefix} was replaced. That checkpoint had a validation "
            f"loss of {recorded_loss:.4f}, and now has {loss:.4f}. Put the run's own back, or add --mode train."
        )


def _last_scored_checkpoint(run: RunDirectory) -> tuple[Path, float] | None:
    """The newest sound checkpoint whose validation loss is on record, and that loss."""
    from hvbench.rundir.reader import read_run  # It loads pandas, which a new run does without.

    rows = read_run(run.path, only=[tables.EVALUATIONS])[tables.EVALUATIONS]
    validations = rows[(rows["split"] == "validation") & np.isfinite(rows["loss"])]
    loss_by_step = dict(zip(validations["step"], validations["loss"], strict=True))
    for prefix in reversed(locate.run_checkpoints(run)):
        step = step_in_name(prefix.name)
        try:
            if step in loss_by_step and not verify(open_bundle(prefix)):
                return prefix, float(loss_by_step[step])
        except UserError:
            continue
    return None
