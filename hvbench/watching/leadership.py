"""Which `monitor` leads a run. Of several that see the same folder, it is the first to claim it."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from hvbench.errors import UserError
from hvbench.rundir.creation import claimed, require_unused
from hvbench.rundir.layout import RunDirectory
from hvbench.watching.company import Company
from hvbench.watching.leader import Leader, WatchOptions
from hvbench.watching.protocol import RunInvitation

_LEADER_STARTS_S = 60.0


def lead_or_follow(
    run_dir: Path, program: list[str], company: Company | None, options: WatchOptions, held: contextlib.ExitStack
) -> Leader | RunInvitation:
    """Becomes the run's leader until `held` is closed, or gives the invitation of the monitor that has."""
    run = RunDirectory(run_dir.resolve())
    if company is None:
        return _lead(run_dir, program, "", options, held)
    if run.path.is_file():
        raise UserError(f"{run.path} is a file. --run-dir names a folder.")
    deadline_s = time.monotonic() + _LEADER_STARTS_S
    while time.monotonic() < deadline_s:
        run.path.mkdir(parents=True, exist_ok=True)
        try:
            # Unlike a lock, this is atomic on every cluster's file system.
            descriptor = os.open(run.invitation, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            invitation = _invitation_in(run)
            if invitation is None:
                time.sleep(0.1)
                continue
            if invitation.job_id == company.job_id:
                return invitation
            raise UserError(f"{run.path} already holds a run. Choose another --run-dir.") from None
        held.callback(run.invitation.unlink, missing_ok=True)
        with open(descriptor, "w") as file:  # noqa: PTH123
            leader = _lead(run_dir, program, company.job_id, options, held)
            file.write(leader.invitation.model_dump_json())
        return leader
    raise UserError(f"{run.invitation} is in the way of a new run. Choose an empty or new --run-dir.")


def remove_run(run: RunDirectory) -> None:
    """Takes away what a leader has recorded, once the same host is being recorded in another host's run."""
    shutil.rmtree(run.launch(0), ignore_errors=True)
    with contextlib.suppress(OSError):
        for path in (run.manifest, run.lock, run.invitation):
            path.unlink(missing_ok=True)
        run.path.rmdir()


def _lead(run_dir: Path, program: list[str], job_id: str, options: WatchOptions, held: contextlib.ExitStack) -> Leader:
    run = RunDirectory(run_dir.resolve())
    held.enter_context(claimed(run))
    require_unused(run)
    leader = Leader(run_dir, job_id, program, options)
    held.callback(leader.close)
    return leader


def _invitation_in(run: RunDirectory) -> RunInvitation | None:
    """None while the file is being written, and when its leader has given up."""
    try:
        return RunInvitation.model_validate_json(run.invitation.read_text())
    except (FileNotFoundError, ValueError):
        return None
