"""MNIST's IDX files."""

import math
import struct
from pathlib import Path

import numpy as np

from hvbench.data.splits import open_data
from hvbench.errors import UserError
from hvbench.files import write_atomically

MAX_BYTES = 8_000_000_000
_PART_BYTES = 1 << 18
_UNSIGNED_BYTES = b"\x00\x00\x08"
_CONTENTS = {1: "labels", 3: "images"}


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    with open_data(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:3] != _UNSIGNED_BYTES:
            hint = " It is gzipped: add .gz to its name." if magic[:2] == b"\x1f\x8b" else ""
            raise UserError(f"{path} is not an IDX file of bytes.{hint}")
        if magic[3] != dimensions:
            found = _CONTENTS.get(magic[3], f"{magic[3]} dimensions")
            raise UserError(f"{path} should hold {_CONTENTS[dimensions]} but holds {found}. Are two files swapped?")
        header = file.read(4 * dimensions)
        if len(header) < 4 * dimensions:
            raise UserError(f"{path} is cut short inside its header. Get the file again.")
        shape = struct.unpack(f">{dimensions}I", header)
        expected_bytes = math.prod(shape)
        if expected_bytes > MAX_BYTES:
            raise UserError(f"{path} declares {expected_bytes:,} bytes; the limit is {MAX_BYTES:,}.")
        values = bytearray()  # In parts, because one read would reserve all that a damaged header declares.
        while len(values) <= expected_bytes:
            part = file.read(_PART_BYTES)
            if not part:
                break
            values += part
    if len(values) != expected_bytes:
        fault = f"is cut short at {len(values):,}" if len(values) < expected_bytes else "holds more"
        raise UserError(f"{path} declares {expected_bytes:,} bytes of values but {fault}. Get the file again.")
    return np.frombuffer(values, np.uint8).reshape(shape)


def write_idx(path: Path, values: np.ndarray) -> None:
    header = _UNSIGNED_BYTES + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape)
    write_atomically(path, header + values.astype(np.uint8).tobytes())
