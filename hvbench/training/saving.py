"""A run's periodic and best checkpoints. Only rank 0 touches them."""

import dataclasses
import os
from pathlib import Path

from hvbench.checkpoints import locate
from hvbench.checkpoints.bundle import data_file, index_file, open_bundle, write_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_TRAINING
from hvbench.config.run import CheckpointConfig
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.rundir.layout import RunDirectory, best_name, loss_in_name, periodic_name
from hvbench.rundir.tables import SAVES
from hvbench.terminal import say
from hvbench.training.restore import restore
from hvbench.training.state import Counters, Snapshot, TrainingState

_SET_ASIDE = "damaged"


class Saver:
    def __init__(self, run: RunDirectory, config: CheckpointConfig, state: TrainingState) -> None:
        self._run, self._config, self._state = run, config, state

    def _periodic(self, step: int) -> Path:
        return self._run.checkpoints / periodic_name(step)

    def save(self, snapshot: Snapshot) -> Path:
        prefix = self._periodic(snapshot.step)
        self._run.checkpoints.mkdir(exist_ok=True)
        write_bundle(prefix, snapshot.values)
        write_atomically(self._run.checkpoints / locate.STATE_FILE, f'model_checkpoint_path: "{prefix.name}"\n')
        _remove(locate.periodic_checkpoints(self._run)[: -self._config.keep])
        return prefix

    def is_best(self, validation_loss: float) -> bool:
        """The names hold the losses so far, so the best is still known after a resume."""
        losses = [loss_in_name(prefix.name) for prefix in locate.best_checkpoints(self._run)]
        return self._config.keep_best > 0 and round(validation_loss, 4) < min(losses, default=float("inf"))

    def save_best(self, validation_loss: float, snapshot: Snapshot) -> Path:
        prefix = self._run.best_checkpoints / best_name(validation_loss, snapshot.step)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        try:
            for file_of in (data_file, index_file):
                os.link(file_of(self._periodic(snapshot.step)), file_of(prefix))
        except OSError:  # This step has no periodic checkpoint, or the file system has no hard links.
            write_bundle(prefix, snapshot.values)
        _remove(locate.best_checkpoints(self._run)[: -self._config.keep_best])
        return prefix

    def restore_newest(self) -> Counters:
        """Falls back past damaged checkpoints. Raises rather than start over when all are damaged."""
        prefixes = locate.run_checkpoints(self._run)
        for leftover in self._run.checkpoints.rglob(".*.partial*"):  # Of a save that was killed.
            leftover.unlink()
        if not prefixes and any(self._run.path.glob(f"launch-*/*/{SAVES.name}.csv")):
            raise UserError(f"The run's checkpoints are gone from {self._run.checkpoints}. Put them back to resume.")
        if not prefixes:
            say("The run has no checkpoint yet, so it starts again from step 0.")
            return Counters()
        faults = []
        for prefix in reversed(prefixes):
            try:
                counters = self._restore(prefix)
            except UserError as error:
                faults.append(str(error))
                continue
            if faults:
                self._set_aside_after(counters.step)
                say(f"{' '.join(faults)} Going back to {prefix.name}; newer ones move to checkpoints/{_SET_ASIDE}.")
            return counters
        raise UserError(f"No checkpoint of the run can be restored. {' '.join(faults)}")

    def _restore(self, prefix: Path) -> Counters:
        checkpoint = open_bundle(prefix)
        restore(checkpoint, self._state.variables())
        return read_counters(checkpoint)

    def _set_aside_after(self, step: int) -> None:
        folder = self._run.checkpoints / _SET_ASIDE
        folder.mkdir(exist_ok=True)
        for prefix in locate.best_and_periodic(self._run):
            if (locate.step_in_name(prefix) or 0) > step:
                for file in filter(Path.exists, (index_file(prefix), data_file(prefix))):
                    file.replace(folder / file.name)


def read_counters(checkpoint: Checkpoint) -> Counters:
    names = {field.name: OWN_TRAINING + field.name for field in dataclasses.fields(Counters)}
    if missing := set(names.values()) - {tensor.name for tensor in checkpoint.tensors}:
        raise UserError(f"{checkpoint.path} lacks {min(missing)}.")
    return Counters(**{field: checkpoint.read(name).item() for field, name in names.items()})


def _remove(prefixes: list[Path]) -> None:
    for prefix in prefixes:
        index_file(prefix).unlink()
        data_file(prefix).unlink(missing_ok=True)
