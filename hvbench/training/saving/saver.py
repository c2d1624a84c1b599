"""A run's periodic and best checkpoints. Only rank 0 touches them."""

import dataclasses
import os
import re
from pathlib import Path

from hvbench.checkpoints import locate
from hvbench.checkpoints.bundle import data_file, index_file, open_bundle, write_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import Origin, read_origin
from hvbench.checkpoints.roles import OWN_EXCHANGE, OWN_TRAINING
from hvbench.checkpoints.steps import STATE_FILE
from hvbench.config.run import CheckpointConfig
from hvbench.errors import UserError
from hvbench.files import write_atomically
from hvbench.rundir.layout import (
    BEST_NAME,
    DAMAGED_FOLDER,
    PERIODIC_NAME,
    RunDirectory,
    best_name,
    loss_in_name,
    periodic_name,
    step_in_name,
)
from hvbench.rundir.tables import SAVES
from hvbench.terminal import say
from hvbench.training.saving.restore import restore
from hvbench.training.state import Counters, Snapshot, TrainingState

_UNFINISHED_FILE = re.compile(
    rf"\.({PERIODIC_NAME.pattern}|{BEST_NAME.pattern})\.partial\.(index|data-\d+-of-\d+)(\.tempstate\d+)?"
    rf"|\.{STATE_FILE}\.\d+\.partial"
)


class Saver:
    """Writes checkpoints, deletes the surplus ones, and restores the newest."""

    def __init__(self, run: RunDirectory, config: CheckpointConfig, state: TrainingState, run_id: str) -> None:
        self._run = run
        self._config = config
        self._state = state
        self._run_id = run_id
        self.restored: Checkpoint | None = None
        """The checkpoint that `restore_newest` took."""
        # A resume has checked that those already there are the run's. What others add later is never deleted.
        self._saved = set(locate.best_and_periodic(run))

    def _periodic(self, step: int) -> Path:
        return self._run.checkpoints / periodic_name(step)

    def _write(self, prefix: Path, snapshot: Snapshot) -> None:
        origin = Origin(run_id=self._run_id, through_tables=snapshot.through_tables)
        write_bundle(prefix, snapshot.values | origin.as_tensors())

    def _only_saved(self, prefixes: list[Path]) -> list[Path]:
        return [prefix for prefix in prefixes if prefix in self._saved]

    def save(self, snapshot: Snapshot) -> Path:
        """Writes a periodic checkpoint, and keeps only the newest `keep`."""
        prefix = self._periodic(snapshot.step)
        self._run.checkpoints.mkdir(exist_ok=True)
        self._write(prefix, snapshot)
        self._saved.add(prefix)
        write_atomically(self._run.checkpoints / STATE_FILE, f'model_checkpoint_path: "{prefix.name}"\n')
        _remove(self._only_saved(locate.periodic_checkpoints(self._run))[: -self._config.keep])
        return prefix

    def _best_scored_alike(self, through_tables: str | None) -> list[Path]:
        prefixes = self._only_saved(locate.best_checkpoints(self._run))
        return [prefix for prefix in prefixes if _was_scored(prefix, through_tables)]

    def is_best(self, validation_loss: float) -> bool:
        """Whether the loss is the lowest so far. The names hold the earlier ones, so a resume knows them too."""
        if self._config.keep_best == 0:
            return False
        losses = [loss_in_name(prefix.name) for prefix in self._best_scored_alike(self._state.workload.through_tables)]
        return round(validation_loss, 4) < min(losses, default=float("inf"))

    def save_best(self, validation_loss: float, snapshot: Snapshot) -> Path:
        self._set_aside_best_scored_otherwise(snapshot)
        prefix = self._run.best_checkpoints / best_name(validation_loss, snapshot.step)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        if not self._link_periodic(snapshot.step, prefix):
            self._write(prefix, snapshot)
        self._saved.add(prefix)
        _remove(self._only_saved(locate.best_checkpoints(self._run))[: -self._config.keep_best])
        return prefix

    def _link_periodic(self, step: int, prefix: Path) -> bool:
        """Whether the step's periodic checkpoint could be given `prefix` as a second name."""
        if self._periodic(step) not in self._saved:
            return False
        try:
            for file_of in (data_file, index_file):
                os.link(file_of(self._periodic(step)), file_of(prefix))
        except OSError:  # The file system has no hard links.
            return False
        return True

    def _set_aside_best_scored_otherwise(self, snapshot: Snapshot) -> None:
        """A sparse network's scoring changes when sparse inference begins. Earlier losses then rank nothing."""
        alike = self._best_scored_alike(snapshot.through_tables)
        others = [prefix for prefix in self._only_saved(locate.best_checkpoints(self._run)) if prefix not in alike]
        if others:
            folder = self._run.checkpoints / f"best-before-step-{snapshot.step}"
            _move(others, folder)
            say(f"The network is now scored in another way, so the best checkpoints so far move to {folder}.")

    def restore_newest(self) -> Counters:
        """Restores the newest checkpoint that is sound. If all are damaged, it raises and does not start over."""
        prefixes = locate.run_checkpoints(self._run)
        self._remove_unfinished()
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
                self._set_aside_newer_than(counters.step)
                say(f"{' '.join(faults)} Going back to {prefix.name}; newer ones move to checkpoints/{DAMAGED_FOLDER}.")
            return counters
        raise UserError(f"No checkpoint of the run can be restored. {' '.join(faults)}")

    def _set_aside_newer_than(self, step: int) -> None:
        newer = [prefix for prefix in locate.best_and_periodic(self._run) if step_in_name(prefix.name) > step]
        _move(newer, self._run.checkpoints / DAMAGED_FOLDER)

    def _remove_unfinished(self) -> None:
        """Removes what a save left behind when it was killed."""
        for folder in (self._run.checkpoints, self._run.best_checkpoints):
            for file in folder.glob(".*"):
                if _UNFINISHED_FILE.fullmatch(file.name):
                    file.unlink()

    def _restore(self, prefix: Path) -> Counters:
        checkpoint = open_bundle(prefix)
        restore(checkpoint, self._state.variables())
        for tensor in checkpoint.tensors:  # They are restored later, when it is too late to take an older checkpoint.
            if tensor.name.startswith(OWN_EXCHANGE):
                checkpoint.read(tensor.name)
        counters = read_counters(checkpoint)
        self.restored = checkpoint
        return counters


def read_counters(checkpoint: Checkpoint) -> Counters:
    names = {field.name: OWN_TRAINING + field.name for field in dataclasses.fields(Counters)}
    missing = set(names.values()) - {tensor.name for tensor in checkpoint.tensors}
    if missing:
        raise UserError(f"{checkpoint.path} lacks {min(missing)}.")
    return Counters(**{field: checkpoint.read(name).item() for field, name in names.items()})


def _was_scored(prefix: Path, through_tables: str | None) -> bool:
    """Whether the checkpoint was scored in the way that `through_tables` names."""
    try:
        origin = read_origin(open_bundle(prefix))
    except UserError:  # A damaged checkpoint must not keep a sound one from being saved.
        return False
    return (origin.through_tables if origin else None) == through_tables


def _move(prefixes: list[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for prefix in prefixes:
        for file in (index_file(prefix), data_file(prefix)):
            if file.exists():
                file.replace(folder / file.name)


def _remove(prefixes: list[Path]) -> None:
    for prefix in prefixes:
        index_file(prefix).unlink()
        data_file(prefix).unlink(missing_ok=True)
