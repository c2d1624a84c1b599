from pathlib import Path

from hvbench.cli.common import Json, RunPath, print_json
from hvbench.errors import UserError
from hvbench.terminal import say, shell_words


def stop(run: RunPath, as_json: Json = False) -> None:
    """Ask a running job or sweep to end after its current step, with a checkpoint. Cancels a sweep's Slurm jobs."""
    from hvbench.rundir.follow import RunFollower, Window
    from hvbench.rundir.layout import RunDirectory
    from hvbench.rundir.lock import is_locked
    from hvbench.rundir.sweep import SweepDirectory

    if SweepDirectory(run).manifest.exists():
        _stop_sweep(run, as_json)
        return
    directory = RunDirectory(run)
    locked = is_locked(directory)
    is_starting = locked and not directory.manifest.exists()
    launch = None if is_starting else RunFollower(run, Window()).read().last
    if launch and not locked and launch.status != "running":
        raise UserError(f"{run} is not running: its status is {launch.status}.")
    if launch and launch.source == "api":
        raise UserError(f"{run} is recorded by a program of your own, which hvbench cannot stop. End that program.")
    directory.stop_request.touch()
    if as_json:
        print_json({"run_dir": str(run), "stop_requested": True})
    elif launch and launch.source == "monitor":
        say("Asked the monitor to stop. Its command, if it has one, gets SIGTERM.")
    else:
        preset = launch.preset if launch and launch.preset else "PRESET"
        again = shell_words("hvbench", "train", preset, "--run-dir", run, "--resume")
        say(f"Asked the job to stop. It ends after the current step. To continue, give your launcher: {again}")


def _stop_sweep(path: Path, as_json: bool) -> None:
    from hvbench.rundir.sweep import SweepDirectory
    from hvbench.sweeps.control import request_stop

    jobs = request_stop(SweepDirectory(path))
    if as_json:
        print_json({"run_dir": str(path), "stop_requested": True, "cancelled_jobs": jobs})
        return
    done = f"Cancelled the Slurm jobs {', '.join(jobs)}" if jobs else "Asked the sweep to stop"
    verb = "tune" if SweepDirectory(path).is_tuning else "sweep"
    say(f"{done}. To continue: {shell_words('hvbench', verb, path)}")
