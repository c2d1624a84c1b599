"""Proof that Horovod works: real ranks add up their numbers. Run as a module, this is one of the ranks."""

import contextlib
import re
import subprocess
import sys

import psutil

from hvbench.errors import UserError
from hvbench.install.status import import_horovod
from hvbench.launcher import horovodrun, launch_environment

_TIMEOUT_S = 300


def prove_local_allreduce(controller: str) -> None:
    try:
        prove_allreduce([f"--{controller}", "-np", "2"], 2, {})
    except UserError as error:
        raise UserError(f"{error}\nTry: hvbench setup {'--no-mpi' if controller == 'mpi' else '--rebuild'}") from None


def prove_allreduce(options: list[str], ranks: int, variables: dict[str, str]) -> None:
    """`options` are horovodrun's, with the controller first."""
    command, environment = horovodrun(options, [__name__]), launch_environment() | variables
    process = psutil.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        output = process.communicate(timeout=_TIMEOUT_S)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        for started in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                started.kill()
        output = f"No answer within {_TIMEOUT_S} s."
    right = re.findall(rf"rank (\d+) of {ranks} summed {ranks * (ranks + 1) // 2}\b", output)
    if sorted(map(int, right)) != list(range(ranks)):
        raise UserError(f"An allreduce over {options[0].lstrip('-')} failed:\n{output.strip()[-1500:]}")


def _be_a_rank() -> None:
    import_horovod()
    import horovod.tensorflow as hvd
    import tensorflow as tf

    # Two ranks cannot share one GPU under NCCL, so the proof stays on the CPU.
    tf.config.set_visible_devices([], "GPU")
    hvd.init()
    total = hvd.allreduce(tf.constant([hvd.rank() + 1.0]), op=hvd.Sum)
    sys.stdout.write(f"rank {hvd.rank()} of {hvd.size()} summed {float(total[0]):.0f}\n")


if __name__ == "__main__":
    _be_a_rank()
