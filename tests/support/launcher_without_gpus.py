"""Takes the launcher's place in a sweep's Slurm job, where there is no GPU to train on. Install it as sitecustomize.py.

It prints the GPUs that a rank would see on each host, reaching the other hosts as the launcher does. A run of
ENDLESS_STEPS then waits to be stopped.
"""

import os
import signal
import socket
import subprocess
import sys

ENDLESS_STEPS = 999_999


def _show_gpus(arguments):
    for host_and_slots in arguments[arguments.index("-H") + 1].split(","):
        host = host_and_slots.partition(":")[0]
        shell = ["sh", "-c"] if host == socket.gethostname() else ["ssh", host]
        subprocess.run([*shell, f'echo "GPUs on {host}: $CUDA_VISIBLE_DEVICES."'], check=True)


if "hvbench.launch" in sys.orig_argv:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    _show_gpus(sys.orig_argv)
    if any(f"steps={ENDLESS_STEPS}" in argument for argument in sys.orig_argv):
        signal.sigwait([signal.SIGTERM])
        print("Asked to save.", flush=True)
    os._exit(0)
