"""Download a data set. Only a checked file gets its real name, and no file that is there is ever replaced.

This is not left to pooch, which starts an interrupted download over. Some of these files have gigabytes, so a download
here resumes where it stopped.
"""

import hashlib
import os
import posixpath
import re
import shutil
import tarfile
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from hvbench.data.catalog import Download
from hvbench.data.splits import open_data
from hvbench.errors import UserError
from hvbench.files import sha256_of, write_atomically
from hvbench.terminal import Progress, say

_TIMEOUT_S = 60
_CHUNK_BYTES = 1 << 16
_SGML_SEGMENT = re.compile(rb"<seg[^>]*>(.*)</seg>")


def fetch(downloads: Sequence[Download], folder: Path, mirror: str | None = None) -> list[Path]:
    """Downloads and unpacks into `folder` what is not there yet, and returns the data set's files."""
    staging = folder / ".downloads"
    staging.mkdir(parents=True, exist_ok=True)
    single = [download for download in downloads if not download.members]
    archives = [download for download in downloads if download.members]
    unpacked = sorted(_unpacked_files(archives, folder))
    with FileLock(staging / "lock"):
        for download in single:
            _ensure(download, folder / download.name, staging, mirror)
        if not all(_is_as_unpacked(file, staging) for file in unpacked):
            for archive in archives:
                _ensure(archive, staging / archive.name, staging, mirror)
            _unpack(archives, staging, folder)
    return [folder / download.name for download in single] + unpacked


def _unpacked_files(archives: Sequence[Download], folder: Path) -> set[Path]:
    files = set()
    for archive in archives:
        files |= {folder / name for name in archive.members.values()}
    return files


def _ensure(download: Download, target: Path, staging: Path, mirror: str | None) -> None:
    """Leaves the checked download at `target`."""
    # Readers prefer x to x.gz, so another x would take the download's place.
    for file in (target, target.with_name(target.name.removesuffix(".gz"))):
        if os.path.lexists(file) and not (file.is_file() and _matches(download, file)):
            raise _not_the_published(file)
    if target.exists():
        return
    partial = staging / f"partial-{download.name}"
    url = f"{mirror.rstrip('/')}/{download.name}" if mirror else download.url
    try:
        _continue_download(url, partial, download.name)
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise UserError(
            f"Could not download {download.name} from {'the mirror' if mirror else url} ({cause}). "
            "Run the command again to continue, or name another server with --mirror URL."
        ) from None
    if not _matches(download, partial):
        partial.unlink()
        raise UserError(f"{download.name} arrived with the wrong checksum and was discarded. Run the command again.")
    partial.replace(target)


def _not_the_published(file: Path) -> UserError:
    return UserError(f"{file} is there, but it is not the published file. Move it away and fetch again.")


def _digest_file(file: Path, staging: Path) -> Path:
    return staging / f"{file.name}.sha256"


def _is_as_unpacked(file: Path, staging: Path) -> bool:
    """Whether the file still has the digest that was noted when it was unpacked."""
    digest_file = _digest_file(file, staging)
    return file.is_file() and digest_file.exists() and digest_file.read_text() == sha256_of(file)


def _continue_download(url: str, partial: Path, label: str) -> None:
    have_bytes = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if have_bytes:
        headers["Range"] = f"bytes={have_bytes}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
        if have_bytes and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have_bytes = 0
        length = response.headers.get("Content-Length", "")
        total_bytes = have_bytes + int(length) if length.isdigit() else None
        say(f"Downloading {label}")
        with partial.open("ab" if have_bytes else "wb") as file, Progress(label, total_bytes, unit="bytes") as progress:
            for chunk in response.iter_content(_CHUNK_BYTES):
                have_bytes += file.write(chunk)
                progress.update(have_bytes)


def _matches(download: Download, path: Path) -> bool:
    algorithm, expected = download.checksum.split(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    try:
        with open_data(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except UserError:
        return False
    return digest.hexdigest() == expected


def _unpack(archives: Sequence[Download], staging: Path, folder: Path) -> None:
    scratch = staging / "unpacked"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for archive in archives:
        say(f"Unpacking {archive.name}")
        wanted = dict(archive.members)
        with tarfile.open(staging / archive.name, "r|gz") as tar:
            for member in tar:
                name = wanted.pop(posixpath.normpath(member.name), None)
                if name is None:
                    continue
                content = tar.extractfile(member)
                if content is None:
                    continue
                lines = _SGML_SEGMENT.findall(content.read()) if member.name.endswith(".sgm") else content
                with (scratch / name).open("ab") as output:
                    output.writelines(line.removesuffix(b"\n") + b"\n" for line in lines)
        if wanted:
            raise UserError(f"{staging / archive.name} lacks {', '.join(wanted)}.")
    try:
        _move_in(sorted(scratch.iterdir()), staging, folder)
    finally:
        shutil.rmtree(scratch)


def _move_in(unpacked: Sequence[Path], staging: Path, folder: Path) -> None:
    """Moves all the files into `folder` or none, so that a corpus never has one of our sides and one of the user's."""
    digests = {file: sha256_of(file) for file in unpacked}
    for file, digest in digests.items():
        target = folder / file.name
        if os.path.lexists(target) and not (target.is_file() and sha256_of(target) == digest):
            raise _not_the_published(target)
    for file, digest in digests.items():
        if not (folder / file.name).exists():
            file.replace(folder / file.name)
        write_atomically(_digest_file(file, staging), digest)
