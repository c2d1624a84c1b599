"""What the user asked `train` for, and what that means for a new run or a resumed one. Needs no TensorFlow."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hvbench.config.load import (
    Settings,
    flatten,
    load_config,
    machine_config,
    overlay,
    read_settings,
    validate,
    without_machine,
)
from hvbench.config.run import MachineConfig, RunConfig
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import take_lock
from hvbench.rundir.manifest import DataFacts, Launch, last_launch

_FIXED_FOR_A_RUN = ("model.", "optimizer.name", "seed")
_FREE_MODEL_KEYS = ("dropout", "label_smoothing")


@dataclass(frozen=True)
class Plan:
    run: RunDirectory
    config: RunConfig
    overrides: Settings
    previous: Launch | None
    launch_number: int

    def changed_settings(self) -> dict[str, str]:
        before = self.previous.config if self.previous else {}
        now = flatten(self.config.model_dump())
        return {key: f"{key} {before[key]} -> {now[key]}" for key in now if key in before and before[key] != now[key]}

    def require_same_data(self, data: DataFacts) -> None:
        if self.previous and data.fingerprint != self.previous.data.fingerprint:
            was, now = (
                f"{facts.splits['train'].examples:,} examples from {facts.path or 'the synthetic set'}"
                for facts in (self.previous.data, data)
            )
            raise UserError(f"Cannot resume: the training data differs. It was {was}, and is now {now}.")


@dataclass(frozen=True)
class TrainRequest:
    preset: str
    overrides: Settings
    run_dir: Path | None
    resume: bool
    command: list[str]
    started_s: float

    def machine_config(self) -> MachineConfig:
        """Also checks all that can be checked before the run directory is read."""
        if self.resume and self.run_dir is None:
            raise UserError("--resume needs --run-dir, the run to continue.")
        settings = overlay(read_settings(self.preset), self.overrides)
        return machine_config(settings) if self.resume else validate(settings)

    def claim(self) -> tuple[Plan, IO[bytes]]:
        """On rank 0: lock the run directory, and settle the config."""
        run = RunDirectory((self.run_dir or new_run_folder(Path(self.preset).stem)).resolve())
        if self.resume:
            last_launch(run)
        elif run.path.is_file():
            raise UserError(f"{run.path} is a file. --run-dir names a folder.")
        run.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_failure:
            lock = on_failure.enter_context(take_lock(run))
            plan = self._resumed_plan(run) if self.resume else self._new_plan(run)
            run.stop_request.unlink(missing_ok=True)
            on_failure.pop_all()
        return plan, lock

    def _new_plan(self, run: RunDirectory) -> Plan:
        if run.manifest.exists():
            raise UserError(
                f"{run.path} already holds a run. Add --resume to continue it, or choose another --run-dir."
            )
        for path in (run.checkpoints, run.vocabulary, run.stop_request, *run.path.glob("report*")):
            if path.exists():
                raise UserError(f"{path} is in the way of a new run. Choose an empty or new --run-dir.")
        return Plan(run, load_config(self.preset, self.overrides), self.overrides, None, _next_launch(run))

    def _resumed_plan(self, run: RunDirectory) -> Plan:
        previous = last_launch(run)
        # Inheriting --benchmark would let hours of training end without a checkpoint.
        inherited = {key: value for key, value in without_machine(previous.overrides).items() if key != "benchmark"}
        overrides = overlay(inherited, self.overrides)
        try:
            plan = Plan(run, load_config(self.preset, overrides), overrides, previous, _next_launch(run))
        except UserError as error:
            raise UserError(f"Cannot resume {run.path}, a run of {previous.preset}: {error}") from None
        fixed = [
            change
            for key, change in plan.changed_settings().items()
            if key.startswith(_FIXED_FOR_A_RUN) and not key.endswith(_FREE_MODEL_KEYS)
        ]
        if fixed:
            raise UserError(
                f"Cannot resume {run.path} with these changes: {'; '.join(fixed)}. Start a new run for them."
            )
        return plan


def _next_launch(run: RunDirectory) -> int:
    return max(run.launch_numbers(), default=-1) + 1


def new_run_folder(name: str) -> Path:
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
