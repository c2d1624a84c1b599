"""Horovod's timeline and TensorFlow's profiler, on rank 0 and over the last steps of a run."""

from pathlib import Path
from typing import Self

import horovod.tensorflow as hvd
import tensorflow as tf

from hvbench.config.run import RunConfig

NOTE = "Profiled: the timeline's writer takes up to a core from start to end, so these times are not typical."


class ProfileWindow:
    """Profiles the last `profile_steps` steps, if there are any. Leaving the block writes the profile."""

    def __init__(self, config: RunConfig, folder: Path, is_chief: bool) -> None:
        self._first_step = config.steps - config.profile_steps if config.profile_steps else None
        self._folder = folder
        self._is_chief = is_chief
        self._is_open = False

    def __enter__(self) -> Self:
        return self

    def before_step(self, step: int) -> None:
        if self._first_step is None or step < self._first_step or self._is_open:
            return
        self._is_open = True
        if self._is_chief:
            self._folder.mkdir(exist_ok=True)
            tf.profiler.experimental.start(str(self._folder))
        hvd.start_timeline(str(self._folder / "horovod-timeline.json"))

    def __exit__(self, failure: type | None, *_: object) -> None:
        if self._is_open and not failure:
            hvd.stop_timeline()
            if self._is_chief:
                tf.profiler.experimental.stop()
