"""Making a run directory, and adding a launch to one. Every source of records goes through here."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from hvbench.config.credentials import without_credentials
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.rundir.layout import FORMAT_VERSION, RunDirectory, launch_manifest
from hvbench.rundir.lock import take_lock
from hvbench.rundir.manifest import Launch, RunManifest, manifest_text, write_manifest


def new_run_folder(name: str) -> Path:
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")


@contextlib.contextmanager
def claimed(run: RunDirectory) -> Iterator[None]:
    """Holds the run directory's lock. A launch that was refused leaves nothing behind."""
    if run.path.is_file():
        raise UserError(f"{run.path} is a file. --run-dir names a folder.")
    run.path.mkdir(parents=True, exist_ok=True)
    with take_lock(run):
        try:
            yield
        finally:
            if not run.manifest.exists():
                with contextlib.suppress(OSError):
                    run.lock.unlink()
                    run.path.rmdir()


def require_unused(run: RunDirectory, advice: str = "Choose another --run-dir.") -> None:
    """Refuses a folder that holds a run, or what is left of one."""
    if run.manifest.exists():
        raise UserError(f"{run.path} already holds a run. {advice}")
    # What is left of an earlier run would be taken for this one's.
    leftovers = [*run.path.glob("launch-*/launch.json"), run.tensorboard / "sent.json", *run.path.glob("report*")]
    for path in (run.checkpoints, run.vocabulary, run.stop_request, *leftovers):
        if path.exists():
            raise UserError(f"{path} is in the way of a new run. Choose an empty or new --run-dir.")


def next_launch_number(run: RunDirectory) -> int:
    return max(run.launch_numbers(), default=-1) + 1


def write_launch(run: RunDirectory, number: int, launch: Launch) -> None:
    """Writes a launch's manifest. With the first one, the folder becomes a run."""
    run.launch(number).mkdir(exist_ok=True)
    write_atomically(launch_manifest(run.launch(number)), without_credentials(manifest_text(launch)))
    if not run.manifest.exists():
        write_manifest(run.manifest, RunManifest(format_version=FORMAT_VERSION, created_s=launch.started_s))
