"""The .index file of a TensorFlow checkpoint: a LevelDB table of protocol buffers.

TensorFlow's own reader does not tell which data file is at fault, aborts the process on some damaged
checkpoints, and takes seconds to import.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import cramjam

from hvbench.masked_crc import masked_crc

_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_SNAPPY_MAX_RATIO = 32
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
    checksum: int
    region: tuple[slice, ...] = ()
    """The part of the tensor that it holds, if not all."""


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
    except (IndexError, KeyError, TypeError, struct.error, cramjam.DecompressionError) as error:
        raise ValueError("its entries cannot be read") from error


def _entries(messages: dict[bytes, dict[int, list[Any]]]) -> tuple[int, dict[str, Entry]]:
    shards = _last(messages.pop(b""), 1)
    entries: dict[str, Entry] = {}
    slices = defaultdict(list)
    for key, message in messages.items():
        checksum = int.from_bytes(_last(message, 6, b""), "little")
        extent = Extent(_last(message, 3), offset=_last(message, 4), size_bytes=_last(message, 5), checksum=checksum)
        if key.startswith(b"\x00"):  # One slice of a partitioned tensor.
            name, _, position = key[1:].partition(b"\x00\x01")
            slices[name.decode()].append(replace(extent, region=_region(position)))
            continue
        shape = tuple(_last(_fields(dimension), 1) for dimension in _fields(_last(message, 2, b""))[2])
        dtype = _DTYPES.get(_last(message, 1), f"type {_last(message, 1)}")
        entries[key.decode()] = Entry(dtype, shape, [] if message[7] else [extent])
    for partitioned, extents in slices.items():
        entries[partitioned].extents.extend(extents)
    return shards, entries


def _region(code: bytes) -> tuple[slice, ...]:
    """From a slice's key: the rank, then each axis's start and length as order-preserving signed numbers."""
    numbers, position = [], 1 + code[0]
    while position < len(code):
        if code[position] < 0x80:  # The only negative number is -1, for the whole axis.
            numbers.append(-1)
            position += 1
            continue
        # As many leading one bits as the number has bytes.
        width = f"{int.from_bytes(code[position : position + 2].ljust(2, bytes(1))):016b}".index("0")
        numbers.append(int.from_bytes(code[position : position + width]) & ((1 << 7 * width) - 1))
        position += width
    axes = zip(numbers[::2], numbers[1::2], strict=True)
    return tuple(slice(None) if length < 0 else slice(start, start + length) for start, length in axes)


def _table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    footer = content[-_FOOTER_BYTES:]
    _, after_metaindex = read_varint(footer, read_varint(footer, 0)[1])
    for _, handle in _block(content, footer[after_metaindex:]):
        yield from _block(content, handle)


def _block(content: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    block = content[offset : offset + size]
    compression, stored_crc = struct.unpack_from("<BI", content, offset + size)
    if masked_crc(content[offset : offset + size + 1]) != stored_crc:
        raise ValueError("its checksum does not match")
    if compression:
        if read_varint(block, 0)[0] > _SNAPPY_MAX_RATIO * size:
            raise ValueError("a block claims an impossible size")
        block = bytes(cramjam.snappy.decompress_raw(block))
    (restarts,) = struct.unpack("<I", block[-4:])
    key, position = b"", 0
    while position < len(block) - 4 * (restarts + 1):
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + value_size
        yield key, block[position - value_size : position]


def read_varint(data: bytes, position: int) -> tuple[int, int]:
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
        tag, position = read_varint(message, position)
        if tag & 7 == 0:
            number, position = read_varint(message, position)
            fields[tag >> 3].append(number)
        else:
            size, position = read_varint(message, position) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], position)
            fields[tag >> 3].append(message[position : position + size])
            position += size
    return fields


def _last(fields: dict[int, list[Any]], number: int, default: Any = 0) -> Any:
    return fields[number][-1] if fields[number] else default
