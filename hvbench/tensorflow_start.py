"""Starting TensorFlow: settings that must be made before it loads, and keeping its noise off the user's screen."""

import ctypes
import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
# TensorFlow imports these only if it can. Keras still loads when `tf.keras` is first used.
_OPTIONAL = ("keras.src.optimizers", "tf_keras.src.optimizers", "scipy")
# TensorFlow imports these and does not use them. Several load large libraries of their own.
_SELDOM_USED = (
    "h5py",
    "requests",
    "tensorflow._api.v2.lite",
    "tensorflow._api.v2.profiler.experimental.client",
    "tensorflow._api.v2.compat.v2",
    "tensorflow._api.v2.compat.v1.lite",
    "tensorflow._api.v2.compat.v1.compat.v1",
    "tensorflow._api.v2.compat.v1.compat.v2",
)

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


def release_freed_memory() -> None:
    """Gives the system back what malloc has kept so far. Call it once, when the data and the model are ready.

    oneDNN takes the steps' tensors from large new blocks, so what reading and drawing have freed would lie unused.
    """
    ctypes.CDLL(None).malloc_trim(0)


class _ImportedOnUse(ModuleType):
    """Stands for the module of its name, and imports that when it is first asked for anything."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module(), name)

    def __dir__(self) -> list[str]:
        return dir(self._module())

    def _module(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return importlib.import_module(self.__name__)


@contextmanager
def modules_replaced(stand_ins: Mapping[str, Any]) -> Iterator[None]:
    """Inside this, importing one of these names gives its stand-in, or fails if that is None.

    Afterwards it gives the real module, and so it does all along if that was imported before.
    """
    replaced = {name: stand_in for name, stand_in in stand_ins.items() if name not in sys.modules}
    sys.modules.update(replaced)
    try:
        yield
    finally:
        for name, stand_in in replaced.items():
            if name in sys.modules and sys.modules[name] is stand_in:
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
    """Imports TensorFlow quietly. Keras and the parts that hvbench does not use load when they are first used."""
    if "tensorflow" not in sys.modules:
        stand_ins = dict.fromkeys(_OPTIONAL) | {name: _ImportedOnUse(name) for name in _SELDOM_USED}
        with startup_noise_held_back(), modules_replaced(stand_ins):
            import tensorflow

            tensorflow.config.list_physical_devices()  # It complains here when there is no CUDA driver.
        _keep_public_lite(tensorflow)
    return sys.modules["tensorflow"]


def _keep_public_lite(tensorflow: Any) -> None:
    """Imports the empty package `tensorflow.lite` now. Imported later, it would take the place of `tf.lite`."""
    with suppress(AttributeError, ImportError):  # TensorFlow means to drop it.
        public_lite = tensorflow.lite
        importlib.import_module("tensorflow.lite")
        tensorflow.lite = public_lite
