"""The checkpoints that a launch saves: periodic ones, and those with the best validation loss."""

import functools

from hvbench.probe.step_timer import SAVING, StepTimer
from hvbench.recording.recorder import Recorder
from hvbench.training.preparation import Training
from hvbench.training.replicas import repair_drift
from hvbench.training.saving.queue import SaveQueue

_MOST_NOTES = 5


class Checkpoints:
    """Saving is collective, although only rank 0 writes."""

    def __init__(self, training: Training, *, queue: SaveQueue, recorder: Recorder, timer: StepTimer) -> None:
        self._training = training
        self._queue = queue
        self._recorder = recorder
        self._timer = timer

    def save(self, wait: bool) -> None:
        """Saves the current step. Without `wait`, training goes on while the files are written."""
        self._timer.phase = SAVING
        with self._training.state.exchange_memory.common_weights():
            # Under a submission, ranks that differ are the submission's mistake, which evaluation names.
            if not self._training.submission:
                self._repair_drift()
            self._queue.save(self._training.saver.save, wait)

    def save_if_best(self, validation_loss: float) -> None:
        self._timer.phase = SAVING
        saver = self._training.saver
        is_best = functools.partial(saver.is_best, validation_loss)
        self._queue.save(functools.partial(saver.save_best, validation_loss), wait=True, only_if=is_best)

    def has_failed(self) -> bool:
        """Whether a save in the background has failed. This never waits, and talks to no other rank."""
        return self._queue.has_failed()

    def _repair_drift(self) -> None:
        drift = repair_drift(self._training.group, self._training.state)
        if drift:
            self._recorder.announce(f"Warning: {drift}")
            notes = self._recorder.launch.notes
            del notes[_MOST_NOTES - 1 :]
            notes.append(drift)
