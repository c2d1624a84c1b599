"""A LevelDB table: keys in order, in blocks with checksums. TensorFlow's checkpoints are built on it."""

import bisect
import contextlib
import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import cramjam

from hvbench.tensorflow_files.masked_crc import masked_crc
from hvbench.tensorflow_files.wire import read_varint

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_BLOCK_TRAILER = struct.Struct("<BI")
_SNAPPY_MAX_RATIO = 32


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turns whatever damaged content leads to into a ValueError."""
    try:
        yield
    except (IndexError, KeyError, TypeError, AttributeError, struct.error, cramjam.DecompressionError) as error:
        raise ValueError("its entries cannot be read") from error


def read_table(file: BinaryIO, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """The keys that begin with `prefix`, and their values. Blocks are read one at a time, and only as needed."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - _FOOTER_BYTES))
    footer = file.read()
    if len(footer) < _FOOTER_BYTES or not footer.endswith(MAGIC):
        raise ValueError("it is cut short, or not a checkpoint's table")
    # The footer locates a block that is of no use here, by its offset and size, and then the index.
    _, position = read_varint(footer, 0)
    _, position = read_varint(footer, position)
    # Each block is listed under a key that is at least its last, and below the next block's first.
    blocks = list(_entries(_read_block(file, footer[position:])))
    first = bisect.bisect_left(blocks, prefix, key=lambda block: block[0])
    for limit, handle in blocks[first:]:
        for key, value in _entries(_read_block(file, handle)):
            if key.startswith(prefix):
                yield key, value
        if not limit.startswith(prefix):
            return


def _read_block(file: BinaryIO, handle: bytes) -> bytes:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    if offset + size + _BLOCK_TRAILER.size > file.seek(0, io.SEEK_END):
        raise ValueError("a block lies beyond its end")
    file.seek(offset)
    block = file.read(size)
    compression, stored_crc = _BLOCK_TRAILER.unpack(file.read(_BLOCK_TRAILER.size))
    if masked_crc(block + bytes([compression])) != stored_crc:
        raise ValueError("its checksum does not match")
    if not compression:
        return block
    unpacked_size, _ = read_varint(block, 0)
    if unpacked_size > _SNAPPY_MAX_RATIO * size:
        raise ValueError("a block claims an impossible size")
    return bytes(cramjam.snappy.decompress_raw(block))


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values in a block. Each key is stored as what it does not share with the key before."""
    (restarts,) = struct.unpack("<I", block[-4:])
    end_of_entries = len(block) - 4 * (restarts + 1)
    key = b""
    position = 0
    while position < end_of_entries:
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + value_size
        yield key, block[position - value_size : position]


def slices_key(name: str) -> bytes:
    """How the keys of a tensor's slices begin."""
    return b"\x00" + name.encode() + b"\x00\x01"


def parse_slice_key(key: bytes) -> tuple[str, tuple[slice, ...]]:
    """The tensor's name, and the part of it that the slice holds."""
    name, _, code = key[1:].partition(b"\x00\x01")
    # The rank comes first, then each axis's start and length as order-preserving signed numbers.
    numbers = []
    position = 1 + code[0]
    while position < len(code):
        if code[position] < 0x80:  # The only negative number is -1, for the whole axis.
            numbers.append(-1)
            position += 1
            continue
        # As many leading one bits as the number has bytes.
        first_bits = int.from_bytes(code[position : position + 2].ljust(2, b"\0"))
        width = f"{first_bits:016b}".index("0")
        numbers.append(int.from_bytes(code[position : position + width]) & ((1 << 7 * width) - 1))
        position += width
    axes = []
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        axes.append(slice(None) if length < 0 else slice(start, start + length))
    return name.decode(), tuple(axes)
