"""A .safetensors file: the length of a JSON header, that header, and the tensors' bytes end to end."""

import json
import math
import re
from pathlib import Path
from typing import Any

from hvbench.checkpoints.pytorch.views import Content, Found, Storage, View, cut_short, file_range, require_counts
from hvbench.errors import UserError

_LENGTH_BYTES = 8
# Enough for 200,000 tensors. Parsed, a hostile header can take 25 times its size.
_MAX_HEADER_BYTES = 32_000_000
_LONGEST_NAME = 1000
_METADATA = "__metadata__"
_TYPES = {
    "BOOL": ("bool", 8),
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
}


def has_safetensors_start(start: bytes) -> bool:
    return bool(re.match(rb'....\0\0\0\0\{\s*["}]', start, re.DOTALL))


def read_safetensors(path: Path) -> Content:
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if header_bytes > _MAX_HEADER_BYTES:
            raise UserError(
                f"{path} is damaged: its header claims {header_bytes:,} bytes, and the limit is {_MAX_HEADER_BYTES:,}."
            )
        data_start = _LENGTH_BYTES + header_bytes
        for fault in cut_short(path, data_start):
            raise UserError(fault)
        text = file.read(header_bytes)
    try:
        header = json.loads(text)
        metadata = header.pop(_METADATA, None) or {}
        if any(len(name) > _LONGEST_NAME for name in header):
            raise ValueError(f"a tensor's name has more than {_LONGEST_NAME:,} characters")
        found = [Found((name,), _view(path, data_start, entry)) for name, entry in header.items()]
        data_bytes = _end_of([entry["data_offsets"] for entry in header.values()])
        numbers = _numbers_in(metadata)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is damaged: its header is no list of tensors.") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    faults = cut_short(path, data_start + data_bytes)
    if path.stat().st_size > data_start + data_bytes:
        faults.append(f"{path} is damaged: it goes on after its last tensor.")
    return Content(found, numbers, faults)


def _numbers_in(metadata: dict[str, Any]) -> dict[tuple[str, ...], int]:
    return {(key,): int(value) for key, value in metadata.items() if re.fullmatch(r"\d{1,18}", str(value))}


def _view(path: Path, data_start: int, entry: dict[str, Any]) -> View:
    if entry["dtype"] not in _TYPES:
        raise ValueError(f"the type {str(entry['dtype'])[:40]} is unknown")
    dtype, bits = _TYPES[entry["dtype"]]
    shape = entry["shape"]
    require_counts(shape)
    require_counts(entry["data_offsets"])
    start = entry["data_offsets"][0] if entry["data_offsets"] else 0
    size_bytes = math.prod(shape) * bits // 8
    if entry["data_offsets"] != [start, start + size_bytes]:
        raise ValueError("a tensor's bytes do not fit its shape")
    storage = Storage(path, size_bytes, size_bytes, file_range(path, data_start + start))
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(storage, dtype, bits, 0, tuple(shape), strides)


def _end_of(ranges: list[list[int]]) -> int:
    end = 0
    for start, stop in sorted(ranges):
        if start != end:
            raise ValueError("its tensors overlap, or have gaps between them")
        end = stop
    return end
