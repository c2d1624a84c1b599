"""The phases of a TensorFlow step, whether it runs eagerly or as a graph."""

from __future__ import annotations

import os
import sys
from collections import deque
from typing import Any

from ..gpu_clock import pci_bus_id
from ..messages import WARM_UP_STEPS
from ..process import probe
from ..segments import Kind
from ..wrapping import Hook, Noted, Timed, timing, wrap
from .graphs import RunningGraph, Traits, graphs, mark_when_ready, tensors_in, traits_by_graph
from .updates import steps


def is_eager() -> bool:
    return bool(sys.modules["tensorflow.python.eager.context"].executing_eagerly())


def kind_of_model_call() -> Kind:
    """A model that is called under a tape is being trained."""
    has_no_tape = sys.modules["tensorflow.python.pywrap_tfe"].TFE_Py_TapeSetIsEmpty()
    return Kind.INFERENCE if has_no_tape else Kind.FORWARD


class _Tracing(Hook):
    """Around the tracing of a function, of a branch or of a loop's body."""

    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_timed = probe.watches_this_thread and not graphs.being_traced
        if is_timed:
            probe.timeline.enter(Kind.COMPILING)
        graphs.being_traced.append(Traits())
        return [is_timed]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        traits = graphs.being_traced.pop()
        (is_timed,) = state
        if is_timed:
            probe.timeline.leave(has_failed)
        if has_failed:
            return
        traits.reads_variables |= bool(result.variables)
        traits_by_graph[result] = traits
        # A branch is part of the graph around it. A function becomes that by being called.
        if graphs.being_traced and getattr(result, "is_control_flow_graph", False):
            graphs.being_traced[-1].include(traits)


