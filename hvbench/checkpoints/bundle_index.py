"""The .index file of a TensorFlow checkpoint: a LevelDB table of protocol buffers.

TensorFlow's reader does not tell which shard holds a tensor or where, which naming a damaged file needs,
and importing it takes seconds.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import google_crc32c

_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_CRC_MASK_DELTA = 0xA282EAD8
_DTYPE_NAMES = (
    "invalid float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16 "
    "quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn"
)
_DTYPES = dict(enumerate(_DTYPE_NAMES.split()))


@dataclass(frozen=True)
class Extent:
    shard: int
    offset: int
    size_bytes: int


@dataclass(frozen=True)
class Entry:
    dtype: str
    shape: tuple[int, ...]
    extents: list[Extent] = field(default_factory=list)


def parse_index(content: bytes) -> tuple[int, dict[str, Entry]]:
    """The number of data files, and the tensors by name. Raises ValueError if the content is damaged."""
    if len(content) < _FOOTER_BYTES or not content.endswith(_MAGIC):
        raise ValueError("it is cut short, or not a checkpoint index")
    try:
        return _entries({key: _fields(value) for key, value in _table(content)})
    except (IndexError, KeyError, TypeError, struct.error) as error:
        raise ValueError("its entries cannot be read") from error


def _entries(messages: dict[bytes, dict[int, list[Any]]]) -> tuple[int, dict[str, Entry]]:
    shards = _last(messages.pop(b""), 1)
    entries: dict[str, Entry] = {}
    slices = defaultdict(list)
    for key, message in messages.items():
        extent = Extent(shard=_last(message, 3), offset=_last(message, 4), size_bytes=_last(message, 5))
        if key.startswith(b"\x00"):  # One slice of a partitioned tensor: its name, escaped, then its position.
            slices[key[1 : key.index(b"\x00\x01", 1)].decode()].append(extent)
            continue
        shape = tuple(_last(_fields(dimension), 1) for dimension in _fields(_last(message, 2, b""))[2])
        dtype = _DTYPES.get(_last(message, 1), f"type {_last(message, 1)}")
        entries[key.decode()] = Entry(dtype, shape, [] if message[7] else [extent])
    for name, extents in slices.items():
        entries[name].extents.extend(extents)
    return shards, entries


def _table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    footer = content[-_FOOTER_BYTES:]
    _, after_metaindex = _varint(footer, _varint(footer, 0)[1])
    for _, handle in _block(content, footer[after_metaindex:]):
        yield from _block(content, handle)


def _block(content: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset, position = _varint(handle, 0)
    size, _ = _varint(handle, position)
    block = content[offset : offset + size]
    compression, stored_crc = struct.unpack_from("<BI", content, offset + size)
    crc = google_crc32c.value(content[offset : offset + size + 1])
    if ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF != stored_crc:
        raise ValueError("its checksum does not match")
    if compression:
        raise ValueError("it is compressed, which TensorFlow never does")
    (restarts,) = struct.unpack("<I", block[-4:])
    key, position = b"", 0
    while position < len(block) - 4 * (restarts + 1):
        shared, position = _varint(block, position)
        unshared, position = _varint(block, position)
        value_size, position = _varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + value_size
        yield key, block[position - value_size : position]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 0x7F) << 7 * count
        if data[position + count] < 0x80:
            return value, position + count + 1
    raise IndexError("endless varint")


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        if tag & 7 == 0:
            number, position = _varint(message, position)
            fields[tag >> 3].append(number)
        else:
            size, position = _varint(message, position) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], position)
            fields[tag >> 3].append(message[position : position + size])
            position += size
    return fields


def _last(fields: dict[int, list[Any]], number: int, default: Any = 0) -> Any:
    return fields[number][-1] if fields[number] else default
