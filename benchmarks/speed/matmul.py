"""The ceiling: each rank does nothing but multiply large matrices. Usage: THREADS LOG PRECISION"""

import sys
from pathlib import Path

from hvbench.probe.identity import launched_as
from hvbench.tensorflow_start import tune_process

WIDTH = 2048

if __name__ == "__main__":
    tune_process()
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    matrix = tf.random.uniform([WIDTH, WIDTH], -1, 1, sys.argv[3])
    with Path(sys.argv[2]).open("ab", buffering=0) as log:
        while True:
            float(tf.matmul(matrix, matrix)[0, 0])
            log.write(b"\n" * (launched_as()[0] == 0))
