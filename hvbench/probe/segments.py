"""The training thread's time, cut wherever it enters or leaves a call that the probe hooks."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from .samples import Sample

_MAX_SAMPLES = 512


class Kind(enum.Enum):
    """What the thread is in. The value is the phase in the words of an alert."""

    GAP = "your own code"
    """Between the hooks. The samples say what it was."""
    INPUT = "input"
    FORWARD = "the forward pass"
    INFERENCE = "a forward pass without gradients"
    SCORING = "a forward pass in evaluation mode"
    """A forward pass of the model that is being trained, after its `eval()`."""
    BACKWARD = "the backward pass"
    OVERLAP = "the end of the backward pass"
    """The part of it after the first gradients have left."""
    PASS = "the step's graph"
    """Forward and backward in one call, as of a `tf.function`."""
    WAIT = "a wait for other ranks"
    UPDATE = "the update"
    EVALUATION = "evaluation"
    SAVING = "saving"
    COMPILING = "compiling"
    COLLECTING = "garbage collection"


class Segment:
    """A stretch of one kind. It lasts until the next one begins."""

    __slots__ = (
        "collections",
        "cpu_s",
        "event",
        "gpu_work_share",
        "has_failed",
        "is_buffer_wait",
        "is_small_wait",
        "kind",
        "samples",
        "seconds",
        "started_cpu_s",
        "started_s",
    )

    def __init__(self, kind: Kind, started_s: float, started_cpu_s: float) -> None:
        self.kind = kind
        self.started_s = started_s
        self.started_cpu_s = started_cpu_s
        self.event: Any = None
        """A CUDA event, which tells later when the GPU got to this point."""
        self.has_failed = False
        """Whether an exception ended it, such as the StopIteration at an epoch's end."""
        self.is_buffer_wait = False
        """Whether it is DDP's broadcast of the model's buffers."""
        self.is_small_wait = False
        """Whether it is the wait for a small collective of the loop's own, as for a metric."""
        self.samples: list[Sample] = []
        self.collections: tuple[Sample, ...] = ()
        """For how long other threads' garbage collections held the training thread up, and where they began."""
        # These are known once the segment has ended, and the GPU has got through it.
        self.seconds = 0.0
        self.cpu_s = 0.0
        self.gpu_work_share = 0.0
        """The share of `seconds` that goes to the GPU's own work, whatever the samples show the host doing."""

    def add(self, sample: Sample) -> None:
        """Keeps a sample. In a long segment, every other one comes to stand for two."""
        self.samples.append(sample)
        if len(self.samples) >= _MAX_SAMPLES:
            pairs = zip(self.samples[::2], self.samples[1::2])
            self.samples = [later._replace(seconds=earlier.seconds + later.seconds) for earlier, later in pairs]


@dataclass
class Work:
    """What a step did, besides taking time."""

    steps: int = 1
    """More than one where a single call takes several."""
    passes: int = 0
    exchanges: int = 0
    """How often all gradients were exchanged."""
    small_collectives: int = 0
    loader_starts: int = 0
    """How often the loader's workers were started anew, as for an epoch."""
    exchanged_bytes: float | None = 0.0
    """The size of an allreduce that sends as much. None if some of it is not known."""
    examples: int | None = None
    input_values: int | None = None
    losses: list[Any] = field(default_factory=list)
    """Scalars that `float` can read without waiting, once the GPU has ended the step."""

    def add_input(self, examples: int, values: int) -> None:
        self.examples = (self.examples or 0) + examples
        self.input_values = (self.input_values or 0) + values

    def add_exchanged(self, size_bytes: float | None) -> None:
        if size_bytes is None or self.exchanged_bytes is None:
            self.exchanged_bytes = None
        else:
            self.exchanged_bytes += size_bytes
