"""What the installed Horovod and TensorFlow say of themselves. It runs apart, so that a crash is only a finding."""

import json
import subprocess
import sys
from typing import Any

from hvbench.errors import UserError
from hvbench.install.status import import_horovod, require_matching_horovod


def probe() -> dict[str, Any]:
    """`backends` that Horovod was built with, and how many `gpus` TensorFlow sees."""
    require_matching_horovod()
    result = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        crashed = f"Importing Horovod ended with status {result.returncode}. Rebuild it with: hvbench setup --rebuild"
        raise UserError(result.stdout.strip() or crashed)
    return json.loads(result.stdout.splitlines()[-1])


def _report() -> None:
    import_horovod()
    import horovod.tensorflow as hvd
    import tensorflow as tf

    built = {"gloo": hvd.gloo_built(), "mpi": hvd.mpi_built(), "nccl": hvd.nccl_built()}
    backends = [name for name, is_built in built.items() if is_built]
    print(json.dumps({"backends": backends, "gpus": len(tf.config.list_physical_devices("GPU"))}))


if __name__ == "__main__":
    try:
        _report()
    except UserError as error:
        print(error)
        sys.exit(error.exit_status)
