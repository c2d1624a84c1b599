"""What the installed Horovod and TensorFlow say of themselves. It runs apart, so that a crash is only a finding."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from hvbench.errors import UserError
from hvbench.install.status import import_horovod, require_matching_horovod
from hvbench.launch.commands import python_module

_REPORT_MARK = "hvbench probe: "
# Only at these settings does TensorFlow name each library that it misses.
_VERBOSE = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
# As in "W0000 00:00:1767.1 42 gpu_device.cc:2342] Cannot dlopen ...", with or without a date before it.
_LOG_LINE = re.compile(r"\b([IWEF])(?:\d{4})? [^\]\n]*\.cc:\d+\] (.+)")
_ABOUT_GPUS = re.compile(r"gpu|cuda|cudnn|cublas|cuinit|ptx", re.IGNORECASE)


@dataclass(frozen=True)
class Probed:
    backends: list[str]
    gpus: int
    """The number of GPUs that TensorFlow sees."""
    gpu_warnings: list[str]
    gpu_failure: str | None
    """Why an op did not run on one of those GPUs."""


def probe() -> Probed:
    """Imports Horovod in a new process, and runs a few ops on each GPU there."""
    require_matching_horovod()
    result = subprocess.run(
        python_module(__name__), env=os.environ | _VERBOSE, capture_output=True, text=True, errors="replace"
    )
    _, mark, rest = result.stdout.partition(_REPORT_MARK)
    if not mark:
        crashed = f"Importing Horovod ended with status {result.returncode}. Rebuild it with: hvbench setup --rebuild"
        raise UserError(result.stdout.strip() or crashed)
    report, _, said_afterwards = rest.partition("\n")
    backends, gpus = json.loads(report)
    gpu_failure = None
    if gpus and result.returncode != 0:
        gpu_failure = said_afterwards.strip() or f"The process ended with status {result.returncode}."
    return Probed(backends=backends, gpus=gpus, gpu_warnings=gpu_warnings(result.stderr), gpu_failure=gpu_failure)


def gpu_warnings(log: str) -> list[str]:
    """The messages in TensorFlow's log that can explain a missing or failing GPU, each once."""
    messages = []
    for level, message in _LOG_LINE.findall(log):
        is_warning = level != "I" or message.startswith(("Could not load", "Could not find"))
        if is_warning and _ABOUT_GPUS.search(message):
            messages.append(message.strip()[:300])
    return list(dict.fromkeys(messages))


def _report() -> None:
    import_horovod()
    import horovod.tensorflow as hvd
    import tensorflow as tf

    built = {"gloo": hvd.gloo_built(), "mpi": hvd.mpi_built(), "nccl": hvd.nccl_built()}
    backends = [name for name, is_built in built.items() if is_built]
    gpus = tf.config.list_physical_devices("GPU")
    # Before the ops, which may crash.
    print(_REPORT_MARK + json.dumps([backends, len(gpus)]), flush=True)
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    for number in range(len(gpus)):
        _run_ops(f"/GPU:{number}")


def _run_ops(device: str) -> None:
    """Runs a cast, which needs TensorFlow's kernels for this architecture, and a product, which needs cuBLAS."""
    import tensorflow as tf

    tf.config.set_soft_device_placement(False)
    try:
        with tf.device(device):
            ones = tf.cast(tf.ones((8, 8), tf.int64), tf.float32)
            total = float(tf.reduce_sum(tf.matmul(ones, ones)))
    except (tf.errors.OpError, RuntimeError) as error:
        raise UserError(f"On {device}: {' '.join(str(error).split())[:500]}") from None
    if total != 8**3:
        raise UserError(f"On {device}, a sum that should be {8**3} was {total:g}.")


if __name__ == "__main__":
    try:
        _report()
    except UserError as error:
        print(error)
        sys.exit(error.exit_status)
