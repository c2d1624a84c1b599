"""TensorFlow's checkpoint format, as TF1, TF2 and SavedModel use it. No graph is loaded, so no code from it runs."""

import functools
import glob
import itertools
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hvbench.checkpoints import roles
from hvbench.checkpoints.bundle_index import Entry, Extent, parse_index
from hvbench.checkpoints.model import Checkpoint, Part, Tensor, join_parts, numpy_type, shape_of_part
from hvbench.errors import UserError
from hvbench.files import flush_to_disk, read_at_most
from hvbench.tensorflow_files.masked_crc import masked_crc
from hvbench.tensorflow_files.wire import read_varint
from hvbench.tensorflow_start import import_tensorflow

MAX_INDEX_BYTES = 256_000_000
MAX_SHARDS = 99_999
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def index_file(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def data_file(prefix: Path, shard: int = 0, shards: int = 1) -> Path:
    return Path(f"{prefix}.data-{shard:05d}-of-{shards:05d}")


def open_bundle(prefix: Path) -> Checkpoint:
    index = index_file(prefix)
    if not index.is_file():
        raise UserError(f"{index} is missing. Without it the checkpoint's data files cannot be read.")
    try:
        shard_count, entries = parse_index(read_at_most(index, MAX_INDEX_BYTES))
        extents = list(itertools.chain.from_iterable(entry.extents for entry in entries.values()))
        if shard_count > MAX_SHARDS or any(extent.shard >= shard_count for extent in extents):
            raise ValueError("it names data files that cannot exist")
    except ValueError as error:
        raise UserError(f"{index} is damaged: {error}.") from None
    shards = [data_file(prefix, shard, shard_count) for shard in range(shard_count)]
    needed_bytes = [0] * shard_count
    for extent in extents:
        needed_bytes[extent.shard] = max(needed_bytes[extent.shard], extent.offset + extent.size_bytes)
    tensors = [
        Tensor(
            name=name,
            shape=entry.shape,
            dtype=entry.dtype,
            role=roles.role_of(name, entry.shape, entry.dtype, entries),
            bytes=sum(extent.size_bytes for extent in entry.extents),
        )
        for name, entry in entries.items()
    ]
    faults = []
    for shard, needed in zip(shards, needed_bytes, strict=True):
        fault = _shard_fault(shard, needed)
        if fault:
            faults.append(fault)
    return Checkpoint(
        path=prefix,
        format=_format_of(entries),
        files=[file for file in (*shards, index, Path(f"{prefix}.meta")) if file.is_file()],
        tensors=tensors,
        faults=faults,
        read=functools.partial(_read_tensor, entries, shards),
    )


def _format_of(entries: dict[str, Entry]) -> str:
    if roles.OWN_STEP in entries:
        return "hvbench"
    if OBJECT_GRAPH in entries:
        return "TensorFlow 2"
    return "TensorFlow 1"


def _shard_fault(shard: Path, needed_bytes: int) -> str | None:
    if not shard.is_file():
        return f"{shard} is missing."
    if shard.stat().st_size < needed_bytes:
        return f"{shard} is cut short: it has {shard.stat().st_size:,} of {needed_bytes:,} bytes."
    return None


def _read_tensor(entries: dict[str, Entry], shards: list[Path], name: str) -> np.ndarray:
    entry = entries[name]
    parts = [
        Part(extent.region, _read_extent(name, entry, extent, shards), extent.size_bytes) for extent in entry.extents
    ]
    return join_parts(parts, entry.shape, f"{name} in {shards[0].with_suffix('.index')}")


def _read_extent(name: str, entry: Entry, extent: Extent, shards: list[Path]) -> np.ndarray:
    shard = shards[extent.shard]
    fault = _shard_fault(shard, extent.offset + extent.size_bytes)
    if fault:
        raise UserError(fault)
    with shard.open("rb") as file:
        file.seek(extent.offset)
        content = file.read(extent.size_bytes)
    try:
        shape = shape_of_part(entry.shape, extent.region)
        if entry.dtype == "string":
            values, content = _strings(content, math.prod(shape))
        else:
            values = np.frombuffer(content, numpy_type(entry.dtype))
        if masked_crc(content) != extent.checksum:
            raise ValueError("its checksum does not match")
        return values.reshape(shape)
    except (ValueError, IndexError, TypeError, struct.error) as error:
        raise UserError(f"{shard} is damaged: {name}: {error}.") from None


def _strings(content: bytes, count: int) -> tuple[np.ndarray, bytes]:
    """Decodes a tensor of strings, which is stored as all lengths, a checksum of those, and then all texts.

    Returns the strings, and the bytes that the tensor's checksum covers.
    """
    lengths = []
    position = 0
    for _ in range(count):
        length, position = read_varint(content, position)
        lengths.append(length)
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=position + 4))
    values = np.array([content[start:stop] for start, stop in edges], object)
    return values, struct.pack(f"<{count}I", *lengths) + content[position:]


def write_bundle(prefix: Path, values: Mapping[str, Any]) -> None:
    """Writes tensors by name as a checkpoint. The index appears last, so a checkpoint that has one is whole."""
    tf = import_tensorflow()
    partial = prefix.with_name(f".{prefix.name}.partial")
    try:
        with tf.device("CPU:0"):
            tensors = [tf.convert_to_tensor(value) for value in values.values()]
            tf.raw_ops.SaveV2(
                prefix=str(partial.absolute()),
                tensor_names=list(values),
                shape_and_slices=[""] * len(values),
                tensors=tensors,
            )
        index_file(prefix).unlink(missing_ok=True)
        for file_of in (data_file, index_file):
            flush_to_disk(file_of(partial))
            file_of(partial).replace(file_of(prefix))
        flush_to_disk(prefix.parent)
    except tf.errors.OpError as error:
        cause = error.message.rpartition(";")[2].strip()
        raise UserError(f"Could not write the checkpoint {prefix}: {cause}") from None
    finally:
        for leftover in prefix.parent.glob(f"{glob.escape(partial.name)}.*"):
            leftover.unlink()
