"""What a PyTorch step does only on a GPU: it waits for other streams, replays CUDA graphs, and skips updates."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass
from typing import Any

from ..process import probe
from ..segments import Kind
from ..wrapping import Hook, Timed, wrap
from .updates import Update

_FOLLOWS_A_COLLECTIVE = "_hvbench_follows_a_collective"


@dataclass
class _Graph:
    """What one replay of a CUDA graph does."""

    passes: int = 0
    steps: int = 0
    collectives: int = 0


class _Gpu:
    """What the hooks remember."""

    def __init__(self) -> None:
        self.streams_of_collectives: list[Any] = []
        """Those beside the step's own stream, as under FSDP."""
        self.has_waited_for_them = False
        self.passes = 0
        self.at_start_of_capture = _Graph()
        self.graphs: weakref.WeakKeyDictionary[Any, _Graph] = weakref.WeakKeyDictionary()

    def totals(self) -> _Graph:
        return _Graph(self.passes, probe.timeline.steps_done, probe.collectives_begun)


_gpu = _Gpu()


def note_backward() -> None:
    clock = probe.timeline.gpu_clock
    if clock:
        _gpu.passes += 1
        clock.follow_current_stream()


def note_collective() -> None:
    """The wait for a collective in another stream is unknown until the step's stream is seen to wait for that one."""
    clock = probe.timeline.gpu_clock
    if clock is None or clock.is_capturing:
        return
    stream = clock.current_stream()
    if stream == clock.stream or stream in _gpu.streams_of_collectives:
        return
    _gpu.streams_of_collectives.append(stream)
    probe.books.exchange_is_hidden |= not _gpu.has_waited_for_them


def _runs_the_backward_pass() -> bool:
    """Whether this is the thread on which autograd runs the GPU's part of a pass, while the training thread waits."""
    timeline = probe.timeline
    clock = timeline.gpu_clock
    if clock is None or timeline.innermost not in (Kind.BACKWARD, Kind.OVERLAP):
        return False
    torch = sys.modules["torch"]
    graph_task_id = getattr(torch._C, "_current_graph_task_id", None)  # PyTorch 1 may lack it.
    return graph_task_id is not None and graph_task_id() >= 0 and torch.cuda.current_device() == clock.device.index


class Wait(Timed):
    """Around a call in which the step, or on a GPU its stream, waits for other ranks."""

    is_for_any_thread = True

    def __init__(self) -> None:
        super().__init__(Kind.WAIT)

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if probe.watches_this_thread or _runs_the_backward_pass():
            return super().before(args, kwargs)
        return None


class _RecordEvent(Hook):
    """Marks the events of the streams that run collectives. `wait_stream` records one too."""

    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return True if args[0] in _gpu.streams_of_collectives else None

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        if hasattr(result, "__dict__"):
            setattr(result, _FOLLOWS_A_COLLECTIVE, True)


class _WaitEvent(Wait):
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        clock = probe.timeline.gpu_clock
        event = args[1] if len(args) > 1 else kwargs.get("event")
        if not (clock and hasattr(event, _FOLLOWS_A_COLLECTIVE) and args[0] == clock.stream):
            return None
        state = super().before(args, kwargs)
        if state is not None and not _gpu.has_waited_for_them:
            _gpu.has_waited_for_them = True
            probe.books.exchange_is_hidden = False
        return state


class _CaptureBegin(Hook):
    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _note_capture(is_under_way=True)
        _gpu.at_start_of_capture = _gpu.totals()
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        _note_capture(is_under_way=not has_failed)


class _CaptureEnd(Hook):
    is_for_any_thread = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if probe.watches_this_thread:
            start = _gpu.at_start_of_capture
            end = _gpu.totals()
            _gpu.graphs[args[0]] = _Graph(
                passes=end.passes - start.passes,
                steps=end.steps - start.steps,
                collectives=end.collectives - start.collectives,
            )
        return True

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        _note_capture(is_under_way=False)


def _note_capture(is_under_way: bool) -> None:
    if probe.timeline.gpu_clock:
        probe.timeline.gpu_clock.knows_of_a_capture = is_under_way


class _Replay(Hook):
    """A graph that holds whole passes or steps runs them without any other hook firing."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timeline = probe.timeline
        graph = _gpu.graphs.get(args[0])
        if graph is None or timeline.gpu_clock is None:
            return None
        probe.collectives_begun += graph.collectives
        probe.books.exchange_is_hidden |= bool(graph.collectives)
        if timeline.innermost is not Kind.GAP or not (graph.passes or graph.steps):
            return None
        timeline.gpu_clock.follow_current_stream()
        timeline.work.passes += graph.passes
        timeline.enter(Kind.PASS if graph.passes else Kind.UPDATE)
        return graph

    def after(self, state: Any, result: Any, has_failed: bool) -> None:
        probe.timeline.leave(has_failed)
        if state.steps and not has_failed:
            probe.timeline.end_step(state.steps)


class _ScaledStep(Update):
    """A GradScaler leaves out the update after an overflow. With a loss that stays NaN, no step would end again."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if probe.timeline.gpu_clock is None or not args[0].is_enabled():
            return None
        optimizer = args[1] if len(args) > 1 else kwargs.get("optimizer")
        return super().before((optimizer,), kwargs) if optimizer is not None else None


def _hook_streams(module: Any) -> None:
    wrap(module, "Stream.record_event", _RecordEvent())
    wrap(module, "Stream.wait_event", _WaitEvent())


def _hook_graphs(module: Any) -> None:
    wrap(module, "CUDAGraph.capture_begin", _CaptureBegin())
    wrap(module, "CUDAGraph.capture_end", _CaptureEnd())
    wrap(module, "CUDAGraph.replay", _Replay())


def _hook_scaler(module: Any) -> None:
    wrap(module, "GradScaler.step", _ScaledStep())


HOOKS = {
    "torch.cuda.streams": _hook_streams,
    "torch.cuda.graphs": _hook_graphs,
    "torch.amp.grad_scaler": _hook_scaler,
    "torch.cuda.amp.grad_scaler": _hook_scaler,  # Where that class was before PyTorch 2.3.
}
