"""hvbench on CPUs, with a GPU job's two threads for graphs: python as_on_gpus.py FOLDER ARGUMENTS...

XLA writes each module that it compiles into FOLDER/rank-N. The padded shape is chosen from one step alone, so that
many later batches exceed it.
"""

import os
import sys
from unittest import mock

from hvbench.cli.main import main
from hvbench.data import pass_shape
from hvbench.install.status import import_horovod

if __name__ == "__main__":
    folder = sys.argv.pop(1)
    os.environ["XLA_FLAGS"] = f"--xla_dump_to={folder}/rank-{os.environ['HOROVOD_RANK']} --xla_dump_hlo_as_text"
    import_horovod()
    import tensorflow as tf

    pass_shape.SAMPLED_STEPS = 1
    tf.config.threading.set_inter_op_parallelism_threads(2)
    with mock.patch.object(tf.config.threading, "set_inter_op_parallelism_threads"):
        main()
