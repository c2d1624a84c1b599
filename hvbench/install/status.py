"""Whether the installed Horovod fits the installed TensorFlow."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hvbench.errors import UserError
from hvbench.install.keras_on_demand import import_horovod_without_keras
from hvbench.install.record import installed_record
from hvbench.install.source import patches_digest
from hvbench.install.toolchain import package_version, tensorflow_version
from hvbench.tensorflow_start import import_tensorflow, startup_noise_held_back, tune_process


def require_matching_horovod() -> str:
    """Horovod's version, if it was built for the installed TensorFlow. This imports neither."""
    tensorflow = tensorflow_version()
    version = package_version("horovod")
    record = installed_record()
    if version is None or record is None:
        raise UserError("Horovod is not installed. Build it for this TensorFlow with: hvbench setup")
    built_for = record.tensorflow
    if built_for is None:
        raise UserError("The installed Horovod was built without TensorFlow. Rebuild it with: hvbench setup")
    if built_for.replace("-", "") != tensorflow:
        raise UserError(
            f"Horovod was built for TensorFlow {built_for}, but {tensorflow} is installed now. "
            "Rebuild it with: hvbench setup"
        )
    return version


def has_these_patches() -> bool:
    """Whether Horovod was built with this release's patches. Another may not know the variables that they add."""
    record = installed_record()
    return record is not None and record.patches == patches_digest()


def import_horovod() -> None:
    """Imports Horovod and TensorFlow quietly and with hvbench's settings. Call it before any module that trains."""
    require_matching_horovod()
    tune_process()
    try:
        with startup_noise_held_back(), _never_collected():
            import_tensorflow()
            import_horovod_without_keras()
    except Exception as error:
        raise UserError(f"Horovod does not load ({error}). Rebuild it with: hvbench setup --rebuild") from None


@contextmanager
def _never_collected() -> Iterator[None]:
    """Keeps the garbage collector from searching TensorFlow's modules, which costs seconds at start and at exit."""
    is_first_import = "tensorflow" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first_import:
            gc.freeze()
        gc.enable()
