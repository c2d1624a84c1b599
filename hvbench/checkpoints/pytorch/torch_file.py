"""What torch.save writes: a pickle that refers to storages, and those storages.

Since PyTorch 1.6 they are members of a zip archive. Before, five pickles were followed by the storages end to end.
"""

import functools
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

from hvbench import units
from hvbench.checkpoints.containers import READ_ERRORS, StoredMember
from hvbench.checkpoints.pytorch.objects import TensorSearch, storage_facts
from hvbench.checkpoints.pytorch.views import Content, Storage, cut_short, file_range
from hvbench.errors import UserError
from hvbench.inert_pickle import MAX_INSTRUCTIONS, MAX_PICKLE_BYTES, NotPlain, Reference, TooLarge, recorded_data

_ZIP_START = b"PK\x03\x04"
_LEGACY_MARK = pickle.encode_long(0x1950A86A20F9469CFC6C)
_COUNT_BYTES = 8
_PICKLE = "data.pkl"
# A frozen TorchScript module has its weights here.
_CONSTANTS = "constants.pkl"


def has_torch_start(start: bytes) -> bool:
    return start.startswith(_ZIP_START) or (start.startswith(pickle.PROTO) and _LEGACY_MARK in start)


def read_torch(path: Path) -> Content:
    try:
        with path.open("rb") as file:
            is_archive = file.read(len(_ZIP_START)) == _ZIP_START
            file.seek(0)
            return _read_archive(path, file) if is_archive else _read_legacy(path, file)
    except TooLarge:
        raise UserError(
            f"{path} is damaged, or holds too much beside its tensors: the limits for its pickle are "
            f"{units.size(MAX_PICKLE_BYTES)} and {MAX_INSTRUCTIONS:,} instructions."
        ) from None
    except NotPlain:
        raise UserError(f"{path} is damaged, or its pickle is not one of torch.save. Nothing of it was run.") from None
    except (*READ_ERRORS, TypeError, IndexError) as error:
        cause = str(error) if isinstance(error, ValueError | zipfile.BadZipFile) else ""
        raise UserError(f"{path} is cut short or damaged: {cause or 'its pickle cannot be read'}.") from None


def _read_archive(path: Path, file: IO[bytes]) -> Content:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError("the list of its parts is missing from its end") from None
    # The one folder in the archive has the name that the file had when it was saved.
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if _PICKLE not in members:
        raise UserError(f"{path} is a zip archive, but not one of torch.save: it has no {_PICKLE}.")
    if sum(member.compress_size for member in archive.infolist()) > path.stat().st_size:
        raise ValueError("its parts claim more bytes than it has")
    is_big_endian = "byteorder" in members and _opened(archive, members["byteorder"]).read(3) == b"big"

    @functools.cache
    def storage(folder: str, key: str) -> Storage:
        member = members.get(f"{folder}/{key}")
        if member is None:
            raise ValueError("one of its storages is missing")
        stored_bytes = min(member.compress_size, member.file_size)
        read = functools.partial(_read_member, path, member)
        return Storage(path, member.file_size, stored_bytes, read, is_big_endian)

    content = Content(is_archive=True, has_checksums=members[_PICKLE].CRC != 0)
    for name, keys in ((_PICKLE, ()), (_CONSTANTS, ("constants",))):
        if name in members:
            with _opened(archive, members[name]) as pickled:
                root = recorded_data(pickled)
                pickled.read(1)  # At the end, its checksum is checked.
            TensorSearch(content, functools.partial(storage, name.removesuffix(".pkl"))).search(root, keys)
    return content


def _opened(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    content: Any = archive.open(member)
    if not member.CRC:  # PyTorch was told to leave the checksums out.
        content._expected_crc = None
    return content


def _read_member(path: Path, member: zipfile.ZipInfo, offset: int, count: int) -> bytes:
    with path.open("rb") as file:
        is_stored = member.compress_type == zipfile.ZIP_STORED
        content: Any = StoredMember(file, member) if is_stored else _opened(zipfile.ZipFile(file), member)
        content.seek(offset)
        return bytes(content.read(count))


def _read_legacy(path: Path, file: IO[bytes]) -> Content:
    for _ in ("mark", "version", "facts of the machine"):
        recorded_data(file)
    references: list[Reference] = []
    root = recorded_data(file, references)
    keys = recorded_data(file)
    sizes_bytes = {facts.key: facts.size_bytes for facts in map(storage_facts, references) if facts}
    storages = {}
    position = file.tell()
    for key in keys:
        if not isinstance(key, str) or key not in sizes_bytes:
            raise ValueError("it lists a storage that no tensor has")
        position += _COUNT_BYTES
        storages[key] = Storage(path, sizes_bytes[key], sizes_bytes[key], file_range(path, position))
        position += sizes_bytes[key]
    content = Content(faults=cut_short(path, position))
    TensorSearch(content, storages.__getitem__).search(root, ())
    return content
