"""When each step of a trace began and ended."""

from typing import NamedTuple

import numpy as np

from hvbench import units
from hvbench.importers.parsing.intervals import Intervals, covered_by
from hvbench.importers.profiler.events import Events

_STUB_SHARE = 0.2
_WARM_UP_FACTOR = 2.0
_MOST_OVERHANG_SHARE = 0.5


class Windows(NamedTuple):
    numbers: np.ndarray
    starts_us: np.ndarray
    ends_us: np.ndarray

    @property
    def lengths_us(self) -> np.ndarray:
        return self.ends_us - self.starts_us

    def only(self, which: np.ndarray | slice) -> "Windows":
        return Windows(self.numbers[which], self.starts_us[which], self.ends_us[which])

    def seconds_of(self, intervals: Intervals) -> np.ndarray:
        return intervals.within(self.starts_us, self.ends_us) / 1e6

    def sums(self, times_us: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each step, the sum of the values whose times lie in it."""
        places = np.searchsorted(self.starts_us, times_us, side="right") - 1
        is_inside = (places >= 0) & (times_us < self.ends_us[places])
        return np.bincount(places[is_inside], values[is_inside], minlength=len(self.numbers))


def steps_in(events: Events, gpu_busy: Intervals, notes: list[str]) -> Windows:
    """The steps that are whole and warm. There may be none."""
    windows = _marked(events) if events.steps else _between_updates(events, gpu_busy, notes)
    windows = windows.only(windows.lengths_us > 0)
    if len(windows.numbers) > 1 and windows.lengths_us[-1] < _STUB_SHARE * np.median(windows.lengths_us[:-1]):
        windows = windows.only(slice(-1))  # The profiler was stopped just after its `step()`.
    if len(windows.numbers) > 2 and windows.lengths_us[0] < _STUB_SHARE * np.median(windows.lengths_us[1:]):
        windows = windows.only(slice(1, None))  # The CPU was ahead, and had not yet had to wait for the GPU.
    is_from_start = len(windows.numbers) > 1 and windows.numbers[0] == 0
    if is_from_start and windows.lengths_us[0] > _WARM_UP_FACTOR * np.median(windows.lengths_us[1:]):
        notes.append("Its first step is left out as warm-up.")
        windows = windows.only(slice(1, None))
    if len(gpu_busy) and len(windows.numbers):
        windows = _as_on_the_gpu(windows, gpu_busy, notes)
    return windows


def _marked(events: Events) -> Windows:
    numbers = np.array(sorted(events.steps, key=events.steps.__getitem__))
    starts_us, ends_us = np.array([events.steps[number] for number in numbers]).T
    is_followed = np.flatnonzero(np.diff(numbers) == 1)
    ends_us[is_followed] = starts_us[is_followed + 1]
    return Windows(numbers, starts_us, ends_us)


def _between_updates(events: Events, gpu_busy: Intervals, notes: list[str]) -> Windows:
    everything = covered_by(events.operators, events.loader, *events.annotations.values()) | gpu_busy
    updates = [spans.ends for name, spans in events.annotations.items() if name.startswith("Optimizer.step")]
    ends_us = np.sort(max(updates, key=np.max, default=np.zeros(0)))
    if len(ends_us):
        notes.append("It marks no steps, so a step is taken to end with each `Optimizer.step`.")
    else:
        notes.append("It marks no steps and has no optimizer, so the whole trace is taken as one step.")
        ends_us = everything.ends[-1:]
    starts_us = np.append(everything.starts[:1], ends_us[:-1])
    return Windows(np.arange(len(ends_us)), starts_us, ends_us)


def _as_on_the_gpu(windows: Windows, gpu_busy: Intervals, notes: list[str]) -> Windows:
    total_us = windows.ends_us[-1] - windows.starts_us[0]
    after_us = gpu_busy.within(windows.ends_us[-1:], gpu_busy.ends[-1:])[0]
    if after_us > _MOST_OVERHANG_SHARE * total_us and after_us > _WARM_UP_FACTOR * windows.lengths_us[-1]:
        notes.append("The CPU ran far ahead of the GPU, so the GPU's time is shared out evenly among the steps.")
        edges_us = np.linspace(windows.starts_us[0], gpu_busy.ends[-1], len(windows.numbers) + 1)
        return Windows(windows.numbers, edges_us[:-1], edges_us[1:])
    # When its buffers are full, the profiler goes on with the CPU's events alone.
    first_without = int(np.searchsorted(windows.starts_us, gpu_busy.ends[-1]))
    if 0 < first_without < len(windows.numbers):
        kept = max(1, first_without - 1)
        left_out = units.counted(len(windows.numbers) - kept, "step")
        notes.append(f"The GPU's events stop early, so {left_out} at its end are left out.")
        return windows.only(slice(kept))
    return windows
