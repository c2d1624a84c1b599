"""The scalars of event files, as TensorBoard's own classes encode them."""

import struct

import pytest

from hvbench.importers.parsing.event_file import Scalar, scalars
from hvbench.importers.source import Source
from hvbench.tensorflow_files.masked_crc import masked_crc

event_pb2 = pytest.importorskip("tensorboard.compat.proto.event_pb2")

FLOAT = 1
DOUBLE = 2
STRING = 7


def read(path, *records):
    parts = [part for record in records for part in (struct.pack("<Q", len(record)), record)]
    path.write_bytes(b"".join(part + struct.pack("<I", masked_crc(part)) for part in parts))
    return list(scalars(Source(path), lambda tag: tag != "unwanted", []))


def event(step, tag="loss", **value):
    return event_pb2.Event(wall_time=7.5, step=step, summary={"value": [{"tag": tag, **value}]}).SerializeToString()


@pytest.mark.parametrize(
    "value",
    [
        {"simple_value": 0.25},
        {"tensor": {"dtype": FLOAT, "float_val": [0.25]}},
        {"tensor": {"dtype": DOUBLE, "double_val": [0.25]}},
        {"tensor": {"dtype": DOUBLE, "tensor_content": struct.pack("<d", 0.25)}},
    ],
)
@pytest.mark.parametrize("step", [0, 2**40, -1])
def test_each_way_to_store_a_scalar(tmp_path, value, step):
    assert read(tmp_path / "events", event(step, **value)) == [Scalar("loss", step, 7.5, 0.25)]


def test_what_is_no_wanted_scalar_is_passed_over(tmp_path):
    others = [
        event(1, tensor={"dtype": FLOAT, "float_val": [1.0, 2.0]}),
        event(1, tensor={"dtype": STRING, "string_val": [b"text"]}),
        event(1, tag="unwanted", simple_value=1.0),
        b"\xff\xff no protocol buffer",
    ]
    assert read(tmp_path / "events", *others, event(2, simple_value=0.0)) == [Scalar("loss", 2, 7.5, 0.0)]
