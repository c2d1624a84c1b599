"""Where hvbench caches things, and how it writes files that a kill must not leave half done."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from hvbench.errors import UserError


def cache_dir() -> Path:
    return Path(os.environ.get("HVBENCH_CACHE") or platformdirs.user_cache_dir("hvbench"))


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then replaces `path`. Readers see the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with replacing(path) as partial:
        partial.write_bytes(content)


def read_at_most(path: Path, limit_bytes: int) -> bytes:
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file.")
    if path.stat().st_size > limit_bytes:
        raise UserError(f"{path} is larger than the limit of {limit_bytes:,} bytes.")
    return path.read_bytes()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
