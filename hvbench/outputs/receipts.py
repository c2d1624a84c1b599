"""Receipts say which content hvbench wrote under which name, so that its own files can be told from a user's."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hvbench.files import cache_dir, sha256_of


@dataclass(frozen=True)
class Receipt:
    name: str
    purpose: str
    sha256: str


@dataclass(frozen=True)
class ReceiptFile:
    """A file with one receipt a line. Lines are only added, so neither a kill nor a second writer loses one."""

    path: Path

    @classmethod
    def in_cache(cls, output: Path) -> Self:
        """The receipts of a file in a user's folder. They are in the cache, so that the folder gets nothing else."""
        return cls(cache_dir() / "receipts" / hashlib.sha256(os.fsencode(output)).hexdigest())

    def of(self, name: str, purpose: str) -> list[Receipt]:
        return [receipt for receipt in self._read() if receipt.name == name and receipt.purpose == purpose]

    def vouches_for(self, file: Path) -> bool:
        """Whether hvbench wrote the file as it is now, for any purpose."""
        digests = {receipt.sha256 for receipt in self._read() if receipt.name == file.name}
        return bool(digests) and file.is_file() and sha256_of(file) in digests

    def _read(self) -> list[Receipt]:
        try:
            lines = self.path.read_bytes().splitlines() if self.path.is_file() else []
        except OSError:
            return []
        receipts = []
        for line in lines:
            try:
                receipts.append(Receipt(**json.loads(line)))
            except (ValueError, TypeError):
                continue  # A full disk can leave half a line.
        return receipts

    def add(self, receipt: Receipt) -> None:
        if receipt in self.of(receipt.name, receipt.purpose):
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # In someone else's run, this could be a link to anywhere, or a pipe that nobody reads.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(self.path, flags, 0o666), "w") as file:
            file.write("\n" + json.dumps(vars(receipt)))
