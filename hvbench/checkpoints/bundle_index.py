"""The .index file of a TensorFlow checkpoint: a LevelDB table of protocol buffers.

TensorFlow's own reader does not tell which data file is at fault, aborts the process on some damaged
checkpoints, and takes seconds to import.
"""

import io
from collections import defaultdict
from dataclasses import dataclass, replace

from hvbench.tensorflow_files.table import decoding, parse_slice_key, read_table
from hvbench.tensorflow_files.wire import Fields, dtype_name, field, fields_of, shape_of

# The numbers of the fields in TensorFlow's BundleHeaderProto, and then in its BundleEntryProto.
_SHARD_COUNT = 1
_DTYPE = 1
_SHAPE = 2
_SHARD = 3
_OFFSET = 4
_SIZE = 5
_CHECKSUM = 6
_SLICES = 7


@dataclass(frozen=True)
class Extent:
    """A stretch of one data file that holds a tensor, or a slice of it."""

    shard: int
    offset: int
    size_bytes: int
    checksum: int
    region: tuple[slice, ...] = ()
    """The part of the tensor that it holds, if not all."""


@dataclass(frozen=True)
class Entry:
    dtype: str
    shape: tuple[int, ...]
    extents: list[Extent]


def parse_index(content: bytes) -> tuple[int, dict[str, Entry]]:
    """The number of data files, and the tensors by name. Raises ValueError if the content is damaged."""
    with decoding():
        return _entries({key: fields_of(value) for key, value in read_table(io.BytesIO(content))})


def _entries(messages: dict[bytes, Fields]) -> tuple[int, dict[str, Entry]]:
    shards = field(messages.pop(b""), _SHARD_COUNT)  # The header has the empty key.
    entries: dict[str, Entry] = {}
    slices = defaultdict(list)
    for key, message in messages.items():
        extent = Extent(
            shard=field(message, _SHARD),
            offset=field(message, _OFFSET),
            size_bytes=field(message, _SIZE),
            checksum=int.from_bytes(field(message, _CHECKSUM, b""), "little"),
        )
        if key.startswith(b"\x00"):  # One slice of a partitioned tensor.
            name, region = parse_slice_key(key)
            slices[name].append(replace(extent, region=region))
            continue
        is_partitioned = bool(message[_SLICES])
        shape = shape_of(field(message, _SHAPE, b""))
        entries[key.decode()] = Entry(dtype_name(field(message, _DTYPE)), shape, [] if is_partitioned else [extent])
    for partitioned, extents in slices.items():
        entries[partitioned].extents.extend(extents)
    return shards, entries
