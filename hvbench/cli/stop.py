from hvbench.cli.common import Json, RunPath, print_json
from hvbench.errors import UserError
from hvbench.terminal import say


def stop(run: RunPath, as_json: Json = False) -> None:
    """Ask a running job to end after its current step, with a checkpoint."""
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.lock import is_locked
    from hvbench.rundir.reader import read_run

    # A job that is still starting holds the lock, and may have recorded nothing yet.
    locked = is_locked(RunDirectory(run))
    launch = None if locked and not RunDirectory(run).manifest.exists() else read_run(run, last_bytes=4096).last
    if launch and not locked and launch.status != "running":
        raise UserError(f"{run} is not running: its status is {launch.status}.")
    if launch and launch.source == "api":
        raise UserError(f"{run} is recorded by a program of your own, which hvbench cannot stop. End that program.")
    RunDirectory(run).stop_request.touch()
    if as_json:
        print_json({"run_dir": str(run), "stop_requested": True})
    elif launch and launch.source == "monitor":
        say("Asked the monitor to stop. Its command, if it has one, gets SIGTERM.")
    else:
        say("Asked the job to stop. It ends after the current step; `hvbench train --resume` continues it.")
