"""A sweep's directory: its points, and for each run of one an ordinary run directory, a state and a log."""

import contextlib
import hashlib
import json
import math
import random
import re
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, field_validator, model_validator

from hvbench import units
from hvbench.config.credentials import Secrets, argument_without_secrets
from hvbench.config.environment import split_secrets
from hvbench.errors import DIVERGED, UserError
from hvbench.launch.commands import Start
from hvbench.rundir.layout import SWEEP_MANIFEST, RunDirectory
from hvbench.rundir.manifest import Timestamp, read_manifest, write_manifest

SWEEP_FORMAT_VERSION = 1
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
RunStatus = Literal["waiting", "running", "interrupted", "complete", "failed", "hung", "skipped"]
Ruleset = Literal["external", "self", "target_setting"]
ENDED: tuple[RunStatus, ...] = ("complete", "failed", "hung", "skipped")
COMMAND_ENGINE = "command"


def digest(value: object, length: int = 8) -> str:
    """A short hash of a value's JSON. Stored ids are made of it, so it must never change."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


class TrialLabels(BaseModel):
    """Which trial of a tuning a point is."""

    model_config = ConfigDict(frozen=True)

    algorithm: str
    ruleset: Ruleset
    study: int
    """The number, from 1, of the independent search that the trial belongs to."""
    trial: int
    """The trial's number in its study, from 1."""
    hyperparameters: dict[str, Any] = {}
    code_digest: str | None = None
    """The digest of a submission's source when the tuning was planned. An update rule has none."""
    reruns: int | None = None
    """In a target setting, the number of seeds with which the best trial is run again."""
    rerun: int | None = None
    """Which of those reruns this is, from 1. None for a trial of the search itself."""

    def as_stored(self) -> dict[str, Any]:
        """The labels as `Point.labels` holds them, which is without the counts of reruns where there are none."""
        stored = self.model_dump()
        for name in ("reruns", "rerun"):
            if stored[name] is None:
                del stored[name]
        return stored

    def is_rerun_of(self, searched: "TrialLabels") -> bool:
        return self.rerun is not None and self.model_copy(update={"rerun": None}) == searched


class PointCommand(BaseModel):
    """The user's command that a point runs under `monitor`, as it was planned. It is the same for any ranks."""

    model_config = ConfigDict(frozen=True)

    text: str
    """A line for the shell, with its placeholders."""
    label: str
    """What tells it from the commands that it is compared with. It may change when a resume adds one."""
    start: Start
    folder: str
    scaling: str
    batch: PositiveInt | None = None
    steps: PositiveInt | None = None
    duration_s: float | None = None

    def batch_on(self, ranks: int) -> int | None:
        """A rank's batch in a job of so many ranks."""
        return math.ceil(self.batch / ranks) if self.batch and self.scaling == "strong" else self.batch

    def steps_on(self, ranks: int) -> int | None:
        return math.ceil(self.steps / ranks) if self.steps and self.scaling == "strong_steps" else self.steps


