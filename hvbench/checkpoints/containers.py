"""What Keras and PyTorch both keep tensors in: zip archives, and shards that a JSON file lists."""

import io
import json
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from hvbench.errors import UserError
from hvbench.files import read_at_most

_HEADER_LENGTHS_AT = 26
_MAX_SHARD_MAP_BYTES = 64_000_000
# Weights hardly compress. Zeros do, and a fresh optimizer's slots are zeros.
_MAX_GROWTH = 100
_ANY_FILE_BYTES = 100_000_000
READ_ERRORS = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)
_CHUNK_BYTES = 1 << 20


class StoredMember(io.RawIOBase):
    """An uncompressed zip member in place. On Python 3.11, zipfile seeks by reading from the member's start."""

    def __init__(self, archive: io.BufferedReader, member: zipfile.ZipInfo) -> None:
        archive.seek(member.header_offset + _HEADER_LENGTHS_AT)
        lengths = struct.unpack("<HH", archive.read(4))
        self._archive = archive
        self._start = archive.tell() + sum(lengths)
        self._size = member.file_size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence]
        return self._archive.seek(self._start + origin + offset) - self._start

    def tell(self) -> int:
        return self._archive.tell() - self._start

    def readinto(self, buffer: Any) -> int:
        return self._archive.readinto(buffer)


def require_plausible(path: Path, content_bytes: int) -> None:
    """Refuses a small file that would unpack to a huge size."""
    if content_bytes > max(_ANY_FILE_BYTES, _MAX_GROWTH * path.stat().st_size):
        raise UserError(f"{path} declares {content_bytes:,} bytes; the limit is {_MAX_GROWTH} times the file's size.")


def listed_shards(listing: Path) -> list[Path]:
    files: set[Path] = set()
    try:
        weight_map = json.loads(read_at_most(listing, _MAX_SHARD_MAP_BYTES))["weight_map"]
        for names in weight_map.values():
            if isinstance(names, str):
                names = [names]
            files.update(listing.with_name(name) for name in names)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{listing} is damaged: it does not list the shards under weight_map.") from None
    return sorted(files)


def archive_fault(path: Path) -> str | None:
    """What the checksums of a zip archive show to be damaged, or None."""
    try:
        with zipfile.ZipFile(path) as archive:
            # PyTorch can be told to leave the checksums out.
            damaged = [member for member in archive.infolist() if member.CRC and not _is_intact(archive, member)]
    except READ_ERRORS as error:
        return f"{path} is damaged: {error}."
    if damaged:
        return f"{path} is damaged: the checksum of {damaged[0].filename} does not match."
    return None


def _is_intact(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    try:
        with archive.open(member) as content:
            while content.read(_CHUNK_BYTES):
                continue
    except zipfile.BadZipFile:
        return False
    return True
