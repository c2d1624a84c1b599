"""The phases of a PyTorch step: its batches, passes, update, saves and compilations."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ..gpu_clock import CudaClock, pci_bus_id
from ..loader_worker import LoaderWorker
from ..process import probe
from ..segments import Kind
from ..wrapping import Hook, Noted, Timed, hide_from_dynamo, timing, wrap, wrapped
from . import pytorch_gpu, pytorch_ranks
from .updates import Update, note_optimizer, steps

_IN_A_MODULE = (Kind.FORWARD, Kind.INFERENCE, Kind.SCORING)


class _Loop:
    """What the hooks remember of the training loop."""

    def __init__(self) -> None:
        self.trained_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """By their id, because a user's module need not be hashable."""
        self.last_trained: Any = lambda: None
        """A weak reference to the model of the last pass, if that was in training mode."""
        self.loader_workers: int | None = None
        self.last_batches: Any = lambda: None
        """A weak reference to the iterator that gave the last batch."""
        self.trained_batches: Any = lambda: None
        """The same for the last batch that was trained on. Workers that persist keep their iterator."""
        self.input_shape: Any = None
        """The shape of the first tensor that the current pass was given."""

    def is_evaluating(self) -> bool:
        module = self.last_trained()
        return module is not None and not module.training


_loop = _Loop()


class _Forward(Hook):
    """Around the call of an outermost module."""

    idle_in = Kind.FORWARD

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = probe.timeline
        if timeline.innermost is not Kind.GAP and (timeline.innermost is not Kind.UPDATE or len(timeline.calls) > 1):
            if timeline.innermost in (Kind.EVALUATION, Kind.INPUT):
                timeline.enter(Kind.INFERENCE)  # It is progress, although its time is the outer call's.
                return True
            return None
        kind = _kind_of_forward(args[0])
        if kind is Kind.FORWARD and _loop.input_shape is None:
            _loop.input_shape = _first_shape([*args[1:], *kwargs.values()])
        timeline.enter(kind)
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        probe.timeline.leave(has_failed)


def _kind_of_forward(module: Any) -> Kind:
    is_known = id(module) in _loop.trained_modules
    if is_known and not module.training and not sys.modules["torch"].is_grad_enabled():
        return Kind.SCORING
    if not sys.modules["torch"].is_grad_enabled():
        return Kind.INFERENCE
    if not is_known and module.training and next(module.parameters(), None) is not None:
        _loop.trained_modules.update({id(part): part for part in module.modules()})
        probe.model_is_evaluating = _loop.is_evaluating
    if id(module) in _loop.trained_modules:
        model = module._modules.get("module", module)  # A loop may call `eval()` on what DDP wraps.
        # Some loops never call `train()` again.
        _loop.last_trained = weakref.ref(model) if model.training else lambda: None
    return Kind.FORWARD


def _first_shape(values: Any, depth: int = 2) -> Any:
    """The shape of the first tensor among some values, or in the lists and dicts among them."""
    for value in values:
        if isinstance(value, sys.modules["torch"].Tensor):
            if value.dim() and not getattr(value, "is_nested", False):
                return value.shape
        elif depth and isinstance(value, (dict, list, tuple)):
            shape = _first_shape(value.values() if isinstance(value, dict) else value[:8], depth - 1)
            if shape is not None:
                return shape
    return None


class _Backward(Hook):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = probe.timeline
        if timeline.innermost not in (Kind.GAP, Kind.UPDATE, *_IN_A_MODULE) or Kind.EVALUATION in timeline.calls:
            return None  # Such as the backward pass of a checkpointed layer, inside the model's.
        loss = args[0] if args else kwargs.get("tensors")
        if isinstance(loss, (list, tuple)) and loss:
            loss = loss[0]
        if not isinstance(loss, sys.modules["torch"].Tensor):
            return None
        probe.begin_pass()
        if probe.program.device is None or (loss.is_cuda and timeline.gpu_clock is None):
            _describe_device(loss.device)
        pytorch_gpu.note_backward()
        probe.program.loader_workers = _loop.loader_workers
        if _loop.loader_workers and _loop.last_batches() not in (None, _loop.trained_batches()):
            _loop.trained_batches = _loop.last_batches
            timeline.work.loader_starts += 1
        if _loop.input_shape is not None:
            timeline.work.add_input(examples=_loop.input_shape[0], values=_loop.input_shape.numel())
            _loop.input_shape = None
        _keep_for_later(loss)
        timeline.enter(Kind.BACKWARD)
        return [pytorch_ranks.expect_exchange(loss)]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        (handle,) = state
        if handle is not None:
            handle.remove()
        probe.is_in_gradient_exchange = False
        probe.timeline.leave(has_failed)
        if not has_failed:
            steps.note_pass()


