"""How big a checkpoint is and why, and what it holds."""

from collections import Counter
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.checkpoints.locate import open_checkpoint
from hvbench.checkpoints.model import ROLES, Checkpoint
from hvbench.checkpoints.steps import step_of
from hvbench.errors import UserError, explain

ROLE_LABELS = {
    "weights": "weights",
    "master_copy": "master copies",
    "optimizer_slot": "optimizer slots",
    "other": "the rest (counters, index, graph)",
}


def size_of(checkpoint: Checkpoint) -> dict[str, Any]:
    files = {str(file): file.stat().st_size for file in checkpoint.files}
    total_bytes = sum(files.values())
    by_role = {role: sum(tensor.bytes for tensor in checkpoint.with_role(role)) for role in ROLES}
    if not checkpoint.faults:
        by_role["other"] += total_bytes - sum(by_role.values())
    return {
        "path": str(checkpoint.path),
        "format": checkpoint.format,
        "total_bytes": total_bytes,
        "files": [{"path": path, "bytes": size_bytes} for path, size_bytes in files.items()],
        "bytes_by_role": by_role,
        "parameters": checkpoint.parameters,
        "explanation": _explain(checkpoint),
        "faults": checkpoint.faults,
    }


def size_if_any(path: Path) -> dict[str, Any]:
    """For a report, which must not fail for want of a checkpoint."""
    try:
        checkpoint = open_checkpoint(path)
        return size_of(checkpoint) | {"step": step_of(checkpoint)}
    except (UserError, OSError) as error:
        return {"total_bytes": None, "files": [], "step": None, "explanation": explain(error)}


def _explain(checkpoint: Checkpoint) -> str:
    parameters = checkpoint.parameters
    if not parameters:
        return "It holds no model weights."
    parts = []
    total_bytes = 0
    for role in ROLES[:-1]:
        dtypes: Counter[str] = Counter()
        for tensor in checkpoint.with_role(role):
            dtypes[tensor.dtype] += tensor.bytes
        role_bytes = dtypes.total()
        if role_bytes:
            parts.append(f"{role_bytes / parameters:.3g} for {dtypes.most_common(1)[0][0]} {ROLE_LABELS[role]}")
            total_bytes += role_bytes
    return (
        f"{parameters:,} parameters take {units.size(total_bytes)}, {total_bytes / parameters:.3g} bytes each: "
        f"{', '.join(parts)}."
    )


def inspect(checkpoint: Checkpoint) -> dict[str, Any]:
    tensors = [
        {"name": t.name, "shape": list(t.shape), "dtype": t.dtype, "role": t.role, "bytes": t.bytes}
        for t in checkpoint.tensors
    ]
    return size_of(checkpoint) | {"step": step_of(checkpoint), "tensors": tensors}
