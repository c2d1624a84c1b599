"""A sweep's directory: its points, and for each run of one an ordinary run directory, a state and a log."""

import contextlib
import hashlib
import json
import random
import re
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, PositiveInt, StringConstraints, model_validator

from hvbench import units
from hvbench.config.environment import split_secrets
from hvbench.errors import DIVERGED, UserError
from hvbench.rundir.credentials import Secrets, argument_without_secrets
from hvbench.rundir.layout import SWEEP_MANIFEST, RunDirectory
from hvbench.rundir.manifest import Timestamp, read_manifest, write_manifest

SWEEP_FORMAT_VERSION = 1
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
RunStatus = Literal["waiting", "running", "interrupted", "complete", "failed", "hung", "skipped"]
Ruleset = Literal["external", "self", "target_setting"]
ENDED: tuple[RunStatus, ...] = ("complete", "failed", "hung", "skipped")


def digest(value: object, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


class Point(BaseModel):
    """An axis that cannot matter to it is None, such as the exchange of one rank. It then belongs to every series."""

    id: FileName
    study: str
    workload: str
    workload_digest: str
    scaling: str
    ranks: PositiveInt
    slots: list[int]
    """Its ranks on each host. Empty if they do not fit."""
    hosts: str | None = None
    ranks_per_host: int | None = None
    first_host: int | None = None
    """Under `each_host`, its place in the list of hosts."""
    partition: str | None = None
    device: str
    batch: int
    """Of one rank alone."""
    precision: str
    engine: str
    exchange: str | None = None
    link_bits_per_s: float | None = None
    varied: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    settings: dict[str, Any]
    """All that its runs change in the workload."""
    work: int
    """What its run time is given for, in `unit`."""
    unit: Literal["examples", "target_tokens"]
    obstacle: str | None = None
    chooses_rate: bool = False
    """False in a sweep from before a changed update rule got a rate of its own. Its later runs keep the workload's."""
    settled_device: Literal["cpu", "gpu"] | None = None
    """What `auto` came to when the point was submitted to Slurm. None leaves that to the ranks."""

    @property
    def needs_gpus(self) -> bool:
        return "gpu" in (self.device, self.settled_device)

    @property
    def workload_name(self) -> str:
        return Path(self.workload).stem

    @property
    def words(self) -> list[str]:
        if self.labels:
            place = ("rerun",) if "rerun" in self.labels else ("study", "trial")
            return [self.workload_name, self.study, *(f"{key} {self.labels[key]}" for key in place)]
        link = self.link_bits_per_s and units.bit_rate(self.link_bits_per_s / 8)
        host = None if self.first_host is None else f"host {self.first_host + 1}"
        method = self.exchange if self.engine == "horovod" else self.engine
        return [
            word for word in (self.study, self.partition, host, units.counted(self.ranks, "rank"), method, link) if word
        ]

    def named(self) -> "Point":
        """The id stays the same for as long as the point does, so that a resumed sweep finds its runs."""
        readable = "-".join(re.sub(r"[^A-Za-z0-9_-]+", "", word)[:24].strip("-") or "_" for word in self.words)
        identity = self.model_dump(exclude={"id", "obstacle", "chooses_rate", "settled_device"}, exclude_defaults=True)
        return self.model_copy(update={"id": f"{readable}-{digest(identity)}"})


@dataclass(frozen=True)
class PlannedRun:
    point: Point
    repeat: int | None
    """From 1. None for the run that is profiled, whose times do not count."""

    @property
    def id(self) -> str:
        return f"{self.point.id}-{self.repeat or 'profile'}"

    @property
    def label(self) -> str:
        repeat = [] if self.point.labels else [f"repeat {self.repeat}" if self.repeat else "profile"]
        varied = (f"{key}={value}" for key, value in self.point.varied.items())
        return ", ".join([*self.point.words, *varied, *repeat])


class SweepManifest(BaseModel):
    format: Literal["hvbench-sweep"] = "hvbench-sweep"
    format_version: int = SWEEP_FORMAT_VERSION
    token: FileName = Field(default_factory=lambda: secrets.token_hex(4))
    created_s: Timestamp
    commands: list[list[str]]
    """The one that began it, and those that resumed it."""
    definition: dict[str, Any]
    """Its file after --set and --only, without the values of secret variables."""
    hosts: str | None = None
    slurm: bool = False
    profile: bool = False
    repeats: Annotated[int, Field(ge=1, le=1000)]
    points: list[Point]
    secret_variables: dict[str, str] = Field({}, exclude=True, repr=False)
    """The values that came with the definition. They are never written with it."""

    @model_validator(mode="after")
    def _set_secrets_aside(self) -> Self:
        """On reading too, because release 0.1.0 stored them."""
        split = split_secrets(self.definition)
        self.definition = split.public
        self.secret_variables = self.secret_variables | split.secrets
        self.commands = [[argument_without_secrets(word) for word in command] for command in self.commands]
        return self

    def with_changes(self, **changes: object) -> "SweepManifest":
        """Not `model_copy`, which would keep the cached runs."""
        return SweepManifest(**self.model_dump() | {"secret_variables": self.secret_variables} | changes)

    @property
    def is_tuning(self) -> bool:
        return any(point.labels for point in self.points)

    @cached_property
    def runs(self) -> list[PlannedRun]:
        """Round after round, each in another order, so that a slow spell of the machine favours no point."""
        runs = []
        for repeat in range(1, self.repeats + 1):
            runs += [PlannedRun(p, repeat) for p in random.Random(repeat).sample(self.points, len(self.points))]
        return runs + [PlannedRun(point, None) for point in self.points if self.profile and point.engine == "horovod"]


class RunState(BaseModel):
    status: RunStatus = "waiting"
    cause: str | None = None
    attempt: Annotated[int, Field(ge=0)] = 0
    """Each has a run directory of its own. Continuing from a checkpoint is the same attempt."""
    token: str | None = None
    """In the environment of its processes, which are found by it."""
    hosts: list[str] = []
    slurm_job: str | None = None
    checkpoint_host: str | None = None
    """Rank 0's host, if the run saved there and that host does not share the sweep's directory."""

    @property
    def has_diverged(self) -> bool:
        return self.status == "failed" and (self.cause or "").startswith(DIVERGED)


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
        """A damaged one is left to the report on sweeps, which says what is wrong with it."""
        with contextlib.suppress(UserError, OSError):
            return self.read().is_tuning
        return False

    def read(self) -> SweepManifest:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} has no {SWEEP_MANIFEST}, so it is not a sweep.")
        if (version := read_manifest(self.manifest, _Version).format_version) > SWEEP_FORMAT_VERSION:
            raise UserError(f"{self.path} has format {version}, which is newer than this hvbench. Upgrade hvbench.")
        return read_manifest(self.manifest, SweepManifest)

    def run_directory(self, run: PlannedRun, attempt: int) -> RunDirectory:
        return RunDirectory(self.runs / (run.id if attempt <= 1 else f"{run.id}-attempt-{attempt}"))

    def log(self, run: PlannedRun) -> Path:
        return self.runs / f"{run.id}.log"

    def state(self, run: PlannedRun) -> RunState:
        path = self.runs / f"{run.id}.json"
        if not path.exists():
            return RunState()
        state = read_manifest(path, RunState)
        if state.cause:
            state.cause = self._secrets_in_manifest.hidden_in(state.cause)
        return state

    @cached_property
    def _secrets_in_manifest(self) -> Secrets:
        """Release 0.1.0 stored them there, and also in the cause of a run that printed one."""
        return Secrets(self.read().secret_variables if self.manifest.exists() else {})

    def set_state(self, run: PlannedRun, **changes: object) -> RunState:
        """Each run has its own file, because Slurm's jobs write at the same time."""
        self.runs.mkdir(exist_ok=True)
        write_manifest(self.runs / f"{run.id}.json", state := self.state(run).model_copy(update=changes))
        return state


def sweeps_in(folder: Path) -> list[SweepDirectory]:
    """The sweep that it is, or those directly in it. None if it is a run."""
    if RunDirectory(folder).manifest.exists():
        return []
    found = [*folder.glob(SWEEP_MANIFEST)] or sorted(folder.glob(f"*/{SWEEP_MANIFEST}"))
    return [SweepDirectory(path.parent) for path in found]
