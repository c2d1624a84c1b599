"""Runs a job in a folder of its own, once, and reads what it left there."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import hvbench_json
from benchmarks.large_corpus import HVBENCH
from benchmarks.verdicts.programs.jobs import SCRIPTS, Job, launch_command

_LIMIT_S = 180
_BULKY_FILES = "checkpoint.*"

may_launch = ContextVar("may_launch", default=True)


class NotRun(Exception):
    """A run is not in the folder, and `may_launch` forbids making it."""


@dataclass(frozen=True)
class Pace:
    """A program's speed after warm-up, by its own stopwatch."""

    steps: int
    step_s: float
    examples_per_s: float


@dataclass(frozen=True)
class Launch:
    folder: Path
    status: int | None
    """None if the job was still running at the time limit."""
    ended_s: float

    def announced(self, kind: str) -> dict | None:
        """The values that the program printed with `announce(kind, ...)`."""
        lines = (self.folder / "output.txt").read_text(errors="replace").splitlines()
        return next(_values(lines, kind), None)

    @property
    def pace(self) -> Pace | None:
        values = self.announced("PACE")
        if self.status != 0 or values is None:
            return None
        return Pace(**values)

    def report(self) -> dict:
        """What today's `hvbench report` says of the run. It is empty if the command fails."""
        try:
            return hvbench_json("report", self.folder / "run")
        except subprocess.CalledProcessError:
            return {}

    def source_at(self, location: dict | None) -> str:
        """The text of a line that a report names, if that is one of the program's own."""
        if not location:
            return ""
        copy = self.folder / Path(location["file"]).name
        # A library may have a file of the same name. The benchmark's folder may have been moved since.
        if not copy.is_file() or Path(location["file"]).parent.name not in ("", self.folder.name):
            return ""
        return copy.read_text().splitlines()[location["line"] - 1].strip()


def monitor(folder: Path, *options: str) -> list[str]:
    return [*HVBENCH, "monitor", "--run-dir", str(folder / "run"), *options, "--"]


def watched(job: Job, parent: Path, *monitor_options: str) -> Launch:
    folder = parent / job.name
    return kept(folder) or _run_job(job, folder, monitor(folder, *monitor_options))


def unwatched(job: Job, parent: Path) -> Launch:
    folder = parent / job.name
    return kept(folder) or _run_job(job, folder, [])


def kept(folder: Path) -> Launch | None:
    ending = folder / "ending.json"
    if not ending.exists():
        return None
    return Launch(folder, **json.loads(ending.read_text()))


def copy_program(job: Job, folder: Path) -> None:
    """The copy keeps a report's line numbers true when the scripts are edited later."""
    if not may_launch.get():
        raise NotRun
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in [*SCRIPTS.glob("*.py"), *job.script.parent.glob("*.py")]:
        shutil.copy(file, folder)


def _run_job(job: Job, folder: Path, watcher: list[str]) -> Launch:
    copy_program(job, folder)
    return run_to_end(launch_command(job, watcher), folder, job.beside)


def run_to_end(command: list[str], folder: Path, beside: str = "") -> Launch:
    with contextlib.ExitStack() as running:
        if beside:
            running.enter_context(started(["bash", "-c", beside], folder))
        output = running.enter_context((folder / "output.txt").open("wb"))
        process = running.enter_context(started(command, folder, stdout=output, stderr=output))
        try:
            status = process.wait(_LIMIT_S)
        except subprocess.TimeoutExpired:
            status = None
    ending = {"status": status, "ended_s": time.time()}
    for file in folder.glob(_BULKY_FILES):
        file.unlink()
    (folder / "ending.json").write_text(json.dumps(ending))
    return Launch(folder, status, ending["ended_s"])


@contextlib.contextmanager
def started(command: list[str], folder: Path, **streams: Any) -> Iterator[subprocess.Popen]:
    """A running command. It is killed with all of its descendants when the block ends."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
    }
    process = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, **streams)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in family(process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def family(process: subprocess.Popen) -> list[psutil.Process]:
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def with_agents(process: subprocess.Popen, folder: Path) -> list[psutil.Process]:
    """A command's processes and the agents of its run, which are not its descendants as they detach themselves."""
    members = family(process)
    for other in psutil.process_iter(["cmdline"]):
        if other not in members and "hvbench.watching.agent" in (other.info["cmdline"] or []):
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(Path(file.path).is_relative_to(folder) for file in other.open_files()):
                    members.append(other)
    return members


def announcements(process: subprocess.Popen, kind: str) -> Iterator[dict]:
    """The values that a running program prints with `announce(kind, ...)`, as they come."""
    return _values(map(bytes.decode, process.stdout), kind)


def _values(lines: Iterable[str], kind: str) -> Iterator[dict]:
    for line in lines:
        if f"{kind} {{" in line:  # A launcher may put the rank before it.
            yield json.loads(line[line.index("{") :])
