"""NumPy's threads, for commands whose matrices are small."""

import os
import sys


def use_one_thread_for_matrices() -> None:
    """OpenBLAS's threads spin while they wait for each other. On a busy machine they make a fit three times as slow."""
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
