"""What a part has measured so far, in its own folder, so that an interrupted part goes on where it was."""

import shutil
import subprocess
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from hvbench import units
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.terminal import say

Value = TypeVar("Value")


class _Kept(BaseModel, Generic[Value]):
    commit: str
    duration_s: float
    value: Value


def current_commit() -> str:
    """The checkout's commit, with a mark if a tracked file has changed since."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        described = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return described.stdout.strip()


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.commits: list[str] = []
        """Those of the measurements that were asked for."""
        self.duration_s = 0.0
        """The time that those measurements took, whenever they were made."""

    def claim(self, conditions: str, again: bool) -> None:
        """Refuses to add to measurements that were made under other conditions. `again` forgets all of them."""
        file = self.folder / "conditions"
        if again and file.exists():
            shutil.rmtree(self.folder)
        if file.exists() and file.read_text() != conditions:
            raise UserError(f"{self.folder} holds measurements of {file.read_text()}. Add --again to replace them.")
        if not file.exists() and any(self.folder.glob("*")):
            raise UserError(f"{self.folder} holds files that are not this benchmark's. Choose another folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        file.write_text(conditions)

    def kept(self, name: str, kind: type[Value], measure: Callable[[], Value]) -> Value:
        """The measurement of this name. It is made now, unless it has been before."""
        file = self.folder / f"{name}.json"
        if file.exists():
            kept = _Kept[kind].model_validate_json(file.read_bytes())
            say(f"Keeping {name}, from commit {kept.commit}")
        else:
            say(f"Measuring {name}")
            commit = current_commit()
            started_s = time.monotonic()
            value = measure()
            kept = _Kept[kind](commit=commit, duration_s=time.monotonic() - started_s, value=value)
            write_atomically(file, kept.model_dump_json(indent=2))
            say(f"  Took {units.duration(kept.duration_s)}: {textwrap.shorten(str(value), 100)}")
        if kept.commit not in self.commits:
            self.commits.append(kept.commit)
        self.duration_s += kept.duration_s
        return kept.value

    def run(self, name: str) -> Path:
        """The place for a run directory."""
        return self.folder / "runs" / name

    def fresh(self, name: str) -> Path:
        """That place, without what an interrupted attempt left there."""
        path = self.run(name)
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        return path
