"""Protocol buffers without their schemas: numbered fields, and the messages that TensorFlow's files share."""

from collections import defaultdict
from typing import Any

import numpy as np

Fields = dict[int, list[Any]]

# The wire types, which say how a field's value is stored.
_VARINT = 0
_LENGTH_FIRST = 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10
_DTYPE_NAMES = (
    "invalid float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16 "
    "quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn"
)
_DTYPES = dict(enumerate(_DTYPE_NAMES.split()))


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    if data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for count in range(_MAX_VARINT_BYTES):
        byte = data[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise IndexError("endless varint")


def packed_varints(data: bytes) -> np.ndarray:
    """All numbers of a packed field, as uint64."""
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets < 0x80)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    values = np.zeros(len(ends), np.uint64)
    for count in range(min(_MAX_VARINT_BYTES, lengths.max(initial=0))):
        is_longer = lengths > count
        bits = octets[starts[is_longer] + count] & 0x7F
        values[is_longer] |= bits.astype(np.uint64) << np.uint64(7 * count)
    return values


def fields_of(message: bytes) -> Fields:
    """A message's values by field number: numbers for varints, and bytes for everything else."""
    fields: Fields = defaultdict(list)
    position = 0
    while position < len(message):
        # Nearly every tag is one byte, and an event file has millions.
        tag = message[position]
        if tag < 0x80:
            position += 1
        else:
            tag, position = read_varint(message, position)
        number = tag >> 3
        wire_type = tag & 7
        if wire_type == _VARINT:
            value, position = read_varint(message, position)
            fields[number].append(value)
            continue
        if wire_type == _LENGTH_FIRST:
            size, position = read_varint(message, position)
        else:
            size = _FIXED_BYTES[wire_type]
        fields[number].append(message[position : position + size])
        position += size
    return fields


def field(fields: Fields, number: int, default: Any = 0) -> Any:
    """The value of a field that is not repeated."""
    values = fields[number]
    return values[-1] if values else default


def dtype_name(number: int) -> str:
    return _DTYPES.get(number, f"type {number}")


def shape_of(message: bytes) -> tuple[int, ...]:
    """The sizes of the axes in a TensorShapeProto."""
    return tuple(field(fields_of(dimension), 1) for dimension in fields_of(message)[2])