def _describe_device(device: Any) -> None:
    torch = sys.modules["torch"]
    program = probe.program
    program.framework = "pytorch"
    program.versions = {**program.versions, "torch": str(torch.__version__)}
    program.threads = torch.get_num_threads()
    program.device = device.type
    if device.type == "cuda":
        program.device = "gpu"
        program.gpu_pci_bus_id = pci_bus_id(device.index)
        probe.timeline.gpu_clock = CudaClock(torch.cuda, device)
    elif device.type != "cpu":
        probe.stand_down(f"The probe cannot time a device of the type {device.type}.")


def _keep_for_later(loss: Any) -> None:
    """Has a scalar loss copied to the host, in its stream's own time."""
    torch = sys.modules["torch"]
    if type(loss) is not torch.Tensor or loss.numel() != 1 or not loss.is_floating_point():
        return
    clock = probe.timeline.gpu_clock
    # Only the events of the loss's own GPU tell when the copy has arrived.
    if loss.is_cuda and clock and (clock.is_capturing or loss.device != clock.device):
        return
    if len(probe.timeline.work.losses) < 64:
        probe.timeline.work.losses.append(loss.detach().to("cpu", non_blocking=True))


class _OptimizerStep(Update):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        program = probe.program
        # Under FSDP an optimizer holds only its rank's share.
        if program.parameters is None and program.parallelism != "fsdp":
            program.parameters = sum(weight.numel() for group in args[0].param_groups for weight in group["params"])
        state = super().before(args, kwargs)
        if state is not None and callable(kwargs.get("closure")):  # Lightning does its whole pass in there.
            kwargs["closure"] = wrapped(kwargs["closure"], Timed(Kind.GAP))
        return state


class _NextBatch(Timed):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _loop.loader_workers = getattr(args[0], "_num_workers", None)
        _loop.last_batches = weakref.ref(args[0])
        _loop.input_shape = None
        return super().before(args, kwargs)


class _Worker(Hook):
    """Around the whole life of a DataLoader's worker."""

    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        probe.timeline.thread_id = 0  # No thread of this process trains.
        return LoaderWorker(probe.settings) if probe.settings else None

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        state.finish()


def _hook_optimizers(module: Any) -> None:
    """PyTorch itself wraps the `step` of each class of optimizer, when the first of that class is made."""
    profiled = module.Optimizer.profile_hook_step
    module.Optimizer.profile_hook_step = staticmethod(lambda step: wrapped(profiled(step), _OptimizerStep()))
    wrap(module, "Optimizer.__init__", Noted(note_optimizer))


def _hook_loaders(module: Any) -> None:
    wrap(module, "DataLoader.__iter__", Timed(Kind.INPUT))
    wrap(module, "_BaseDataLoaderIter.__next__", _NextBatch(Kind.INPUT))


def _hook_dynamo(module: Any) -> None:
    torch = sys.modules["torch"]
    is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    hide_from_dynamo(is_compiling, module.skip_code)


HOOKS = {
    "torch.nn.modules.module": lambda module: wrap(module, "Module._call_impl", _Forward()),
    "torch.autograd": lambda module: wrap(module, "backward", _Backward()),
    "torch.optim.optimizer": _hook_optimizers,
    "torch.utils.data.dataloader": _hook_loaders,
    "torch.utils.data._utils.worker": lambda module: wrap(module, "_worker_loop", _Worker()),
    "torch.serialization": timing(Kind.SAVING, "save"),
    "torch.distributed.checkpoint.state_dict_saver": timing(Kind.SAVING, "save", "async_save"),
    "torch._dynamo.eval_frame": _hook_dynamo,
    "torch._dynamo.convert_frame": timing(Kind.COMPILING, "_compile"),
}
