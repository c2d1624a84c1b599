"""Which run wrote a checkpoint. hvbench's own say so in a tensor of text, which `diff` does not compare."""

import contextlib
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from hvbench.checkpoints.bundle import index_file, open_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_ORIGIN
from hvbench.errors import UserError
from hvbench.outputs.receipts import ReceiptFile
from hvbench.rundir.layout import RunDirectory, is_own_name
from hvbench.rundir.manifest import Launch, read_launches, run_id_of


class Origin(BaseModel):
    run_id: str
    through_tables: str | None = None
    """How a sparse network was scored at this step. Only losses that were scored alike can be compared."""
    is_derived: bool = False
    """Whether the checkpoint is an average or an export."""

    def as_tensors(self) -> dict[str, np.ndarray]:
        return {OWN_ORIGIN: np.array(self.model_dump_json().encode(), object)}


def read_origin(checkpoint: Checkpoint) -> Origin | None:
    """The origin that a checkpoint stores. Other programs' checkpoints and those of release 0.1.0 have None."""
    if not any(tensor.name == OWN_ORIGIN and tensor.dtype == "string" for tensor in checkpoint.tensors):
        return None
    try:
        return Origin.model_validate_json(checkpoint.read(OWN_ORIGIN).item())
    except (ValidationError, ValueError):
        raise UserError(f"{checkpoint.path} is damaged: {OWN_ORIGIN} cannot be read.") from None


def is_derived(checkpoint: Checkpoint) -> bool:
    """Whether it is an average or an export. Those of other programs' checkpoints get no origin, only a receipt."""
    try:
        origin = read_origin(checkpoint)
    except UserError:
        return False
    if origin:
        return origin.is_derived
    index = index_file(checkpoint.path).resolve()
    return ReceiptFile.in_cache(index).vouches_for(index)


def labels_all_checkpoints(launches: dict[int, Launch]) -> bool:
    """Whether every launch of a run wrote its origin into its checkpoints, as release 0.1.0 did not."""
    return all(launch.run_id for launch in launches.values())


def run_id_behind(checkpoint: Checkpoint) -> str | None:
    """The id of the run that saved a checkpoint, as the checkpoint says, or else as its run directory does."""
    origin = read_origin(checkpoint)
    if origin:
        return origin.run_id
    path = checkpoint.path.absolute()
    if not is_own_name(path.name):
        return None
    for folder in path.parents[1:3]:
        run = RunDirectory(folder)
        if path.parent in (run.checkpoints, run.best_checkpoints):
            with contextlib.suppress(UserError):
                launches = read_launches(run)
                return None if labels_all_checkpoints(launches) else run_id_of(launches)
    return None


def require_no_strangers(run: RunDirectory, prefixes: list[Path]) -> None:
    """Refuses a checkpoint among the run's that the run did not save. A damaged one is left for its reader to name."""
    try:
        launches = read_launches(run)
    except UserError:
        return
    for prefix in prefixes:
        try:
            origin = read_origin(open_bundle(prefix))
        except UserError:
            continue
        if origin is None:
            is_stranger = labels_all_checkpoints(launches)
        else:
            is_stranger = origin.is_derived or origin.run_id != run_id_of(launches)
        if is_stranger:
            raise not_saved_by(run, prefix)


def not_saved_by(run: RunDirectory, prefix: Path) -> UserError:
    return UserError(f"The run {run.path} did not save {prefix}. Move that checkpoint's files out of {prefix.parent}.")
