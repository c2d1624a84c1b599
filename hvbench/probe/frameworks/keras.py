"""Keras 3, tf_keras and the Keras of earlier TensorFlows: their optimizers, their layers and `fit`."""

from __future__ import annotations

import sys
from typing import Any, Callable

from ..process import probe
from ..segments import Kind
from ..wrapping import Hook, Noted, timing, wrap
from .graphs import graphs
from .tensorflow import is_eager, kind_of_model_call
from .updates import Update, note_optimizer, steps


class KerasUpdate(Update):
    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not graphs.being_traced:
            return super().before(args, kwargs) if probe.watches_this_thread else None
        # An optimizer that another one calls, as under loss scaling, is not a second one.
        if not any(traits.updates for traits in graphs.being_traced[:-1]):
            graphs.being_traced[-1].updates[id(args[0])] = self.calls_per_step(args[0])
        return None

    def calls_per_step(self, optimizer: Any) -> int:
        of_horovod = getattr(optimizer, "_horovod_options", None) or getattr(optimizer, "_agg_helper", None)
        passes_of_horovod = getattr(of_horovod, "backward_passes_per_step", 1)
        return int(passes_of_horovod * (getattr(optimizer, "gradient_accumulation_steps", None) or 1))


class _LayerCall(Hook):
    """Around the eager call of an outermost layer. On PyTorch's backend, the hook of its modules sees that."""

    idle_in = Kind.FORWARD

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if probe.timeline.innermost is not Kind.GAP or graphs.being_traced or not _runs_on_tensorflow(args[0]):
            return None
        probe.timeline.enter(kind_of_model_call())
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        probe.timeline.leave(has_failed)


def _runs_on_tensorflow(layer: Any) -> bool:
    trackable = sys.modules.get("tensorflow.python.trackable.base")
    return trackable is not None and isinstance(layer, trackable.Trackable) and is_eager()


class _Fit(Hook):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        probe.program.trainer = "keras"
        model = args[0]
        if _runs_on_tensorflow(model) and not model.run_eagerly:
            setting = getattr(model, "steps_per_execution", None)
            steps.steps_per_call = 1 if setting is None else int(setting)
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        steps.steps_per_call = 1


def _hooking_optimizer(class_name: str, method: str) -> Callable[[Any], None]:
    def hook_module(module: Any) -> None:
        wrap(module, f"{class_name}.__init__", Noted(note_optimizer))
        wrap(module, f"{class_name}.{method}", KerasUpdate())

    return hook_module


def _hooking_trainer(class_name: str) -> Callable[[Any], None]:
    def hook_module(module: Any) -> None:
        wrap(module, f"{class_name}.fit", _Fit())
        timing(Kind.EVALUATION, f"{class_name}.evaluate", f"{class_name}.predict")(module)
        timing(Kind.SAVING, f"{class_name}.save", f"{class_name}.save_weights")(module)

    return hook_module


def _hook_layers(module: Any) -> None:
    wrap(module, "Layer.__call__", _LayerCall())


HOOKS: dict[str, Callable[[Any], None]] = {
    "keras.src.optimizers.base_optimizer": _hooking_optimizer("BaseOptimizer", "apply"),
    "keras.src.layers.layer": _hook_layers,
    "keras.src.backend.tensorflow.trainer": _hooking_trainer("TensorFlowTrainer"),
    "keras.src.backend.torch.trainer": _hooking_trainer("TorchTrainer"),
    "keras.src.models.model": timing(Kind.SAVING, "Model.save", "Model.save_weights"),
}
# Keras 2 has had these three names.
for _package in ("tf_keras.src", "keras.src", "keras"):
    HOOKS[f"{_package}.engine.base_layer"] = _hook_layers
    HOOKS[f"{_package}.engine.training"] = _hooking_trainer("Model")
    HOOKS[f"{_package}.optimizers.optimizer"] = _hooking_optimizer("_BaseOptimizer", "apply_gradients")
    HOOKS[f"{_package}.optimizers.legacy.optimizer_v2"] = _hooking_optimizer("OptimizerV2", "apply_gradients")