class _GraphCall(Hook):
    """Around the call of a traced function, which is a part of a step or becomes a part of another graph."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = probe.timeline
        traits = traits_by_graph.get(args[0].graph)
        if traits is None:
            return None
        if graphs.being_traced:
            graphs.being_traced[-1].include(traits)
            return None
        if timeline.innermost is Kind.EVALUATION:
            timeline.enter(Kind.INFERENCE)  # It is progress, although its time is the outer call's.
            return [None]
        if timeline.innermost is not Kind.GAP or not (traits.trains or traits.reads_variables):
            return None
        if traits.passes:
            _begin_passes(traits.passes, args[1] if len(args) > 1 else [])
        timeline.enter(_kind_of_graph(traits))
        traits.has_run = True
        RunningGraph.current = RunningGraph(traits)
        return [traits]

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        RunningGraph.current = None
        probe.timeline.leave(has_failed)
        (traits,) = state
        if has_failed or traits is None:
            return
        if traits.passes:
            _losses.note(_loss_in(result))
        for optimizer_id, calls_per_step in traits.updates.items():
            steps.note_update(optimizer_id, calls_per_step)
        if traits.passes and not traits.updates:
            steps.note_pass()


def _kind_of_graph(traits: Traits) -> Kind:
    if not traits.trains:
        return kind_of_model_call()
    # A graph's first run optimises it first. A mark, where it has one, tells when that is over.
    if not traits.has_run and probe.timeline.steps_done >= WARM_UP_STEPS:
        return Kind.COMPILING
    return Kind.PASS if traits.passes else Kind.UPDATE


def _begin_passes(count: int, inputs: Any) -> None:
    probe.begin_pass()
    work = probe.timeline.work
    work.passes += count - 1
    for tensor in inputs:
        if tensor.shape.rank:
            work.add_input(examples=tensor.shape[0], values=tensor.shape.num_elements())
            return


def _loss_in(result: Any) -> Any:
    """The loss that a training function returns: the entry `loss` of a dict, or else its first scalar."""
    if isinstance(result, dict):
        result = result.get("loss")
    for tensor in tensors_in(result):
        if tensor.shape.rank == 0 and tensor.dtype.is_floating:
            return tensor
    return None


class _Losses(Hook):
    """Reading even an old tensor waits for all that a GPU was given. So there, a loss is seen when the job reads it."""

    is_for_any_thread = True

    def __init__(self) -> None:
        self._on_gpu: deque[Any] = deque(maxlen=8)

    def note(self, loss: Any) -> None:
        if loss is None:
            return
        if probe.program.device == "gpu":
            self._on_gpu.append(loss)
        else:
            probe.timeline.work.losses.append(loss)

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return True if any(loss is args[0] for loss in tuple(self._on_gpu)) else None

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        if not has_failed:
            probe.timeline.work.losses.append(float(result))


_losses = _Losses()


class _Gradient(Timed):
    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not graphs.being_traced and not probe.watches_this_thread:
            return None
        target = args[1] if len(args) > 1 else kwargs.get("target")
        _describe_program(args[2] if len(args) > 2 else kwargs.get("sources"))
        if graphs.being_traced:
            traits = graphs.being_traced[-1]
            traits.passes += 1
            if probe.timeline.steps_done >= WARM_UP_STEPS and not traits.has_start_mark:
                traits.has_start_mark = True
                mark_when_ready([], RunningGraph.note_start)
            return None
        if not is_eager() or probe.timeline.innermost is not Kind.GAP:
            return None
        probe.begin_pass()
        _losses.note(_loss_in(target))
        return super().before(args, kwargs)

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        super().after(state, result, has_failed)
        if not has_failed:
            steps.note_pass()


def _describe_program(weights: Any) -> None:
    program = probe.program
    tf = sys.modules["tensorflow"]
    if probe.timeline.steps_done < WARM_UP_STEPS:
        sizes = [tf.TensorShape(weight.shape).num_elements() or 0 for weight in tf.nest.flatten(weights)]
        program.parameters = max(program.parameters or 0, sum(sizes))
    if program.device is not None:
        return
    program.framework = "tensorflow"
    program.versions = {**program.versions, "tensorflow": str(tf.__version__)}
    program.threads = tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0))
    gpus = tf.config.get_visible_devices("GPU")
    program.device = "gpu" if gpus else "cpu"
    if gpus:
        program.gpu_pci_bus_id = pci_bus_id(tf.config.list_physical_devices("GPU").index(gpus[0]))
        probe.books.namer.loop_waits_for_gpu = True
        wrap(sys.modules["tensorflow.python.framework.ops"], "_EagerTensorBase._numpy", _losses)


class _NextBatch(Hook):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if graphs.being_traced:
            return "traced"
        probe.timeline.enter(Kind.INPUT)
        return "timed"

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        if state == "timed":
            probe.timeline.leave(has_failed)
        elif not has_failed and len(graphs.being_traced) == 1:  # In a loop, the mark would take in the last pass too.
            mark_when_ready(tensors_in(result), RunningGraph.note_batch_is_ready, is_on_host=True)


def _hook_replica_threads(module: Any) -> None:
    """tf.distribute traces each replica's part of a graph on a thread of its own, one thread at a time."""

    def hand_over(args: tuple[Any, ...]) -> None:
        args[0]._hvbench_being_traced = graphs.being_traced

    def take_over(args: tuple[Any, ...]) -> None:
        graphs.being_traced = args[0]._hvbench_being_traced

    wrap(module, "_MirroredReplicaThread.__init__", Noted(hand_over))
    wrap(module, "_MirroredReplicaThread.run", Noted(take_over))


def _hook_iterators(module: Any) -> None:
    wrap(module, "OwnedIterator._next_internal", _NextBatch())
    wrap(module, "OwnedIterator.get_next_as_optional", _NextBatch())
    wrap(module, "OwnedIterator._create_iterator", Timed(Kind.INPUT))


HOOKS = {
    "tensorflow.python.framework.func_graph": lambda module: wrap(module, "func_graph_from_py_func", _Tracing()),
    "tensorflow.python.eager.polymorphic_function.concrete_function": lambda module: wrap(
        module, "ConcreteFunction._call_flat", _GraphCall()
    ),
    # Where that class was before TensorFlow 2.14.
    "tensorflow.python.eager.polymorphic_function.monomorphic_function": lambda module: wrap(
        module, "ConcreteFunction._call_flat", _GraphCall()
    ),
    "tensorflow.python.eager.backprop": lambda module: wrap(module, "GradientTape.gradient", _Gradient(Kind.BACKWARD)),
    "tensorflow.python.distribute.mirrored_run": _hook_replica_threads,
    "tensorflow.python.data.ops.iterator_ops": _hook_iterators,
    "tensorflow.python.checkpoint.checkpoint": timing(Kind.SAVING, "Checkpoint.save", "Checkpoint.write"),
    "tensorflow.python.checkpoint.checkpoint_management": timing(Kind.SAVING, "CheckpointManager.save"),
    "tensorflow.python.saved_model.save": timing(Kind.SAVING, "save_and_return_nodes"),
}
