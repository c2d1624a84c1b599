"""Horovod without Keras, which hvbench's own models do not use, and Keras for a user's code that may."""

import importlib
from types import SimpleNamespace
from typing import Any

from hvbench.tensorflow_start import modules_replaced

# Of all that `horovod.tensorflow` imports, only this layer needs Keras.
_LAYER = "SyncBatchNormalization"
_LAYER_MODULE = "horovod.tensorflow.synchronized_layer"
# Keras imports these if it can, for audio files, image galleries and scikit-learn wrappers. They take seconds.
_KERAS_EXTRAS = ("scipy", "matplotlib", "sklearn")


def import_horovod_without_keras() -> None:
    """Imports `horovod.tensorflow`, whose Keras layer then loads when it is first asked for."""
    with modules_replaced({_LAYER_MODULE: SimpleNamespace(**{_LAYER: None})}):
        import horovod.tensorflow as hvd

    if _LAYER in vars(hvd) and vars(hvd)[_LAYER] is None:
        delattr(hvd, _LAYER)
        hvd.__getattr__ = _missing_attribute


def import_keras() -> None:
    """Adds what was left out: Keras, Horovod's layer, and Horovod's additions to Keras's classes."""
    import horovod.tensorflow as hvd

    if _LAYER in vars(hvd):
        return
    with modules_replaced(dict.fromkeys(_KERAS_EXTRAS)):
        layer_module = importlib.import_module(_LAYER_MODULE)
    setattr(hvd, _LAYER, getattr(layer_module, _LAYER))
    hvd.add_to_keras_3()


def _missing_attribute(name: str) -> Any:
    if name != _LAYER:
        raise AttributeError(f"module 'horovod.tensorflow' has no attribute {name!r}")
    import_keras()
    return getattr(importlib.import_module(_LAYER_MODULE), _LAYER)