class Point(BaseModel):
    """One combination of a sweep's axes, or one trial of a tuning. Each repeat of the sweep runs it once.

    An axis that cannot matter to the point is None, such as the exchange of one rank. The point then belongs to
    every series along that axis.

    With a `command`, `workload` is the program's name and the digest is of its scripts. The report then takes
    `scaling`, `batch`, `work` and `unit` from the records, and a `batch` or `work` of 0 is not known.
    """

    id: FileName
    study: str
    workload: str
    workload_digest: str
    command: PointCommand | None = None
    scaling: str
    ranks: PositiveInt
    slots: list[int]
    """The number of ranks on each host. The list is empty if the ranks do not fit on the hosts."""
    hosts: str | None = None
    ranks_per_host: int | None = None
    first_host: int | None = None
    """Under `each_host`, the place of rank 0's host in the list of hosts."""
    partition: str | None = None
    device: str
    batch: int
    """The batch that one rank would have if it trained alone."""
    precision: str | None
    engine: str
    exchange: str | None = None
    link_bits_per_s: float | None = None
    varied: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    """The stored form of `trial`. It is kept as it was written, because the id is a digest of it."""
    settings: dict[str, Any]
    """Every setting that the point's runs change in the workload."""
    work: int
    """The amount of work, in `unit`, for which the report gives the point's run time."""
    unit: Literal["examples", "target_tokens", "batches"]
    obstacle: str | None = None
    """Why the point cannot run, if that was known when the sweep was planned."""
    chooses_rate: bool = False
    """False in a sweep from before a changed update rule got a rate of its own. Its later runs keep the workload's."""
    settled_device: Literal["cpu", "gpu"] | None = None
    """What `auto` came to when the point was submitted to Slurm. None leaves that to the ranks."""

    @field_validator("labels")
    @classmethod
    def _labels_name_a_trial(cls, labels: dict[str, Any]) -> dict[str, Any]:
        if labels:
            TrialLabels.model_validate(labels)
        return labels

    @property
    def trial(self) -> TrialLabels | None:
        """Which trial of a tuning this point is. A point of an ordinary sweep is none."""
        return TrialLabels.model_validate(self.labels) if self.labels else None

    @property
    def needs_gpus(self) -> bool:
        return "gpu" in (self.device, self.settled_device)

    @property
    def workload_name(self) -> str:
        return Path(self.workload).stem

    @property
    def words(self) -> list[str]:
        """What tells this point from the others, as people read it. The id begins with these words."""
        trial = self.trial
        if trial and trial.rerun is not None:
            return [self.workload_name, self.study, f"rerun {trial.rerun}"]
        if trial:
            return [self.workload_name, self.study, f"study {trial.study}", f"trial {trial.trial}"]

        words = [self.study]
        if self.partition:
            words.append(self.partition)
        if self.first_host is not None:
            words.append(f"host {self.first_host + 1}")
        words.append(units.counted(self.ranks, "rank"))
        if self.command:
            words.append(self.command.label)
        elif self.engine != "horovod":
            words.append(self.engine)
        elif self.exchange:
            words.append(self.exchange)
        if self.link_bits_per_s:
            words.append(units.bit_rate(self.link_bits_per_s / 8))
        return words

    def with_id(self) -> "Point":
        """A copy with its id, which depends only on what the point is, so that a resumed sweep finds its runs."""
        bare = self
        if self.command:
            bare = self.model_copy(update={"command": self.command.model_copy(update={"label": self.workload})})
        readable = "-".join(_for_a_file_name(word) for word in bare.words)
        identity = bare.model_dump(exclude={"id", "obstacle", "chooses_rate", "settled_device"}, exclude_defaults=True)
        return self.model_copy(update={"id": f"{readable}-{digest(identity)}"})


def _for_a_file_name(word: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "", word)
    return safe[:24].strip("-") or "_"


@dataclass(frozen=True)
class PlannedRun:
    """One run of a point."""

    point: Point
    repeat: int | None
    """The repeat's number, from 1. None for the run that is profiled, whose times do not count."""

    @property
    def id(self) -> str:
        return f"{self.point.id}-{self.repeat or 'profile'}"

    @property
    def label(self) -> str:
        words = self.point.words
        words += [f"{key}={value}" for key, value in self.point.varied.items()]
        if self.point.trial is None:
            words.append(f"repeat {self.repeat}" if self.repeat else "profile")
        return ", ".join(words)


class SweepManifest(BaseModel):
    """What sweep.json holds."""

    format: Literal["hvbench-sweep"] = "hvbench-sweep"
    format_version: int = SWEEP_FORMAT_VERSION
    token: FileName = Field(default_factory=lambda: secrets.token_hex(4))
    created_s: Timestamp
    commands: list[list[str]]
    """The command that began the sweep, and those that resumed it."""
    definition: dict[str, Any]
    """The sweep's file after --set and --only, without the values of secret variables."""
    hosts: str | None = None
    slurm: bool = False
    profile: bool = False
    repeats: Annotated[int, Field(ge=1, le=1000)]
    points: list[Point]
    secret_variables: dict[str, str] = Field({}, exclude=True, repr=False)
    """The values that came with the definition. They are never written with it."""

    @model_validator(mode="after")
    def _set_secrets_aside(self) -> Self:
        """Takes the secret values out of the definition. This runs on reading too, as release 0.1.0 stored them."""
        split = split_secrets(self.definition)
        self.definition = split.public
        self.secret_variables = self.secret_variables | split.secrets
        self.commands = [[argument_without_secrets(word) for word in command] for command in self.commands]
        return self

    def with_changes(self, **changes: object) -> "SweepManifest":
        """A copy with some fields changed. `model_copy` would keep the cached `runs`."""
        return SweepManifest(**self.model_dump() | {"secret_variables": self.secret_variables} | changes)

    @property
    def is_tuning(self) -> bool:
        return any(point.trial for point in self.points)

    @property
    def has_workloads(self) -> bool:
        """Whether any point trains one of hvbench's own models, and not a user's command."""
        return any(point.command is None for point in self.points)

    @cached_property
    def runs(self) -> list[PlannedRun]:
        """All runs, repeat after repeat. Each repeat has another order, so that a slow spell favours no point."""
        runs = []
        for repeat in range(1, self.repeats + 1):
            shuffled = random.Random(repeat).sample(self.points, len(self.points))
            runs += [PlannedRun(point, repeat) for point in shuffled]
        if self.profile:
            runs += [PlannedRun(point, None) for point in self.points if point.engine == "horovod"]
        return runs


