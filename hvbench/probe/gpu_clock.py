"""When a GPU got to each point of a step. The host runs ahead of it, so the host's clock would blame the wrong line."""

from __future__ import annotations

import ctypes
from typing import Any

from .segments import Segment


class CudaClock:
    """Puts events into one of PyTorch's streams, and reads them only once they have happened."""

    def __init__(self, cuda: Any, stream: Any) -> None:
        """`cuda` is `torch.cuda`."""
        self._cuda = cuda
        self.stream = stream
        self._last_event: Any = None
        self._last_event_s = 0.0
        self._latest_s = 0.0

    def record(self) -> Any:
        """An event, or None while a CUDA graph is captured, in which it would become a node."""
        if self._cuda.is_current_stream_capturing():
            return None
        event = self._cuda.Event(enable_timing=True)
        event.record(self.stream)
        return event

    def has_reached(self, segment: Segment) -> bool:
        # Even asking about an event would spoil a capture.
        if self._cuda.is_current_stream_capturing():
            return False
        if segment.event is None:
            return bool(self.stream.query())
        return bool(segment.event.query())

    def times_s(self, segments: list[Segment]) -> list[float]:
        """When the GPU began each segment, on the host's clock. Call it for all stretches, in their order."""
        times_s = []
        for segment in segments:
            # A GPU cannot get to an event before the host has recorded it. That ties the two clocks together.
            self._latest_s = max(self._latest_s, segment.started_s)
            if segment.event is not None:
                if self._last_event is not None:
                    elapsed_s = self._last_event.elapsed_time(segment.event) / 1000
                    self._latest_s = max(self._latest_s, self._last_event_s + elapsed_s)
                self._last_event = segment.event
                self._last_event_s = self._latest_s
            times_s.append(self._latest_s)
        return times_s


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
