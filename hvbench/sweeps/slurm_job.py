"""What a sweep's Slurm job runs, on the first node of its allocation."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from hvbench.errors import UserError
from hvbench.launch.commands import launch_environment
from hvbench.launch.signals import stop_signals_blocked
from hvbench.outputs.streams import lost_output_tolerated
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory
from hvbench.sweeps.runner import Runner
from hvbench.sweeps.slurm import ask_slurm
from hvbench.sweeps.slurm_script import breakdown_mark
from hvbench.terminal import exit_on_user_error, say

_SRUN_ON_ONE_NODE = ("srun", "--overlap", "--whole", "--mpi=none", "--nodes=1", "--ntasks=1")
# A stand-in for ssh, which skips ssh's options and uses srun. Many sites forbid ssh between nodes, and what ssh starts
# escapes the job's limits and its end.
_SSH_THROUGH_SRUN = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift 2; done
node=$1
shift
while [ "${{1#-}}" != "$1" ]; do shift 2; done
exec {" ".join(_SRUN_ON_ONE_NODE)} --nodelist="$node" /bin/sh -c "trap '' TERM; $*"
"""
_HEARD_SIGTERM = "heard SIGTERM"
_STEP_END_S = 5.0


def run_job(sweep: SweepDirectory, run_ids: list[str]) -> None:
    """Carries out the job's runs, and takes away the mark that its script has left for the case that it breaks.

    The mark stays if this process raises an error or is killed without warning, as when memory is full.
    """
    job = os.environ["SLURM_JOB_ID"]
    mark = breakdown_mark(sweep, os.environ["SLURM_JOB_NAME"])
    try:
        _run_and_requeue(sweep, run_ids, job, mark)
    except Exception:
        mark.write_text(job)
        raise


def _run_and_requeue(sweep: SweepDirectory, run_ids: list[str], job: str, mark: Path) -> None:
    nodes = ask_slurm("scontrol", "show", "hostnames").split()
    say(f"Job {job} runs on {', '.join(nodes)}")
    runs = [run for run in sweep.read().runs if run.id in run_ids]
    achieved_before = _achieved(sweep, runs)
    with tempfile.TemporaryDirectory(dir=sweep.slurm) as folder:
        ssh = Path(folder, "ssh")
        ssh.write_text(_SSH_THROUGH_SRUN)
        ssh.chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        # The job's script has set the sweep's variables. A job that Slurm kills after a signal has not broken.
        runner = Runner(sweep, launch_environment(), nodes, on_signal=lambda number: mark.unlink(missing_ok=True))
        with _listening_in_a_step(nodes[0], on_sigterm=runner.ask_to_stop):
            runner.run(runs)
    mark.unlink(missing_ok=True)

    unfinished = [run for run in runs if sweep.state(run).status not in ENDED]
    if not unfinished or sweep.stop_request.exists():
        return
    if _is_in_grace_time(job):
        # Slurm may take a job that ends by itself for complete.
        say("The job is being pre-empted, so it goes back into the queue.")
        with contextlib.suppress(UserError):  # The grace time may just have ended.
            ask_slurm("scontrol", "requeue", job)
        return
    if runner.signals.received != [signal.SIGUSR1]:
        return  # It was cancelled, or Slurm is requeueing it.
    if _achieved(sweep, runs) == achieved_before:
        # Without this, a run that gets nowhere would be requeued for ever.
        cause = "It neither ended nor saved within the job's time. Raise slurm.time, then add --retry."
        sweep.set_state(unfinished.pop(0), status="failed", cause=cause)
    if unfinished:
        say("The time limit is near, so the job goes back into the queue.")
        ask_slurm("scontrol", "requeue", job)


@contextlib.contextmanager
def _listening_in_a_step(node: str, on_sigterm: Callable[[], None]) -> Iterator[None]:
    """Keeps an idle step running, and calls `on_sigterm` when that gets the signal.

    The SIGTERM that begins a pre-empted job's grace time goes to its steps, and not to its script.
    """
    wait_for_end_of_input = f"trap 'echo {_HEARD_SIGTERM}' TERM; read -r line; exit 0"
    command = [*_SRUN_ON_ONE_NODE, "--job-name=listener", f"--nodelist={node}", "/bin/sh", "-c", wait_for_end_of_input]
    with stop_signals_blocked():
        step = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def listen() -> None:
        assert step.stdout
        for line in step.stdout:
            if _HEARD_SIGTERM.encode() in line:
                on_sigterm()

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        assert step.stdin
        step.stdin.close()
        try:
            step.wait(_STEP_END_S)
        except subprocess.TimeoutExpired:  # The step never started.
            step.kill()


def _is_in_grace_time(job: str) -> bool:
    """Whether the job still runs although it has a time of pre-emption."""
    try:
        row = ask_slurm("squeue", "--noheader", "--all", f"--jobs={job}", "--Format=State,PreemptTime")
    except UserError:
        return False
    return row.startswith("RUNNING") and bool(re.search(r"\d", row))


class _Achieved(NamedTuple):
    ended_runs: set[str]
    checkpoints: set[Path]


def _achieved(sweep: SweepDirectory, runs: list[PlannedRun]) -> _Achieved:
    achieved = _Achieved(ended_runs=set(), checkpoints=set())
    for run in runs:
        state = sweep.state(run)
        if state.status in ENDED:
            achieved.ended_runs.add(run.id)
        achieved.checkpoints.update(sweep.run_directory(run, state.attempt).checkpoints.glob("step-*"))
    return achieved


if __name__ == "__main__":
    with exit_on_user_error(), lost_output_tolerated():
        run_job(SweepDirectory(Path(sys.argv[1])), sys.argv[2:])
