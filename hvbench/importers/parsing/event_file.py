"""The scalars in a TensorBoard event file: protocol buffers in TFRecord framing, read without TensorFlow."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from hvbench.importers.source import Source
from hvbench.tensorflow_files.masked_crc import masked_crc
from hvbench.tensorflow_files.wire import field, fields_of

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FLOAT = struct.Struct("<f")
_DOUBLE = struct.Struct("<d")
_NO_TIME = _DOUBLE.pack(0)
# Longer records are graphs, images and profiles.
_MAX_RECORD_BYTES = 16_000_000
_RECORDS_PER_UPDATE = 4096

# TensorFlow's numbers for the fields that lead to a scalar.
_EVENT_WALL_TIME = 1
_EVENT_STEP = 2
_EVENT_SUMMARY = 5
_SUMMARY_VALUE = 1
_VALUE_TAG = 1
_VALUE_SIMPLE = 2
_VALUE_TENSOR = 8
_TENSOR_DTYPE = 1
_TENSOR_CONTENT = 4
_TENSOR_FLOATS = 5
_TENSOR_DOUBLES = 6
_PACKING_OF_DTYPE = {1: _FLOAT, 2: _DOUBLE}


class Scalar(NamedTuple):
    tag: str
    step: int
    time_s: float
    value: float


def is_event_file(source: Source) -> bool:
    return len(source.head) >= _HEADER.size and _record_size(source.head[: _HEADER.size]) is not None


def scalars(source: Source, is_wanted: Callable[[str], bool], notes: list[str]) -> Iterator[Scalar]:
    """The file's scalars whose tags are wanted, in order. If it is damaged, they end there and `notes` gets a note."""
    for record in _records(source, notes):
        try:
            yield from _scalars_in(record, is_wanted)
        except (IndexError, KeyError, TypeError, AttributeError, struct.error):
            continue  # A TFRecord file of something else.


def _scalars_in(record: bytes, is_wanted: Callable[[str], bool]) -> Iterator[Scalar]:
    event = fields_of(record)
    for message in fields_of(field(event, _EVENT_SUMMARY, b""))[_SUMMARY_VALUE]:
        value = fields_of(message)
        tag = field(value, _VALUE_TAG, b"").decode(errors="replace")
        if not is_wanted(tag):
            continue
        if _VALUE_SIMPLE in value:
            (number,) = _FLOAT.unpack(field(value, _VALUE_SIMPLE))
        else:
            number = _only_number(field(value, _VALUE_TENSOR, b""))
        if number is None:
            continue
        (time_s,) = _DOUBLE.unpack(field(event, _EVENT_WALL_TIME, _NO_TIME))
        step = field(event, _EVENT_STEP)
        if step >= 2**63:  # An int64 is stored in two's complement.
            step = step % 2**63 - 2**63
        yield Scalar(tag, step, time_s, number)


def _only_number(message: bytes) -> float | None:
    """The number in a tensor that has exactly one float or double, and otherwise None."""
    tensor = fields_of(message)
    packing = _PACKING_OF_DTYPE.get(field(tensor, _TENSOR_DTYPE))
    content = field(tensor, _TENSOR_CONTENT, b"")
    if packing and len(content) == packing.size:
        return float(packing.unpack(content)[0])
    for listed, packing in ((_TENSOR_FLOATS, _FLOAT), (_TENSOR_DOUBLES, _DOUBLE)):
        content = b"".join(tensor[listed])
        if len(content) == packing.size:
            return float(packing.unpack(content)[0])
    return None


@lru_cache(maxsize=256)
def _record_size(header: bytes) -> int | None:
    """The size in bytes that a record's header gives. None if the header's checksum is wrong."""
    size_bytes, checksum = _HEADER.unpack(header)
    return int(size_bytes) if checksum == masked_crc(header[:8]) else None


def _records(source: Source, notes: list[str]) -> Iterator[bytes]:
    with source.binary() as (file, progress):
        start = 0
        count = 0
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            size_bytes = _record_size(header)
            if size_bytes is None:
                notes.append(_damage_note(start))
                return
            end = start + _HEADER.size + size_bytes + _FOOTER.size
            if end > source.size_bytes:
                return  # A last record that is cut short is normal while the job runs.
            if size_bytes > _MAX_RECORD_BYTES:
                file.seek(end)
            else:
                record = file.read(size_bytes)
                if file.read(_FOOTER.size) != _FOOTER.pack(masked_crc(record)):
                    notes.append(_damage_note(start))
                    return
                yield record
            start = end
            count += 1
            if count % _RECORDS_PER_UPDATE == 0:
                progress.update(start)


def _damage_note(position: int) -> str:
    return f"It is damaged at byte {position:,}; what follows is left out."
