"""A checkpoint of any format, as its files and its list of tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from hvbench.errors import UserError

Role = Literal["weights", "buffer", "weights_copy", "master_copy", "optimizer_slot", "other"]
ROLES: tuple[Role, ...] = get_args(Role)
PYTORCH_ROLES: tuple[Role, ...] = ("buffer", "weights_copy")
"""Those that only PyTorch's checkpoints are told to have."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role
    bytes: int
    shared_values: int = 0
    """How many of its values are stored once for several places, as tied weights are. `bytes` leaves them out."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in ("string", "variant", "resource")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    """The prefix, the SavedModel's folder or the single file."""
    format: str
    files: list[Path]
    """The checkpoint's files that exist."""
    tensors: list[Tensor]
    faults: list[str]
    """What is missing or cut short, as far as can be told without reading the values."""
    read: Callable[[str], np.ndarray]
    """One tensor's values; raises a UserError that names the file at fault."""
    archives: list[Path] = field(default_factory=list)
    """Those of its files that are zip archives, and have checksums as such."""
    has_checksums: bool = True
    step: int | None = None
    """The step, where it is stored as a plain number and not as a tensor."""
    epoch: int | None = None
    remarks: list[str] = field(default_factory=list)
    """Sentences that explain more of its size."""

    @property
    def is_pytorch(self) -> bool:
        return self.format in ("PyTorch", "safetensors")

    def with_role(self, *roles: Role) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role in roles]

    @property
    def parameters(self) -> int:
        return sum(tensor.size - tensor.shared_values for tensor in self.with_role("weights"))


@dataclass(frozen=True)
class Part:
    """One slice of a partitioned tensor."""

    region: tuple[slice, ...]
    values: np.ndarray
    bytes: int


def shape_of_part(shape: tuple[int, ...], region: tuple[slice, ...]) -> tuple[int, ...]:
    """The shape of a region of a tensor. An empty region is the whole tensor."""
    part_shape = tuple(len(range(size)[axis]) for size, axis in zip(shape, region, strict=False))
    return part_shape or shape


def join_parts(parts: list[Part], shape: tuple[int, ...], where: str) -> np.ndarray:
    """A tensor from its slices. `where` names the tensor and its checkpoint, for the error if one is missing."""
    if not parts or sum(part.values.size for part in parts) != math.prod(shape):
        raise UserError(f"A part of {where} is missing.")
    if len(parts) == 1:
        return parts[0].values
    whole = np.empty(shape, parts[0].values.dtype)
    for part in parts:
        whole[part.region] = part.values
    return whole


def numpy_type(name: str) -> np.dtype:
    """The NumPy type for one of TensorFlow's. Quantised types are plain integers; ml_dtypes has bfloat16 and float8."""
    plain = name.removeprefix("q")
    if plain in np.sctypeDict:
        return np.dtype(plain)
    import ml_dtypes  # It takes up to two seconds to load.

    return np.dtype(getattr(ml_dtypes, name, name))
