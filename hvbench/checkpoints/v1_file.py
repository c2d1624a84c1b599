"""TensorFlow 1's oldest format, "V1": no index, and the values inside one table, or one table for each shard."""

import glob
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hvbench.checkpoints.model import Checkpoint, Part, Tensor, join_parts, numpy_type, shape_of_part
from hvbench.checkpoints.roles import role_of
from hvbench.errors import UserError
from hvbench.tensorflow_files.table import MAGIC, decoding, parse_slice_key, read_table, slices_key
from hvbench.tensorflow_files.wire import Fields, dtype_name, field, fields_of, packed_varints, shape_of

# The file named `checkpoint` has question marks for the shard's number.
_SHARD = re.compile(r"(?P<prefix>.+)(?<!\.data)-(\d{5}|\?{5})-of-(?P<count>\d{5})")
# An empty key, then the list of tensors and its first entry, each after a length.
_FIRST_BYTES = re.compile(rb"\x00\x00([\x80-\xff]{0,4}[\x00-\x7f]\x0a){2}")
_UNFINISHED = re.compile(r"\.tempstate\d+$")
# The fields of a TensorProto that hold each type. The types that are not listed are integers in field 7.
_FIXED_WIDTH_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VARYING_WIDTH_FIELDS = {"string": 8, "int64": 10, "bool": 11, "float16": 13, "bfloat16": 13}
_INTEGER_FIELD = 7


@dataclass(frozen=True)
class _Entry:
    dtype: str
    shape: tuple[int, ...]
    shards: list[Path]
    """The files that hold a slice of the tensor."""


def prefix_of(path: Path) -> Path:
    """The name that all shards share, given one shard. Any other path stays as it is."""
    match = _SHARD.fullmatch(path.name)
    return path.with_name(match["prefix"]) if match else path


def is_v1_file(path: Path) -> bool:
    """Whether the file's start, its end or a graph beside it shows the V1 format. So a damaged one is found too."""
    if not path.is_file() or path.suffix == ".index" or _UNFINISHED.search(path.name):
        return False
    if Path(f"{prefix_of(path)}.meta").is_file():
        return True
    with path.open("rb") as file:
        start = file.read(16)
        file.seek(max(0, path.stat().st_size - len(MAGIC)))
        return bool(_FIRST_BYTES.match(start)) or file.read() == MAGIC


def v1_files(prefix: Path) -> list[Path]:
    """The files that the checkpoint must have, whether they exist or not. Empty if there is no such checkpoint."""
    if is_v1_file(prefix):
        return [prefix]
    for file in sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-?????-of-?????")):
        match = _SHARD.fullmatch(file.name)
        if match and is_v1_file(file):
            count = int(match["count"])
            return [Path(f"{prefix}-{shard:05d}-of-{count:05d}") for shard in range(count)]
    return []


def open_v1(prefix: Path) -> Checkpoint:
    shards = v1_files(prefix)
    entries: dict[str, _Entry] = {}
    faults = []
    for shard in shards:
        if not shard.is_file():
            faults.append(f"{shard} is missing.")
            continue
        try:
            _add_entries(shard, entries)
        except ValueError as error:
            faults.append(f"{shard} is damaged: {error}.")
    if faults and not entries:
        raise UserError(faults[0])
    tensors = []
    for name, entry in sorted(entries.items()):
        role = role_of(name, entry.shape, entry.dtype, entries)
        tensors.append(Tensor(name, entry.shape, entry.dtype, role, _bytes(name, entry)))
    return Checkpoint(
        path=prefix,
        format="TensorFlow 1",
        files=[file for file in (*shards, Path(f"{prefix}.meta")) if file.is_file()],
        tensors=tensors,
        faults=faults,
        read=lambda name: _read_tensor(name, entries[name]),
    )


def _add_entries(shard: Path, entries: dict[str, _Entry]) -> None:
    """Adds the shard's tensors to `entries`. The first value of the shard's table lists them."""
    with shard.open("rb") as file, decoding():
        first = dict(itertools.islice(read_table(file), 1))
        listing = fields_of(first[b""])[1][0]
        for message in map(fields_of, fields_of(listing)[1]):
            name = field(message, 1, b"").decode()
            entry = _Entry(dtype_name(field(message, 3)), shape_of(field(message, 2, b"")), [])
            entries.setdefault(name, entry).shards.append(shard)


def _parts(name: str, entry: _Entry) -> Iterator[Part]:
    for shard in entry.shards:
        try:
            with shard.open("rb") as file, decoding():
                for key, value in read_table(file, slices_key(name)):
                    _, region = parse_slice_key(key)
                    saved_slice = fields_of(field(fields_of(value), 2))
                    pieces = _stored_pieces(fields_of(field(saved_slice, 3, b"")), entry.dtype)
                    values = _decode(pieces, entry.dtype).reshape(shape_of_part(entry.shape, region))
                    yield Part(region, values, sum(map(len, pieces)))
        except ValueError as error:
            raise UserError(f"{shard} is damaged: {name}: {error}.") from None


def _stored_pieces(tensor: Fields, dtype: str) -> list[bytes]:
    return tensor[(_FIXED_WIDTH_FIELDS | _VARYING_WIDTH_FIELDS).get(dtype, _INTEGER_FIELD)]


def _decode(pieces: list[bytes], dtype: str) -> np.ndarray:
    if dtype == "string":
        return np.array(pieces, object)
    content = b"".join(pieces)
    if dtype in _FIXED_WIDTH_FIELDS:
        return np.frombuffer(content, numpy_type(dtype))
    numbers = packed_varints(content)
    if dtype in ("float16", "bfloat16"):  # Each is stored as the integer with the same bits.
        return numbers.astype(np.uint16).view(numpy_type(dtype))
    return numbers.view(np.int64).astype(numpy_type(dtype))


def _bytes(name: str, entry: _Entry) -> int:
    """The bytes of a tensor's values. Integers and half floats vary in width, so they have to be read."""
    if entry.dtype in _FIXED_WIDTH_FIELDS:
        return math.prod(entry.shape) * numpy_type(entry.dtype).itemsize
    try:
        return sum(part.bytes for part in _parts(name, entry))
    except UserError:  # `verify` names the damage.
        return 0


def _read_tensor(name: str, entry: _Entry) -> np.ndarray:
    return join_parts(list(_parts(name, entry)), entry.shape, f"{name} in {prefix_of(entry.shards[0])}")
