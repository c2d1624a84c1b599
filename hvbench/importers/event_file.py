"""The scalars in a TensorBoard event file: protocol buffers in TFRecord framing, read without TensorFlow."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from hvbench.importers.source import Source
from hvbench.tensorflow_files.masked_crc import masked_crc

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
# Longer records are graphs, images and profiles.
_MAX_RECORD_BYTES = 16_000_000
_RECORDS_PER_UPDATE = 4096
_PACKING = {1: "<f", 2: "<d"}
# The fields that lead to a scalar, with TensorFlow's numbers for them. A star marks a repeated one.
_MESSAGES = {
    "Tensor": {1: "int32 dtype", 4: "bytes content", 5: "*float floats", 6: "*double doubles"},
    "Value": {1: "bytes tag", 2: "float simple_value", 8: "Tensor tensor"},
    "Summary": {1: "*Value values"},
    "Event": {1: "double wall_time", 2: "int64 step", 5: "Summary summary"},
}


def is_event_file(source: Source) -> bool:
    return len(source.head) >= _HEADER.size and _HEADER.unpack_from(source.head)[1] == masked_crc(source.head[:8])


def scalars(source: Source, notes: list[str]) -> Iterator[tuple[str, int, float, float]]:
    """Each one's tag, step, wall time and value."""
    event = _event_class()()
    for record in _records(source, notes):
        try:
            event.ParseFromString(record)
        except message.DecodeError:
            continue  # A TFRecord file of something else.
        for value in event.summary.values:
            if (number := _scalar(value)) is not None:
                yield value.tag.decode(errors="replace"), event.step, event.wall_time, number


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    packing = _PACKING.get(tensor.dtype)
    if packing and len(tensor.content) == struct.calcsize(packing):
        return float(struct.unpack(packing, tensor.content)[0])
    numbers = tensor.floats or tensor.doubles
    return float(numbers[0]) if len(numbers) == 1 else None


def _records(source: Source, notes: list[str]) -> Iterator[bytes]:
    """A last record that is cut short is normal while the job runs."""
    with source.binary() as (file, progress):
        count = 0
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            start = file.tell() - _HEADER.size
            size_bytes, checksum = _HEADER.unpack(header)
            intact = checksum == masked_crc(header[:8])
            if intact and file.tell() + size_bytes + _FOOTER.size > source.size_bytes:
                return
            if intact and size_bytes > _MAX_RECORD_BYTES:
                file.seek(size_bytes + _FOOTER.size, 1)
                continue
            record = file.read(size_bytes) if intact else b""
            if not intact or file.read(_FOOTER.size) != _FOOTER.pack(masked_crc(record)):
                notes.append(f"It is damaged at byte {start:,}; what follows is left out.")
                return
            if (count := count + 1) % _RECORDS_PER_UPDATE == 0:
                progress.update(start)
            yield record


@cache
def _event_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto")
    for message_name, fields in _MESSAGES.items():
        described = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            kind, name = declaration.lstrip("*").split()
            field = described.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if declaration.startswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
