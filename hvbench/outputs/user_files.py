"""Writing a file that a user names, or that lands in a user's folder. docs/outputs.md has the rules."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench.errors import UserError
from hvbench.files import replacing, sha256_of
from hvbench.outputs.receipts import Receipt, ReceiptFile
from hvbench.rundir.records import is_record, records_of

_MARK_BYTES = 8192
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


class InTheWay(UserError):
    """Something that is not hvbench's to replace has the name of an output."""


class CannotWrite(UserError):
    """The place of an output is read-only, or is no folder."""


@dataclass(frozen=True)
class Purpose:
    name: str
    """With its article, as in "a trace". Receipts hold it, so it stays the same from release to release."""
    recognises: Callable[[Path], bool] = lambda path: False
    """Tells such a file by its content where it has no receipt, as after a copy to another machine."""


def marked(start: bytes = b"", end: bytes = b"") -> Callable[[Path], bool]:
    """Recognises a file whose first bytes match the pattern `start`, and whose last bytes match `end`."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_MARK_BYTES)
            file.seek(max(0, path.stat().st_size - _MARK_BYTES))
            tail = file.read()
        return bool(re.match(start, head, re.DOTALL) and re.search(end + rb"\Z", tail, re.DOTALL))

    return recognises


class Output:
    """A file that may be written. Making one refuses what is in the way, so make it before the long work.

    `inputs` are the files, folders and run directories that the command reads. Without `makes_folder`, a missing
    folder is taken for a typing mistake. `receipts` is for files that hvbench names itself and that are copied
    together, such as a report's.
    """

    def __init__(
        self,
        path: Path,
        purpose: Purpose,
        *,
        inputs: Iterable[Path] = (),
        force: bool = False,
        makes_folder: bool = False,
        receipts: ReceiptFile | None = None,
    ) -> None:
        self.path = path
        self._purpose = purpose
        self._inputs = list(inputs)
        self._force = force
        self._makes_folder = makes_folder
        # Links are followed up to the folder, and never in the last name.
        self._place = Path(os.path.realpath(path.parent), path.name)
        self._receipts = receipts or ReceiptFile.in_cache(self._place)
        self._descriptor = _descriptor_named(path)
        # A caller that brings receipts writes into a folder of its own choosing, where a pipe is only in the way.
        was_named_by_the_user = receipts is None
        self.is_stream = self._descriptor is not None or (was_named_by_the_user and _is_pipe_or_device(path))
        self.size_bytes = 0
        """The size of what was written."""
        self._check()

    @property
    def is_standard_output(self) -> bool:
        """Whether the output is standard output, so that the command must print everything else to standard error."""
        return self._descriptor == 1

    def refuse_beside_json(self, as_json: bool) -> None:
        if as_json and self.is_standard_output:
            raise UserError(f"--json and the output {self.path} would be mixed on standard output. Give one of them.")

    def write(self, content: str | bytes) -> None:
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        with self.writing() as partial:
            partial.write_bytes(content)

    def move_in(self, file: Path) -> None:
        """Take a finished file as the content. It is not copied if it is on the same file system."""
        with self.writing() as partial:
            shutil.move(file, partial)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Gives a path to write the content to. It becomes the output when the block ends without an error."""
        if self.is_stream:
            with tempfile.TemporaryDirectory() as scratch:
                whole = Path(scratch, "output")
                yield whole
                self._stream(whole)
            return
        self._place.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._place) as partial:
            yield partial
            self.size_bytes = partial.stat().st_size
            self._check_again(partial)
            if self._place.is_file() and not self._place.is_symlink():
                shutil.copymode(self._place, partial)
            # Without a receipt, the worst that follows is a later request for --force.
            with contextlib.suppress(OSError):
                self._receipts.add(self._receipt_for(partial))

    def _stream(self, whole: Path) -> None:
        self.size_bytes = whole.stat().st_size
        # Opening /dev/stdout by its name would empty a file that the shell opened with >>.
        descriptor = os.open(self.path, os.O_WRONLY) if self._descriptor is None else os.dup(self._descriptor)
        with os.fdopen(descriptor, "wb") as stream, whole.open("rb") as source:
            shutil.copyfileobj(source, stream)

    def _receipt_for(self, file: Path) -> Receipt:
        return Receipt(self.path.name, self._purpose.name, sha256_of(file))

    def _check_again(self, partial: Path) -> None:
        """Checks for a file that appeared or changed during the work. If there is one, the result is put beside it."""
        try:
            self._check()
        except InTheWay as error:
            aside = self._place.with_name(f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{self.path.name}")
            partial.rename(aside)
            raise InTheWay(f"{error} The new content is in {aside}.") from None

    def _check(self) -> None:
        if self.is_stream:
            if self.path.is_file():  # The shell has led it into a file.
                self._refuse_inputs()
            return
        if os.path.lexists(self._place):
            self._check_what_is_there()
        elif is_record(self._place) and records_of(self._place.parent):
            # A file named stop would end the run, and a sweep.json would make it a damaged sweep.
            raise InTheWay(f"{self.path} has a name that a run or sweep keeps for its records. Choose another name.")
        folder = next(folder for folder in self._place.parents if os.path.lexists(folder))
        if not folder.is_dir():
            raise CannotWrite(f"Cannot write {self.path}: {folder} is not a folder.")
        if folder != self._place.parent and not self._makes_folder:
            raise CannotWrite(f"Cannot write {self.path}: No such file or directory. Make {self.path.parent} first.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise CannotWrite(f"Cannot write {self.path}: you may not write in {folder}.")

    def _check_what_is_there(self) -> None:
        place = self._place
        if place.is_symlink():
            self._refuse_inputs()
            self._refuse_records()
            if not self._force:
                raise InTheWay(
                    f"{self.path} is a symbolic link to {place.readlink()}. "
                    "Remove it, or give --force to replace the link itself."
                )
            return
        if place.is_dir():
            raise InTheWay(f"{self.path} is a folder, and {self._purpose.name} needs the name of a file.")
        if not place.is_file():
            raise InTheWay(f"{self.path} is not a regular file. Move it away.")
        receipts = self._receipts.of(self.path.name, self._purpose.name)
        # Release 0.1.0 kept no receipts, so a file without any is known by its content.
        is_ours = self._receipt_for(place) in receipts if receipts else self._purpose.recognises(place)
        self._refuse_inputs(in_folders_too=not is_ours)
        if is_ours:
            return
        self._refuse_records()
        if self._force or place.stat().st_size == 0:
            return
        if receipts:
            fault = "has changed since hvbench wrote it"
        else:
            fault = f"exists, and is not {self._purpose.name} as hvbench wrote it"
        raise InTheWay(f"{self.path} {fault}. Move it away, or give --force to replace it.")

    def _refuse_inputs(self, in_folders_too: bool = True) -> None:
        for source in self._inputs:
            files = _files_in(source) if in_folders_too else [source]
            for file in files:
                if _are_one_file(file, self.path):
                    alias = "" if file == self.path else f" ({file})"
                    raise InTheWay(f"{self.path} is an input of this command{alias}, and is never replaced.")

    def _refuse_records(self) -> None:
        if is_record(self._place) or is_record(Path(os.path.realpath(self._place))):
            raise InTheWay(f"{self.path} belongs to the records of a run or sweep, which are never replaced.")


def _descriptor_named(path: Path) -> int | None:
    match = _DESCRIPTOR_PATH.fullmatch(str(path))
    if match:
        return int(match[1])
    return _STANDARD_STREAMS.get(str(path))


def _is_pipe_or_device(path: Path) -> bool:
    if not os.path.lexists(path):
        return False
    mode = path.lstat().st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def _files_in(source: Path) -> Iterator[Path]:
    """Yields an input and all that is in it. Of a run or sweep only the records count, not the reports beside them."""
    for part in records_of(source) or [source]:
        yield part
        if part.is_dir():
            for child in part.iterdir():
                if child.is_symlink():
                    yield child
                else:
                    yield from _files_in(child)


def _are_one_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False
