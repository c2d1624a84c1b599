"""Checks that read every value, one tensor at a time."""

import math
from typing import Any

import numpy as np

from hvbench.checkpoints.keras_file import archive_fault
from hvbench.checkpoints.model import Checkpoint
from hvbench.errors import UserError
from hvbench.terminal import Progress


def require_whole(checkpoint: Checkpoint) -> None:
    if checkpoint.faults:
        raise UserError(" ".join(checkpoint.faults))


def verify(checkpoint: Checkpoint) -> list[str]:
    """Everything that is wrong with it."""
    faults = list(checkpoint.faults)
    if checkpoint.path.suffix == ".keras" and (fault := archive_fault(checkpoint.path)):
        faults.append(fault)
    # Variants (a data iterator's state) can only be read by the code that wrote them.
    readable = [tensor for tensor in checkpoint.tensors if tensor.is_numeric or tensor.dtype == "string"]
    with Progress("Verifying tensors", len(readable)) as progress:
        for done, tensor in enumerate(readable):
            progress.update(done)
            try:
                values = checkpoint.read(tensor.name)
            except UserError as error:
                # A file that is missing or cut short has been named already.
                if not any(str(error).partition(" is ")[0] in fault for fault in checkpoint.faults):
                    faults.append(str(error))
                continue
            if tensor.role != "other" and (count := int(np.count_nonzero(~np.isfinite(values)))):
                faults.append(f"{tensor.name} has {count:,} values that are NaN or infinite.")
    return faults


def diff(first: Checkpoint, second: Checkpoint, everything: bool = False) -> dict[str, Any]:
    """Of the weights, or with `everything` of all numeric tensors."""
    require_whole(first)
    require_whole(second)
    left, right = (
        {t.name: t for t in c.tensors if t.is_numeric and (everything or t.role == "weights")} for c in (first, second)
    )
    shared = [name for name in left if name in right]
    comparable = [name for name in shared if left[name].shape == right[name].shape]
    if not comparable:
        raise UserError(
            f"{first.path} and {second.path} have no tensor of the same name and shape: they are different models."
        )
    differences = {}
    with Progress("Comparing tensors", len(comparable)) as progress:
        for done, name in enumerate(comparable):
            progress.update(done)
            differences[name] = _largest_difference(first.read(name), second.read(name))
    unmatched = {
        "only_in_first": sorted(left.keys() - right.keys()),
        "only_in_second": sorted(right.keys() - left.keys()),
        "different_shapes": [name for name in shared if name not in differences],
        "not_finite": [name for name, difference in differences.items() if not math.isfinite(difference)],
    }
    ranked = sorted((item for item in differences.items() if math.isfinite(item[1])), key=lambda item: -item[1])
    largest = None if unmatched["not_finite"] else ranked[0][1]
    return {
        "first": str(first.path),
        "second": str(second.path),
        "identical": largest == 0 and not any(unmatched.values()),
        "max_abs_difference": largest,
        "tensors": [{"name": name, "max_abs_difference": difference} for name, difference in ranked],
        **unmatched,
    }


def _largest_difference(left: np.ndarray, right: np.ndarray) -> float:
    differing = left != right
    wide = np.complex128 if np.iscomplexobj(left) or np.iscomplexobj(right) else np.float64
    with np.errstate(invalid="ignore"):
        return float(np.abs(left[differing].astype(wide) - right[differing].astype(wide)).max(initial=0.0))
