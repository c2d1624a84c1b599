"""A tensor as PyTorch stores it: a view into a storage, which other tensors may share."""

import bisect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from hvbench.checkpoints.containers import READ_ERRORS, require_plausible
from hvbench.checkpoints.model import numpy_type
from hvbench.errors import UserError

_MOST_AXES = 32
_LARGEST_COUNT = 1 << 62
_BITS = {"bool": 8, "quint4x2": 4, "quint2x4": 2}
_TYPE_NAME = re.compile(r"(?:b?float|q?u?int|complex|bits)(\d{1,3})(?:[x_]\w{1,20})?")


@dataclass(frozen=True, eq=False)
class Storage:
    file: Path
    size_bytes: int
    stored_bytes: int
    """Less than its size if it is compressed."""
    read: Callable[[int, int], bytes]
    """From an offset and a count, to those bytes."""
    is_big_endian: bool = False


@dataclass(frozen=True)
class View:
    """Offsets and strides count values. Making one raises ValueError unless it lies within its storage."""

    storage: Storage
    dtype: str
    bits: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __post_init__(self) -> None:
        require_counts(self.shape)
        require_counts(self.strides)
        require_counts([self.offset])
        require_counts([self.size])
        if len(self.shape) != len(self.strides):
            raise ValueError("a tensor has more or fewer strides than axes")
        if self.size and (self.offset + self.span) * self.bits > 8 * self.storage.size_bytes:
            raise ValueError("a tensor reaches beyond its storage")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The values from its first to its last. A view of some columns spans more than its size, a broadcast less."""
        if not self.size:
            return 0
        return 1 + sum((count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True))

    def read(self) -> np.ndarray:
        """Its values. Those of a type that NumPy lacks, such as two to a byte, come as their bytes."""
        storage = self.storage
        require_plausible(storage.file, max(self.size, self.span) * self.bits // 8)
        count_bytes = math.ceil(self.span * self.bits / 8)
        try:
            content = storage.read(self.offset * self.bits // 8, count_bytes) if count_bytes else b""
        except READ_ERRORS as error:
            raise UserError(f"{storage.file} is damaged: {error}.") from None
        if len(content) < count_bytes:
            raise UserError(f"{storage.file} is cut short.")
        try:
            dtype = numpy_type(self.dtype)
        except TypeError:
            return np.frombuffer(content, np.uint8)
        if 8 * dtype.itemsize != self.bits:
            return np.frombuffer(content, np.uint8)
        values = np.frombuffer(content, dtype)
        if storage.is_big_endian:
            values = values.byteswap()
        # An axis of one value may have any stride.
        strides = [min(stride, self.span) * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, values, strides=strides) if self.size else np.zeros(0, dtype)


def require_counts(numbers: object) -> None:
    if not isinstance(numbers, list | tuple) or len(numbers) > _MOST_AXES:
        raise ValueError("a tensor's shape is impossible")
    if not all(type(number) is int and 0 <= number < _LARGEST_COUNT for number in numbers):
        raise ValueError("a tensor's shape or place is impossible")


def bits_of(dtype: str) -> int:
    """The width of a type by PyTorch's name for it, which holds that number: bfloat16, float8_e4m3fn, complex64."""
    if dtype in _BITS:
        return _BITS[dtype]
    match = _TYPE_NAME.fullmatch(dtype)
    if match is None:
        raise ValueError(f"the type {dtype[:40]} is unknown")
    # Types such as uint4 take a whole byte for each value.
    return max(8, int(match[1]))


Mark = Literal["parameter", "buffer", "attribute", "optimizer"]


@dataclass(frozen=True)
class Found:
    """A tensor, and where in its file it was found."""

    keys: tuple[str, ...]
    view: View
    mark: Mark | None = None
    """What the file's structure says of it: which part of a module it is, or that it is in an optimizer's state."""

    @property
    def name(self) -> str:
        return ".".join(self.keys) or "tensor"


@dataclass
class Content:
    """What one file holds."""

    found: list[Found] = field(default_factory=list)
    numbers: dict[tuple[str, ...], int] = field(default_factory=dict)
    """The whole numbers beside the tensors, by their keys."""
    faults: list[str] = field(default_factory=list)
    is_archive: bool = False
    has_checksums: bool = False


class StorageUse:
    """Gives each stored value of one storage to the first view that holds it."""

    def __init__(self) -> None:
        self._seen: set[View] = set()
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._spare_bits = 0

    def own_values(self, view: View) -> int:
        if view in self._seen or not view.size:
            return 0
        self._seen.add(view)
        # Views of different columns span the same bytes, so what one leaves between its rows is the next one's.
        self._spare_bits += self._cover(view.offset * view.bits, (view.offset + view.span) * view.bits)
        values = min(view.size, view.span, self._spare_bits // view.bits)
        self._spare_bits -= values * view.bits
        return values

    def _cover(self, start: int, stop: int) -> int:
        """Adds a range to the sorted, separate ranges that are covered, and returns how much of it is new."""
        touched = slice(bisect.bisect_left(self._stops, start), bisect.bisect_right(self._starts, stop))
        covered_before = sum(self._stops[touched]) - sum(self._starts[touched])
        start = min([start, *self._starts[touched]])
        stop = max([stop, *self._stops[touched]])
        self._starts[touched] = [start]
        self._stops[touched] = [stop]
        return stop - start - covered_before


def file_range(file: Path, start: int) -> Callable[[int, int], bytes]:
    """A `Storage.read` for bytes that lie in a file as they are, from `start` on."""

    def read(offset: int, count: int) -> bytes:
        with file.open("rb") as content:
            content.seek(min(start + offset, file.stat().st_size))
            return content.read(count)

    return read


def cut_short(file: Path, needed_bytes: int) -> list[str]:
    """The fault of a file that has fewer bytes than it needs, if it has."""
    size_bytes = file.stat().st_size
    if size_bytes >= needed_bytes:
        return []
    return [f"{file} is cut short: it has {size_bytes:,} of {needed_bytes:,} bytes."]
