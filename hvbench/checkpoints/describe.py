"""How big a checkpoint is and why, and what it holds."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.checkpoints.locate import open_checkpoint
from hvbench.checkpoints.model import PYTORCH_ROLES, ROLES, Checkpoint, Role
from hvbench.checkpoints.steps import step_of
from hvbench.errors import UserError, explain

ROLE_LABELS = {
    "weights": "weights",
    "buffer": "buffers",
    "weights_copy": "copies of the weights",
    "master_copy": "master copies",
    "optimizer_slot": "optimizer slots",
    "other": "the rest (counters, index, graph)",
}


@dataclass(frozen=True)
class CheckpointFile:
    path: str
    bytes: int


@dataclass(frozen=True)
class CheckpointSize:
    """How big a checkpoint is, and why. The fields are the keys of `checkpoint size --json`."""

    path: str
    format: str
    total_bytes: int
    files: list[CheckpointFile]
    bytes_by_role: dict[Role, int]
    parameters: int
    explanation: str
    faults: list[str]


def size_of(checkpoint: Checkpoint) -> CheckpointSize:
    files = [CheckpointFile(str(file), file.stat().st_size) for file in checkpoint.files]
    total_bytes = sum(file.bytes for file in files)
    roles = [role for role in ROLES if role not in PYTORCH_ROLES or checkpoint.with_role(role)]
    by_role = {role: sum(tensor.bytes for tensor in checkpoint.with_role(role)) for role in roles}
    if not checkpoint.faults:
        by_role["other"] += total_bytes - sum(by_role.values())
    return CheckpointSize(
        path=str(checkpoint.path),
        format=checkpoint.format,
        total_bytes=total_bytes,
        files=files,
        bytes_by_role=by_role,
        parameters=checkpoint.parameters,
        explanation=" ".join([_explain(checkpoint), *checkpoint.remarks]),
        faults=checkpoint.faults,
    )


def size_if_any(path: Path) -> dict[str, Any]:
    """The size and step of the newest checkpoint at `path`, as a report's JSON. Without one, it explains why."""
    try:
        checkpoint = open_checkpoint(path)
        return asdict(size_of(checkpoint)) | {"step": step_of(checkpoint)}
    except (UserError, OSError) as error:
        return {"total_bytes": None, "files": [], "step": None, "explanation": explain(error)}


def _explain(checkpoint: Checkpoint) -> str:
    parameters = checkpoint.parameters
    if not parameters:
        return "It holds no model weights."
    parts = []
    total_bytes = 0
    for role in ROLES:
        if role == "other":
            continue
        bytes_by_dtype: Counter[str] = Counter()
        for tensor in checkpoint.with_role(role):
            bytes_by_dtype[tensor.dtype] += tensor.bytes
        role_bytes = bytes_by_dtype.total()
        if role_bytes:
            main_dtype, _ = bytes_by_dtype.most_common(1)[0]
            parts.append(f"{role_bytes / parameters:.3g} for {main_dtype} {ROLE_LABELS[role]}")
            total_bytes += role_bytes
    return (
        f"{parameters:,} parameters take {units.size(total_bytes)}, {total_bytes / parameters:.3g} bytes each: "
        f"{', '.join(parts)}."
    )
