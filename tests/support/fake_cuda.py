"""A double of `torch.cuda` on a made-up clock. Its streams run behind the host, and any wait for them fails the test.

`pytest.fail` raises no `Exception`, so the probe cannot catch it and stand down.
"""

import types

import pytest


def _synchronize(*args):
    pytest.fail("The probe waited for the GPU.")


def fake_cuda(clock_rate=1.0):
    """The module, with classes of its own for the probe to wrap. `clock_rate` is the pace of the GPU's clock."""
    cuda = types.SimpleNamespace(now_s=100.0, capturing=False, events=0, recording_s=0.0, synchronize=_synchronize)

    def forbid_in_capture(action):
        if cuda.capturing:
            pytest.fail(f"The probe spoiled a capture by {action}.")

    class Event:
        synchronize = _synchronize

        def __init__(self, enable_timing=False):
            self.enable_timing = enable_timing
            cuda.events += enable_timing

        def record(self, stream):
            forbid_in_capture("recording an event")
            self.happens_s = stream.launch(0.0)
            cuda.now_s += cuda.recording_s

        def query(self):
            forbid_in_capture("asking about an event")
            return self.happens_s < cuda.now_s

        def elapsed_time(self, end):
            if not (self.enable_timing and end.enable_timing and self.query() and end.query()):
                pytest.fail("The probe read an event that has no time yet.")
            return 1000 * clock_rate * (end.happens_s - self.happens_s)

    class Stream:
        synchronize = _synchronize

        def __init__(self):
            self.idle_from_s = 0.0

        def launch(self, seconds):
            """Queues a kernel, and gives the time at which it will end."""
            self.idle_from_s = max(self.idle_from_s, cuda.now_s) + seconds
            return self.idle_from_s

        def record_event(self):
            event = Event()
            event.record(self)
            return event

        def wait_event(self, event):
            self.idle_from_s = max(self.idle_from_s, event.happens_s)

        def wait_stream(self, stream):
            self.wait_event(stream.record_event())

    class CUDAGraph:
        replay_s = 0.0

        def capture_begin(self):
            cuda.capturing = True

        def capture_end(self):
            cuda.capturing = False

        def replay(self):
            cuda.stream.launch(self.replay_s)

    cuda.Event = Event
    cuda.Stream = Stream
    cuda.CUDAGraph = CUDAGraph
    cuda.stream = Stream()
    cuda.current_stream = lambda device: cuda.stream
    cuda.current_device = lambda: 0
    # CUDA does not tell of a capture in another stream, so the probe must manage without being told.
    cuda.is_current_stream_capturing = lambda: False
    return cuda