class RunState(BaseModel):
    """How far one planned run has come."""

    status: RunStatus = "waiting"
    cause: str | None = None
    """Why the run failed, hung or was skipped, in words."""
    diverged: bool | None = None
    """Whether divergence is what made the run fail. None if that was not recorded; see `has_diverged`."""
    attempt: Annotated[int, Field(ge=0)] = 0
    """Each attempt has a run directory of its own. Continuing from a checkpoint is the same attempt."""
    token: str | None = None
    """A random text in the environment of the run's processes, by which they are found."""
    hosts: list[str] = []
    slurm_job: str | None = None
    checkpoint_host: str | None = None
    """Rank 0's host, if the run saved there and that host does not share the sweep's directory."""

    @property
    def has_diverged(self) -> bool:
        """Whether the run failed because training diverged. Earlier releases said so only in the cause."""
        if self.status != "failed":
            return False
        if self.diverged is None:
            return (self.cause or "").startswith(DIVERGED)
        return self.diverged


class _Version(BaseModel):
    format_version: int


@dataclass(frozen=True)
class SweepDirectory(RunDirectory):
    @property
    def manifest(self) -> Path:
        return self.path / SWEEP_MANIFEST

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def slurm(self) -> Path:
        return self.path / "slurm"

    @property
    def secrets(self) -> Path:
        return self.path / "secrets.sh"

    @property
    def is_tuning(self) -> bool:
        """Whether this is a tuning. A damaged directory counts as a sweep, whose report says what is wrong."""
        with contextlib.suppress(UserError, OSError):
            return self.read().is_tuning
        return False

    def read(self) -> SweepManifest:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} has no {SWEEP_MANIFEST}, so it is not a sweep.")
        version = read_manifest(self.manifest, _Version).format_version
        if version > SWEEP_FORMAT_VERSION:
            raise UserError(f"{self.path} has format {version}, which is newer than this hvbench. Upgrade hvbench.")
        return read_manifest(self.manifest, SweepManifest)

    def run_directory(self, run: PlannedRun, attempt: int) -> RunDirectory:
        return RunDirectory(self.runs / (run.id if attempt <= 1 else f"{run.id}-attempt-{attempt}"))

    def log(self, run: PlannedRun) -> Path:
        return self.runs / f"{run.id}.log"

    def state(self, run: PlannedRun) -> RunState:
        path = self._state_file(run)
        if not path.exists():
            return RunState()
        state = read_manifest(path, RunState)
        if state.cause:
            state.cause = self._secrets_in_manifest.hidden_in(state.cause)
        return state

    @cached_property
    def _secrets_in_manifest(self) -> Secrets:
        """The secret values that release 0.1.0 stored in sweep.json, and in the cause of a run that printed one."""
        return Secrets(self.read().secret_variables if self.manifest.exists() else {})

    def set_state(self, run: PlannedRun, **changes: object) -> RunState:
        """Changes some fields of the run's stored state, and returns the new state."""
        state = self.state(run).model_copy(update=changes)
        self.runs.mkdir(exist_ok=True)
        write_manifest(self._state_file(run), state)
        return state

    def _state_file(self, run: PlannedRun) -> Path:
        # Each run has its own file, because Slurm's jobs write at the same time.
        return self.runs / f"{run.id}.json"


def sweeps_in(folder: Path) -> list[SweepDirectory]:
    """The sweep that the folder is, or else the sweeps directly in it. A run directory has none."""
    if RunDirectory(folder).manifest.exists():
        return []
    if (folder / SWEEP_MANIFEST).exists():
        return [SweepDirectory(folder)]
    return [SweepDirectory(path.parent) for path in sorted(folder.glob(f"*/{SWEEP_MANIFEST}"))]
