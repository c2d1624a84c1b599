"""The formats that can be imported, and reading a file or folder as whichever it holds."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture
from hvbench.importers.formats import (
    nccl,
    nmon,
    openseq2seq,
    sar,
    smi_dmon,
    smi_query,
    smi_table,
    tensorboard,
    timeline,
)
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source

MAX_FILES_IN_FOLDER = 1000
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class Format(Protocol):
    def recognises(self, source: Source) -> bool: ...

    def read(self, source: Source, options: Options) -> Capture:
        """Raises NothingUsable if the file has the format and no readings."""


FORMATS: dict[str, Format] = {
    "tensorboard": tensorboard,
    "horovod-timeline": timeline,
    "nmon": nmon,
    "openseq2seq": openseq2seq,
    "nccl": nccl,
    "nvidia-smi-table": smi_table,
    "nvidia-smi-csv": smi_query,
    "nvidia-smi-dmon": smi_dmon,
    "sar": sar,
}
# Tools write these files whole. The others are a terminal's output, and one paste can hold several.
_WHOLE_FILES = ("tensorboard", "horovod-timeline", "nmon")


def read_file(source: Source, options: Options) -> list[Capture]:
    captures, refusals = [], []
    for kind in _kinds(source, options):
        try:
            capture = FORMATS[kind].read(source, options)
        except NothingUsable as refusal:
            refusals.append(refusal)
        else:
            capture.path, capture.kind = str(source.path), kind
            captures.append(capture)
    if not captures:
        raise refusals[0] if refusals else NothingUsable(f"{source.path} {_why_unknown(source)}")
    return captures


def read_folder(folder: Path, options: Options, notes: list[str]) -> list[Capture]:
    captures, passed_over = list[Capture](), []
    for path in _files_in(folder):
        try:
            captures += read_file(Source(path), options)
        except NothingUsable:
            passed_over.append(str(path.relative_to(folder)))
    if not captures:
        raise UserError(f"{folder} holds no file that can be imported. Name one of its files to learn why.")
    if passed_over:
        names = ", ".join(passed_over[:5]) + (" and others" if len(passed_over) > 5 else "")
        notes.append(f"{folder}: Passed over {units.counted(len(passed_over), 'file')} with nothing usable: {names}.")
    return captures


def _files_in(folder: Path) -> list[Path]:
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # TensorBoard's folder often holds the checkpoints too, which are large and never logs.
        paths += [Path(parent, name) for name in names if not name.startswith(".") and ".data-0" not in name]
        if len(paths) > MAX_FILES_IN_FOLDER:
            raise UserError(f"{folder} holds more than {MAX_FILES_IN_FOLDER:,} files. Name the logs themselves.")
    return sorted(path for path in paths if path.is_file())


def _kinds(source: Source, options: Options) -> Iterator[str]:
    found = []
    for kind, reader in FORMATS.items():
        if kind == "nccl" and "openseq2seq" in found:
            continue  # That reader takes NCCL's lines too.
        if reader.recognises(source):
            found.append(kind)
            yield kind
            if kind in _WHOLE_FILES:
                return
    # Without a header, units or timestamps, a query's rows are only numbers.
    if not found and options.columns and source.opening.strip()[:1].isdigit():
        yield "nvidia-smi-csv"


def _why_unknown(source: Source) -> str:
    if source.head.startswith(_ARCHIVES):
        return "is compressed. Unpack it first."
    if not source.opening.strip():
        return "is empty."
    return (
        "is not an OpenSeq2Seq log, NCCL's log, nvidia-smi's table, CSV or dmon output, an nmon file, the text of "
        "`sar -n DEV`, a TensorBoard event file or a Horovod timeline."
    )
