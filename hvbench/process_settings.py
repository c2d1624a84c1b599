"""Settings of the whole process, which must be made before TensorFlow loads. The user's own variables win."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# Keras imports these if it can, for audio files, image galleries and scikit-learn wrappers.
_KERAS_EXTRAS = ("scipy", "matplotlib", "sklearn")


def tune_process() -> None:
    if platform.machine() == "x86_64":
        # TensorFlow turns it on only for recent CPUs, but it is the faster library on older ones too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ):
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Otherwise each large tensor is mapped afresh in every step, and the kernel zeroes it page by page."""
    libc = ctypes.CDLL(None)
    for parameter, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
        libc.mallopt(parameter, value)


@contextmanager
def keras_extras_skipped() -> Iterator[None]:
    """Import TensorFlow inside this, and it starts a third sooner. The packages can still be imported afterwards."""
    hidden = [name for name in _KERAS_EXTRAS if name not in sys.modules]
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]  # Python's way to make an import fail.
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
