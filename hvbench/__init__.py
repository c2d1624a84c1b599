"""Horovod training with monitors on every host. Only `spec` and the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hvbench.api.keras_callback import KerasCallback
    from hvbench.api.recording import Recording, record
    from hvbench.errors import UserError

__version__ = "0.2.0"
__all__ = ["KerasCallback", "Recording", "UserError", "record"]

# Loaded when first used, because they import TensorFlow and most commands must not.
_MODULES = {
    "KerasCallback": "api.keras_callback",
    "Recording": "api.recording",
    "record": "api.recording",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hvbench' has no attribute {name!r}")
    from hvbench.missing_libraries import missing_libraries_explained

    with missing_libraries_explained():
        return getattr(importlib.import_module(f"hvbench.{_MODULES[name]}"), name)
