"""When a GPU got to each point of a step. The host runs ahead of it, so the host's clock would blame the wrong line."""

from __future__ import annotations

import ctypes
from typing import Any

from .segments import Segment

# A GPU's clock and the host's drift apart. Reading the GPU's as this much slower keeps it from getting ahead for good.
_MOST_DRIFT = 2e-4


class CudaClock:
    """Puts events into the stream in which the job trains, and reads them only once they have happened."""

    def __init__(self, cuda: Any, device: Any) -> None:
        """`cuda` is `torch.cuda`."""
        self._cuda = cuda
        self.device = device
        self.stream = cuda.current_stream(device)
        self.knows_of_a_capture = False
        """Whether some thread is capturing a CUDA graph. CUDA itself tells only of the caller's current stream."""
        self._last_event: Any = None
        self._last_event_s = 0.0
        self._latest_s = 0.0

    @property
    def is_capturing(self) -> bool:
        return self.knows_of_a_capture or bool(self._cuda.is_current_stream_capturing())

    def current_stream(self) -> Any:
        """The stream into which the calling thread puts its work for this GPU."""
        return self._cuda.current_stream(self.device)

    def follow_current_stream(self) -> None:
        """A job may warm up in one stream and train in another, as it must before it captures a graph."""
        if not self.is_capturing:
            self.stream = self.current_stream()

    def record(self) -> Any:
        """An event, or None while a CUDA graph is captured, in which it would become a node."""
        if self.is_capturing:
            return None
        event = self._cuda.Event(enable_timing=True)
        event.record(self.stream)
        return event

    def has_reached(self, segments: list[Segment]) -> bool:
        # Even asking about an event would spoil a capture.
        if self.is_capturing:
            return False
        # The last event alone does not tell, because the earlier ones may be in another stream.
        return all(segment.event.query() for segment in reversed(segments) if segment.event is not None)

    def times_s(self, segments: list[Segment]) -> list[float]:
        """When the GPU began each segment, on the host's clock. Call it for all stretches, in their order."""
        times_s = []
        for segment in segments:
            # A GPU cannot get to an event before the host has recorded it. That ties the two clocks together.
            self._latest_s = max(self._latest_s, segment.started_s)
            if segment.event is not None:
                if self._last_event is not None:
                    elapsed_s = (1 - _MOST_DRIFT) * self._last_event.elapsed_time(segment.event) / 1000
                    self._latest_s = max(self._latest_s, self._last_event_s + elapsed_s)
                self._last_event = segment.event
                self._last_event_s = self._latest_s
            times_s.append(self._latest_s)
        return times_s


def never_free(holder: object) -> None:
    """For a forked child, in which CUDA is unusable: freeing the parent's events or pinned tensors would abort it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def pci_bus_id(cuda_ordinal: int) -> str | None:
    """A GPU's PCI address, from the CUDA driver, which numbers GPUs as the frameworks do. None without a driver."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device = ctypes.c_int()
    text = ctypes.create_string_buffer(32)
    failed = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), cuda_ordinal)
        or cuda.cuDeviceGetPCIBusId(text, len(text), device)
    )
    return None if failed else text.value.decode()
