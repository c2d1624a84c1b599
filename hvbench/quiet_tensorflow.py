"""TensorFlow writes to standard error before its log level applies. This keeps that off the user's screen."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hvbench.process_settings import keras_extras_skipped

held_back: list[str] = []
"""What was kept off the screen; training writes it into the rank's log."""


@contextmanager
def startup_noise_held_back() -> Iterator[None]:
    """A user who sets TF_CPP_MIN_LOG_LEVEL to 0 or 1 sees it all."""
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
