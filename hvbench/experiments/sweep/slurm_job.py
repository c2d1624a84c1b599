"""What a sweep's Slurm job runs, on the first node of its allocation."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from hvbench.experiments.sweep.runner import Runner
from hvbench.experiments.sweep.slurm import ask_slurm
from hvbench.launcher import launch_environment
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory
from hvbench.streams import lost_output_tolerated
from hvbench.terminal import exit_on_user_error, say

# Many sites forbid ssh between nodes, and what it starts escapes the job's limits and its end.
_SSH_THROUGH_SRUN = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift 2; done
node=$1
shift
while [ "${1#-}" != "$1" ]; do shift 2; done
exec srun --overlap --whole --mpi=none --nodes=1 --ntasks=1 --nodelist="$node" /bin/sh -c "trap '' TERM; $*"
"""


def run_job(sweep: SweepDirectory, run_ids: list[str]) -> None:
    job, nodes = os.environ["SLURM_JOB_ID"], ask_slurm("scontrol", "show", "hostnames").split()
    say(f"Job {job} runs on {', '.join(nodes)}")
    runs = [run for run in sweep.read().runs if run.id in run_ids]
    before = _achieved(sweep, runs)
    with tempfile.TemporaryDirectory(dir=sweep.slurm) as folder:
        (ssh := Path(folder, "ssh")).write_text(_SSH_THROUGH_SRUN)
        ssh.chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        runner = Runner(sweep, launch_environment(), nodes)  # The job's script has set the sweep's variables.
        runner.run(runs)
    unfinished = [run for run in runs if sweep.state(run).status not in ENDED]
    if not unfinished or runner.signals.received != [signal.SIGUSR1] or sweep.stop_request.exists():
        return  # Slurm itself requeues a job that it pre-empts.
    if _achieved(sweep, runs) == before:  # Or it would be requeued for ever.
        cause = "It neither ended nor saved within the job's time. Raise slurm.time, then add --retry."
        sweep.set_state(unfinished.pop(0), status="failed", cause=cause)
    if unfinished:
        say("The time limit is near, so the job goes back into the queue.")
        ask_slurm("scontrol", "requeue", job)


def _achieved(sweep: SweepDirectory, runs: list[PlannedRun]) -> object:
    states = [(run, sweep.state(run)) for run in runs]
    saved = [sweep.run_directory(run, state.attempt).checkpoints.glob("step-*") for run, state in states]
    return [state.status in ENDED for _, state in states], [sorted(paths) for paths in saved]


if __name__ == "__main__":
    with exit_on_user_error(), lost_output_tolerated():
        run_job(SweepDirectory(Path(sys.argv[1])), sys.argv[2:])
