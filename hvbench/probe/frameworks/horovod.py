"""Horovod's ranks and collectives, under TensorFlow and under PyTorch."""

from __future__ import annotations

import sys
from typing import Any

from ..identity import Identity, launched_as
from ..process import probe
from ..segments import Kind
from ..sites import module_name_of
from ..thread_frames import outwards
from ..wrapping import Hook, Noted, Timed, wrap, wrapped
from .graphs import RunningGraph, count_exchange, graphs, mark_when_ready, tensors_in
from .pytorch_ranks import note_first_gradients_left, tensor_bytes

_FLOAT16_BYTES = 2
_TENSORFLOW_COLLECTIVES = ("allreduce", "grouped_allreduce", "reducescatter", "allgather", "alltoall", "broadcast")
_TORCH_COLLECTIVES = ("allgather", "grouped_allgather", "broadcast", "alltoall", "reducescatter")


class _Init(Hook):
    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if launched_as().size > 1:
            probe.become_rank()
        probe.timeline.enter(Kind.WAIT)
        return [probe.timeline, args[0]]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        timeline, basics = state
        timeline.leave(has_failed)
        if has_failed:
            return
        probe.become_rank(Identity(basics.rank(), basics.size()))
        program = probe.program
        program.parallelism = "horovod"
        program.versions = {**program.versions, "horovod": str(sys.modules["horovod"].__version__)}
        program.collectives = "gloo" if basics.gloo_enabled() else "mpi"
        if basics.nccl_built():
            program.collectives_on_gpus = "nccl"


class _TensorFlowCollective(Hook):
    """Times an eager collective. In a graph, it adds a mark where its tensors are ready and one where it is done."""

    is_inside = False
    """One collective calls others, and only the outermost counts."""

    def __init__(self, tensors_at: int = 0, is_of_gradients: bool = False) -> None:
        self._tensors_at = tensors_at
        self._is_of_gradients = is_of_gradients

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _TensorFlowCollective.is_inside or probe.identity is None or probe.identity.size == 1:
            return None
        _TensorFlowCollective.is_inside = True
        tensors = (
            args[self._tensors_at] if len(args) > self._tensors_at else kwargs.get("tensor", kwargs.get("tensors"))
        )
        is_traced = bool(graphs.being_traced)
        if not is_traced:
            count_exchange(_exchanged_bytes(tensors), self._is_of_gradients)
            # The host is ahead of a GPU, and here it waits for its own backward pass too.
            probe.books.exchange_is_hidden |= self._is_of_gradients and probe.program.device == "gpu"
            probe.timeline.enter(Kind.WAIT)
        return [is_traced, tensors]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        _TensorFlowCollective.is_inside = False
        is_traced, tensors = state
        if not is_traced:
            probe.timeline.leave(has_failed)
            return
        if has_failed:
            return
        size_bytes = _exchanged_bytes(tensors)
        is_of_gradients = self._is_of_gradients
        ready = mark_when_ready(
            tensors_in(tensors), lambda running: running.note_exchange_can_begin(size_bytes, is_of_gradients)
        )
        if ready is not None:
            mark_when_ready([ready, *tensors_in(result)], RunningGraph.note_exchange_is_done)


def _exchanged_bytes(tensors: Any) -> int | None:
    """The size of a nest of tensors as they travel, or None if it changes from step to step."""
    size_bytes = 0
    for tensor in tensors_in(tensors):
        values = tensor.shape.num_elements()
        if values is None:
            return None
        is_compressed = probe.program.is_compressed and tensor.dtype.is_floating
        size_bytes += values * (_FLOAT16_BYTES if is_compressed else tensor.dtype.size)
    return size_bytes


def _hook_tensorflow(module: Any) -> None:
    for name in _TENSORFLOW_COLLECTIVES:
        wrap(module, name, _TensorFlowCollective())
    # The Horovod of 2023 makes a function that exchanges all gradients. The one that hvbench builds has a class.
    make_exchange = getattr(module, "_make_allreduce_grads_fn", None)
    if make_exchange is not None:
        hook = _TensorFlowCollective(is_of_gradients=True)
        module._make_allreduce_grads_fn = lambda *args, **kwargs: wrapped(make_exchange(*args, **kwargs), hook)


def _hook_tensorflow_helpers(module: Any) -> None:
    for name in ("broadcast_variables", "broadcast_object", "allgather_object"):
        wrap(module, name, _EagerWait(Kind.WAIT))


class _EagerWait(Timed):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return None if graphs.being_traced else super().before(args, kwargs)


def _note_compression(args: tuple[Any, ...]) -> None:
    probe.program.is_compressed = True


def _hook_compression(module: Any) -> None:
    compressor = module.FP16Compressor
    compressor.compress = staticmethod(wrapped(compressor.compress, Noted(_note_compression)))


def _note_torch_allreduce(args: tuple[Any, ...]) -> None:
    probe.collectives_begun += 1
    if probe.identity is None or probe.identity.size == 1:
        return
    probe.timeline.work.add_exchanged(tensor_bytes(args[0]))
    # What the optimizer sends from its `step`, outside the backward pass, belongs to the gradients' exchange.
    callers = map(module_name_of, outwards(sys._getframe()))
    probe.timeline.note_collective(None if "horovod.torch.optimizer" in callers else tensor_bytes(args[0]))
    if probe.timeline.innermost is Kind.BACKWARD:
        # Each gradient leaves when it is ready. How much the last one holds back is not known.
        probe.program.early_share = 1.0
        note_first_gradients_left()


def _note_torch_collective(args: tuple[Any, ...]) -> None:
    probe.collectives_begun += 1


class _TorchWait(Timed):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        probe.is_in_gradient_exchange = Kind.UPDATE in probe.timeline.calls
        return super().before(args, kwargs)

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        super().after(state, result, has_failed)
        probe.timeline.note_collective(None)  # The next wait may be for gradients that left long ago.


class _AllWaitsOnGpu(Timed):
    """Makes one wait of those for each gradient, which would cost two events each."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return super().before(args, kwargs) if probe.timeline.gpu_clock else None


def _hook_torch_optimizer(module: Any) -> None:
    wrap(module, "_DistributedOptimizer.synchronize", _AllWaitsOnGpu(Kind.WAIT))


def _hook_torch(module: Any) -> None:
    wrap(module, "_allreduce_async", Noted(_note_torch_allreduce))
    wrap(module, "_grouped_allreduce_async", Noted(_note_torch_allreduce))
    for name in _TORCH_COLLECTIVES:
        wrap(module, f"_{name}_async", Noted(_note_torch_collective))
    wrap(module, "synchronize", _TorchWait(Kind.WAIT))


HOOKS = {
    "horovod.common.basics": lambda module: wrap(module, "HorovodBasics.init", _Init()),
    "horovod.tensorflow": _hook_tensorflow,
    "horovod.tensorflow.functions": _hook_tensorflow_helpers,
    "horovod.tensorflow.compression": _hook_compression,
    "horovod.tensorflow.gradient_exchange": lambda module: wrap(
        module, "GradientExchange.reduce", _TensorFlowCollective(tensors_at=1, is_of_gradients=True)
    ),
    "horovod.torch.mpi_ops": _hook_torch,
    "horovod.torch.optimizer": _hook_torch_optimizer,
    "horovod.torch.compression": _hook_compression,
}
