from hvbench.cli.common import Json, RunPath, print_json
from hvbench.errors import UserError
from hvbench.terminal import say


def stop(run: RunPath, as_json: Json = False) -> None:
    """Ask a running job to end after its current step, with a checkpoint."""
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.lock import is_locked
    from hvbench.rundir.reader import read_run

    # A job that is still starting holds the lock, and has recorded nothing yet.
    if not is_locked(RunDirectory(run)) and (status := read_run(run).last.status) != "running":
        raise UserError(f"{run} is not running: its status is {status}.")
    RunDirectory(run).stop_request.touch()
    if as_json:
        print_json({"run_dir": str(run), "stop_requested": True})
    else:
        say("Asked the job to stop. It ends after the current step; `hvbench train --resume` continues it.")
