"""Starting TensorFlow: settings that must be made before it loads, and keeping its noise off the user's screen."""

import ctypes
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
# Keras imports these if it can, for audio files, image galleries and scikit-learn wrappers.
_KERAS_EXTRAS = ("scipy", "matplotlib", "sklearn")

held_back: list[str] = []
"""What was kept off the screen; training writes it into the rank's log."""


def tune_process() -> None:
    """Makes the settings for speed that must precede TensorFlow's import, unless the user has made them."""
    if platform.machine() == "x86_64":
        # TensorFlow turns it on only for recent CPUs, but it is the faster library on older ones too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ):
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Makes malloc keep freed memory. Otherwise each large tensor is mapped and zeroed afresh in every step."""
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


@contextmanager
def startup_noise_held_back() -> Iterator[None]:
    """Moves standard error into `held_back` for a while. A user who sets TF_CPP_MIN_LOG_LEVEL to 0 or 1 sees it all."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2") in ("0", "1"):
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as capture:
        os.dup2(capture.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            held_back.append(capture.read())


def import_tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        with startup_noise_held_back(), keras_extras_skipped():
            import tensorflow

            tensorflow.config.list_physical_devices()  # It complains here when there is no CUDA driver.
    return sys.modules["tensorflow"]
