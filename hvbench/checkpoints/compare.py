"""Checks that read every value, one tensor at a time."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.checkpoints.containers import archive_fault
from hvbench.checkpoints.model import Checkpoint, Tensor
from hvbench.checkpoints.pytorch.roles import unwrapped
from hvbench.errors import UserError
from hvbench.terminal import Progress


@dataclass(frozen=True)
class TensorDifference:
    name: str
    max_abs_difference: float


@dataclass(frozen=True)
class Difference:
    """How two checkpoints differ. The fields are the keys of `checkpoint diff --json`."""

    first: str
    second: str
    identical: bool
    max_abs_difference: float | None
    """The largest difference of any value, or None if one is not finite."""
    tensors: list[TensorDifference]
    """The compared tensors whose differences are finite, the largest difference first."""
    only_in_first: list[str]
    only_in_second: list[str]
    different_shapes: list[str]
    not_finite: list[str]


def require_whole(checkpoint: Checkpoint) -> None:
    if checkpoint.faults:
        raise UserError(" ".join(checkpoint.faults))


def require_not_pytorch(checkpoint: Checkpoint) -> None:
    if checkpoint.is_pytorch:
        raise UserError(
            f"{checkpoint.path} is a {checkpoint.format} checkpoint. hvbench reads those for size, inspect, verify and "
            "diff, but writes nothing that PyTorch could load."
        )


def verify(checkpoint: Checkpoint) -> list[str]:
    """Reads every tensor, and returns a sentence for each fault of the checkpoint."""
    faults = list(checkpoint.faults)
    for archive in checkpoint.archives:
        fault = archive_fault(archive)
        if fault:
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
                file_at_fault = str(error).partition(" is ")[0]
                if not any(file_at_fault in known for known in checkpoint.faults):
                    faults.append(str(error))
                continue
            if tensor.role == "other":
                continue
            # An attention mask is a buffer with minus infinity in it.
            is_sound = np.isfinite(values) | (values < 0) if tensor.role == "buffer" else np.isfinite(values)
            not_finite = int(np.count_nonzero(~is_sound))
            if not_finite:
                faults.append(f"{tensor.name} has {not_finite:,} values that are NaN or infinite.")
    return faults


def diff(first: Checkpoint, second: Checkpoint, everything: bool = False) -> Difference:
    """Compares the weights of two checkpoints, or with `everything` all their numeric tensors."""
    require_whole(first)
    require_whole(second)
    left = _tensors_to_compare(first, everything)
    right = _tensors_to_compare(second, everything)
    if left.keys().isdisjoint(right):
        left = _by_unwrapped_name(left)
        right = _by_unwrapped_name(right)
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
            differences[name] = _largest_difference(first.read(left[name].name), second.read(right[name].name))
    finite = [TensorDifference(name, value) for name, value in differences.items() if math.isfinite(value)]
    finite.sort(key=lambda tensor: -tensor.max_abs_difference)
    not_finite = [name for name, value in differences.items() if not math.isfinite(value)]
    largest = None if not_finite else finite[0].max_abs_difference
    all_were_compared = left.keys() == right.keys() == differences.keys()
    return Difference(
        first=str(first.path),
        second=str(second.path),
        identical=largest == 0 and all_were_compared,
        max_abs_difference=largest,
        tensors=finite,
        only_in_first=sorted(left.keys() - right.keys()),
        only_in_second=sorted(right.keys() - left.keys()),
        different_shapes=[name for name in shared if name not in differences],
        not_finite=not_finite,
    )


def _tensors_to_compare(checkpoint: Checkpoint, everything: bool) -> dict[str, Tensor]:
    tensors = checkpoint.tensors if everything else checkpoint.with_role("weights", "buffer")
    return {tensor.name: tensor for tensor in tensors if tensor.is_numeric}


def _by_unwrapped_name(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """So that a training checkpoint can be compared with the bare state dict in it."""
    renamed = {unwrapped(name): tensor for name, tensor in tensors.items()}
    return renamed if len(renamed) == len(tensors) else tensors


def _largest_difference(left: np.ndarray, right: np.ndarray) -> float:
    if left.shape != right.shape:  # One has packed values, which are read as bytes.
        return math.nan
    wide = np.complex128 if np.iscomplexobj(left) or np.iscomplexobj(right) else np.float64
    # NumPy cannot compare bfloat16 and float8 with every other type.
    differing = left != right if left.dtype == right.dtype else left.astype(wide) != right.astype(wide)
    with np.errstate(invalid="ignore"):
        return float(np.abs(left[differing].astype(wide) - right[differing].astype(wide)).max(initial=0.0))
