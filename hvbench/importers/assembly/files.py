"""Reading each file and folder that the user named as whichever formats it holds."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.format import Format
from hvbench.importers.formats import FORMATS
from hvbench.importers.options import Options
from hvbench.importers.source import DamagedPart, NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts
from hvbench.terminal import Progress

MAX_FILES_IN_FOLDER = 20_000
_LISTED_FILES = 5
_ARCHIVES = (b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class _Argument(NamedTuple):
    host: str | None
    path: Path


def read_arguments(arguments: list[str], options: Options, notes: list[str]) -> list[Capture]:
    """The captures of files and folders, each given alone or as HOST=PATH. A file that is named twice counts once."""
    named = [_parsed_argument(argument) for argument in arguments]
    # A missing or oversized file is refused before any long read.
    sources = {path: Source(path) for _, path in named if not path.is_dir()}
    captures: dict[tuple[Path, str, str | None], Capture] = {}
    for host, path in named:
        found = read_file(sources[path], options) if path in sources else _read_folder(path, options, notes)
        for capture in found:
            capture.host = host
            captures.setdefault((Path(capture.path).resolve(), capture.kind, host), capture)
    return list(captures.values())


def read_file(source: Source, options: Options) -> list[Capture]:
    """A capture for each format that the file holds. Raises NothingUsable if there is none."""
    captures = []
    refusals = []
    for found in _formats_of(source, options):
        try:
            capture = found.read(source, options)
        except NothingUsable as refusal:
            refusals.append(refusal)
            continue
        capture.path = str(source.path)
        capture.kind = found.kind
        for machine in capture.machines:
            _list_sampled_gpus(machine)
        captures.append(capture)
    if captures:
        return captures
    if refusals:
        raise refusals[0]
    raise NothingUsable(f"{source.path} {_why_unknown(source)}")


def _list_sampled_gpus(machine: Machine) -> None:
    """Adds the GPUs that have samples to the host's facts, because analysis looks only at those that are listed."""
    listed = {gpu.index for gpu in machine.facts.gpus}
    for table, index in machine.samples:
        if table is tables.GPUS and isinstance(index, int) and index not in listed:
            machine.facts.gpus.append(GpuFacts(index=index))


def _parsed_argument(argument: str) -> _Argument:
    match = re.fullmatch(r"([\w.@-]+)=(.+)", argument)
    if match and not Path(argument).exists():
        return _Argument(host=match[1], path=Path(match[2]).expanduser())
    return _Argument(host=None, path=Path(argument))


def _read_folder(folder: Path, options: Options, notes: list[str]) -> list[Capture]:
    captures: list[Capture] = []
    passed_over = []
    damaged = []
    paths = _files_in(folder)
    with Progress(f"Reading {folder}", len(paths), every_s=5, unit="files") as progress:
        for done, path in enumerate(paths):
            progress.update(done)
            try:
                captures += read_file(Source(path), options)
            except DamagedPart as damage:
                damaged.append(damage)
            except NothingUsable:
                passed_over.append(str(path.relative_to(folder)))
    notes += [f"{damage} It is left out." for damage in damaged]
    if damaged and not captures:
        raise damaged[0]
    if not captures:
        raise UserError(f"{folder} holds no file that can be imported. Name one of its files to learn why.")
    if passed_over:
        names = ", ".join(passed_over[:_LISTED_FILES])
        if len(passed_over) > _LISTED_FILES:
            names += " and others"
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


def _formats_of(source: Source, options: Options) -> list[Format]:
    for candidate in FORMATS:
        if candidate.is_whole_file and candidate.recognises(source):
            return [candidate]
    recognised = [candidate for candidate in FORMATS if not candidate.is_whole_file and candidate.recognises(source)]
    if recognised:
        included = {kind for found in recognised for kind in found.includes}
        return [found for found in recognised if found.kind not in included]
    for candidate in FORMATS:
        if candidate.is_meant_by_options and candidate.is_meant_by_options(source, options):
            return [candidate]
    return []


def _why_unknown(source: Source) -> str:
    if source.head.startswith(_ARCHIVES):
        return "is compressed. Unpack it first."
    if not source.opening.strip():
        return "is empty."
    descriptions = [known.description for known in FORMATS]
    return f"is not {', '.join(descriptions[:-1])} or {descriptions[-1]}."
