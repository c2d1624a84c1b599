"""Proof that Horovod works: two real ranks add up their numbers. Run as a module, this is one of the ranks."""

import contextlib
import re
import subprocess
import sys

import psutil

from hvbench.errors import UserError
from hvbench.install.status import import_horovod
from hvbench.launcher import local_launch

_TIMEOUT_S = 300


def prove_allreduce(controller: str) -> None:
    command, environment = local_launch(2, [__name__], controller)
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
    if sorted(re.findall(r"rank (\d) of 2 summed 3\b", output)) != ["0", "1"]:
        fix = "hvbench setup --no-mpi" if controller == "mpi" else "hvbench setup --rebuild"
        raise UserError(f"A two-rank allreduce over {controller} failed:\n{output.strip()[-1500:]}\nTry: {fix}")


def _be_a_rank() -> None:
    import_horovod()
    import horovod.tensorflow as hvd
    import tensorflow as tf

    # Two ranks cannot share one GPU under NCCL, so the proof stays on the CPU.
    tf.config.set_visible_devices([], "GPU")
    hvd.init()
    total = hvd.allreduce(tf.constant([hvd.rank() + 1.0]), op=hvd.Sum)
    sys.stdout.write(f"rank {hvd.rank()} of {hvd.size()} summed {float(total[0]):g}\n")


if __name__ == "__main__":
    _be_a_rank()
