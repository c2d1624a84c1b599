"""What the user asked `train` for, and what that means for a new run or a resumed one. Needs no TensorFlow."""

import contextlib
import dataclasses
import os
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hvbench.config.load import (
    Settings,
    bolt_text,
    flatten,
    load_config,
    machine_config,
    overlay,
    read_settings,
    without_machine,
)
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.run import MachineConfig, RunConfig
from hvbench.config.stored import config_to_resume
from hvbench.errors import UserError
from hvbench.recording.sender import SERVER_VARIABLE, destinations, require_extra
from hvbench.rundir.creation import claimed, new_run_folder, next_launch_number, require_unused
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import DataFacts, Launch, last_training, read_launches, run_id_of
from hvbench.rundir.tables import EVALUATIONS

_FIXED_FOR_A_RUN = ("model.", "optimizer.name", "seed")
_DECODING_KEYS = ("eval.beam_size", "eval.length_penalty", "eval.extra_length")
INCOMPARABLE = (
    "New scores could not be compared with the run's earlier ones. "
    "Resume it as it was; `hvbench evaluate` scores it on other data or with other `eval` settings."
)


@dataclass(frozen=True)
class Plan:
    """The launch that rank 0 has decided on, and hands to all ranks."""

    run: RunDirectory
    config: RunConfig
    overrides: Settings
    previous: Launch | None
    """The launch that is resumed. None in a new run."""
    launch_number: int
    run_id: str
    scoring_launches: list[Launch]
    """The earlier launches whose scores stand in the run's records, oldest first."""
    bolt_text: str | None = None

    def changed_settings(self) -> dict[str, str]:
        """Each key that differs from the launch before, with a text such as "steps 100 -> 200"."""
        before = self.previous.config if self.previous else {}
        changes = {}
        for key, value in flatten(self.config.model_dump()).items():
            if key in before and before[key] != value:
                changes[key] = f"{key} {before[key]} -> {value}"
        return changes

    def scored_data(self, split: str) -> DataFacts | None:
        """The data of the last launch that scored the split."""
        for launch in reversed(self.scoring_launches):
            if launch.data and split in launch.data.splits and launch.data.splits[split].examples:
                return launch.data
        return None


@dataclass(frozen=True)
class TrainRequest:
    preset: str
    overrides: Settings
    run_dir: Path | None
    resume: bool
    command: list[str]
    started_s: float

    def machine_config(self) -> MachineConfig:
        """The settings that Horovod starts with. This checks all that can be checked without the run directory."""
        if self.resume and self.run_dir is None:
            raise UserError("--resume needs --run-dir, the run to continue.")
        if self.resume:
            return machine_config(overlay(read_settings(self.preset), self.overrides))
        return load_config(self.preset, self.overrides)

    def restarted(self, run_dir: Path) -> Self:
        return dataclasses.replace(self, run_dir=run_dir, resume=True, started_s=time.time())

    def preset_steps(self) -> int | None:
        """The steps that the preset gives, whatever --steps says."""
        steps = read_settings(self.preset).get("steps")
        return steps if isinstance(steps, int) else None

    def claim(self, held: contextlib.ExitStack) -> Plan:
        """Locks the run directory until `held` closes, and works out the config. Only rank 0 calls it."""
        run = RunDirectory((self.run_dir or new_run_folder(Path(self.preset).stem)).resolve())
        if self.resume:
            last_training(run)  # Refuses a folder without a run, before the lock leaves a file in it.
        held.enter_context(claimed(run))
        plan = self._resumed_plan(run) if self.resume else self._new_plan(run)
        plan = dataclasses.replace(plan, bolt_text=bolt_text(self.preset))
        tracking = plan.config.tracking
        if plan.bolt_text and os.environ.get(SERVER_VARIABLE) and tracking.mlflow is None and not tracking.run_name:
            raise UserError(f"{SERVER_VARIABLE} is set, so a Bolt config needs --run_name NAME, or --disable_mlflow.")
        for name in destinations(tracking):
            require_extra(name)
        run.stop_request.unlink(missing_ok=True)
        return plan

    def _new_plan(self, run: RunDirectory) -> Plan:
        require_unused(run, "Add --resume to continue it, or choose another --run-dir.")
        return Plan(
            run,
            load_config(self.preset, self.overrides),
            self.overrides,
            previous=None,
            launch_number=next_launch_number(run),
            run_id=secrets.token_hex(16),
            scoring_launches=[],
        )

    def _resumed_plan(self, run: RunDirectory) -> Plan:
        previous = last_training(run)
        # Inheriting --benchmark would let hours of training end without a checkpoint.
        inherited = {key: value for key, value in without_machine(previous.overrides).items() if key != "benchmark"}
        if "optimizer.file" in previous.overrides and "optimizer.file" not in self.overrides:
            file = previous.overrides["optimizer.file"]
            raise UserError(f"A run directory never chooses code to run. If you trust it, add --submission {file}")
        overrides = overlay(inherited, self.overrides)
        try:
            config = config_to_resume(self.preset, previous.config, inherited, self.overrides)
        except UserError as error:
            raise UserError(f"Cannot resume {run.path}, a run of {previous.preset}: {error}") from None
        launches = read_launches(run)
        plan = Plan(
            run,
            config,
            overrides,
            previous,
            launch_number=next_launch_number(run),
            run_id=run_id_of(launches),
            scoring_launches=_scoring_launches(run, launches),
        )
        fixed = [
            change
            for key, change in plan.changed_settings().items()
            if key.startswith(_FIXED_FOR_A_RUN) and not key.endswith(FREE_MODEL_KEYS)
        ]
        if fixed:
            raise UserError(
                f"Cannot resume {run.path} with these changes: {'; '.join(fixed)}. Start a new run for them."
            )
        if plan.scoring_launches:
            _require_same_scoring(plan, plan.scoring_launches[-1])
        return plan


def _scoring_launches(run: RunDirectory, launches: dict[int, Launch]) -> list[Launch]:
    """The launches that evaluated. Empty if the run holds no scores."""
    has_scores = run.best_checkpoints.exists() or any(run.path.glob(f"launch-*/*/{EVALUATIONS.name}.csv"))
    if not has_scores:
        return []
    return [
        launch
        for launch in launches.values()
        if launch.config.get("mode") == "train_eval" and not launch.config.get("benchmark")
    ]


def _require_same_scoring(plan: Plan, scored: Launch) -> None:
    """Refuses settings that give the same weights another validation score."""
    keys = ["model.label_smoothing"]
    if plan.config.is_text:
        keys.append("eval.max_length")
        if scored.synthetic_data:
            keys.append("data.synthetic_length")
        if scored.config.get("eval.bleu") == "always":
            keys += _DECODING_KEYS
    now = flatten(plan.config.model_dump())
    changed = [key for key in keys if key in scored.config and scored.config[key] != now.get(key)]
    if changed:
        changes = "; ".join(f"{key} {scored.config[key]} -> {now.get(key)}" for key in changed)
        raise UserError(f"Cannot resume {plan.run.path} with these changes: {changes}. {INCOMPARABLE}")
