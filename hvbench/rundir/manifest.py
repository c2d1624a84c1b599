"""What run.json and each launch.json hold. Keys that a later release adds are ignored."""

import json
import secrets
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from hvbench.errors import DIVERGED, UserError
from hvbench.files import read_at_most, write_atomically
from hvbench.rundir.allreduce_traffic import goes_by_host
from hvbench.rundir.layout import FORMAT_VERSION, SWEEP_MANIFEST, RunDirectory, launch_manifest
from hvbench.rundir.matrices import Matrix

Status = Literal["running", "complete", "stopped", "failed"]
DataKind = Literal["images", "text", "features"]
Source = Literal["train", "api", "monitor", "import"]
Transport = Literal["tcp", "rdma"]
AlertName = Literal["hang", "not_finite", "slowdown", "memory", "disk", "rank_died"]
# Seconds since 1970, within the years that a date can show.
Timestamp = Annotated[float, Field(gt=-1e10, lt=2e11)]
# An imported launch shows these facts in its `config` too. In release 0.1.0 they stood only there.
_CONFIG_KEY_OF_FACT = {
    "hosts_known": "import.hosts_known",
    "dated": "import.dated",
    "gpu_times_known": "import.gpu_times_known",
    "step_unit": "import.step_unit",
}
# The first is a setting of `hvbench train`. Release 0.1.0 wrote the second for a user's loop.
_COMPRESSION_KEYS = ("exchange.compression", "compression")


class FileSize(BaseModel):
    path: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(path=str(path), bytes=path.stat().st_size)


class SplitFacts(BaseModel):
    examples: int
    bytes: int | None
    """The size of the examples, uncompressed."""
    files: list[FileSize] = []
    held_out: bool = False
    """Whether the split was taken out of the training files."""
    skipped: int = 0
    """Pairs left out because one side is empty."""
    fingerprint: str | None = None
    """A digest of a validation or test split's examples. Release 0.1.0 did not record it."""
    declared_features: int | None = None
    """The number of features that the header of an svm file states."""
    declared_labels: int | None = None


class DataFacts(BaseModel):
    kind: DataKind
    path: str | None
    """Where the data was read from. None for synthetic data."""
    fingerprint: str
    """A digest of the training examples as the model gets them."""
    splits: dict[str, SplitFacts]
    vocabulary_size: int | None = None
    vocabulary_sha256: str | None = None
    skips_headings: bool = False
    """Release 0.1.0 took most headers and titles for pairs, and its runs go on with the pairs that they had."""

    @model_validator(mode="after")
    def _has_training_examples(self) -> Self:
        if "train" not in self.splits:
            raise ValueError("it lacks the split train")
        return self

    @classmethod
    def of_synthetic(cls, kind: DataKind, examples_by_split: dict[str, int]) -> Self:
        splits = {name: SplitFacts(examples=count, bytes=None) for name, count in examples_by_split.items()}
        return cls(kind=kind, path=None, fingerprint="synthetic", splits=splits)

    @property
    def synthetic(self) -> bool:
        return self.path is None


class GpuFacts(BaseModel):
    index: int
    """NVML's number for it, as nvidia-smi shows it."""
    name: str | None = None
    uuid: str | None = None
    memory_total_bytes: int | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    """The limit that the card starts with."""
    max_sm_clock_mhz: float | None = None
    has_nvlink: bool | None = None
    """Whether NVLink joins it to the job's other GPUs on its host or, if it is the only one, to the host's others."""
    has_mig: bool | None = None
    """Whether the card is split into MIG slices. Its power, temperature and clocks are then shared by all tenants."""
    mig_slices: list[str] = []
    """The UUIDs of the job's slices, where they are known. Memory, utilisation and activity are then theirs."""
    ranks: list[int] = []
    """The ranks that train on this GPU; empty when the run is on CPUs."""


class LinkFacts(BaseModel):
    name: str
    advertised_bits_per_s: float | None = None


class HostFacts(BaseModel):
    name: str
    kernel_id: str | None = None
    cpu_name: str | None = None
    cores: int | None = None
    memory_bytes: int | None = None
    cpu_limit_cores: float | None = None
    memory_limit_bytes: int | None = None
    links: list[LinkFacts] = []
    gpus: list[GpuFacts] = []
    versions: dict[str, str | None] = {}
    platform: dict[str, str] = {}
    """What uname gives: `system`, `release`, `version` and `machine`."""
    load_average: float | None = None
    """The load over the minute before the launch."""
    environment: dict[str, str] = {}
    clock_offset_s: float | None = None
    """This host's clock minus rank 0's. It is already taken out of every time_s."""
    clock_error_s: float | None = None
    spool: str | None = None
    """Where this host wrote because it could not see the run directory."""

    @property
    def mig_slices(self) -> list[str]:
        return [uuid for gpu in self.gpus for uuid in gpu.mig_slices]


class RankFacts(BaseModel):
    rank: int
    host: int
    pid: int | None = None
    device: Literal["cpu", "gpu"] | None = None
    threads: int | None = Field(None, le=10**9)
    allowed_cpus: list[int] = []
    gpu_pci_bus_id: str | None = None
    matmul_flops_per_s: float | None = None
    """The speed of a matrix product, measured before the first step in the run's precision."""


class Stated(BaseModel):
    """What the user said, and nothing measured."""

    step_s: float | None = None
    baseline_step_s: float | None = None
    """The step of the same job on one host, with the same batch for each rank."""
    link_bits_per_s: float | None = None


class ImportedFile(FileSize):
    kind: str
    summary: str
    """What was taken from the file."""


class Location(BaseModel, frozen=True):
    """A line of the user's own code."""

    file: str
    line: int
    function: str
    text: str = ""
    """The line itself. It is empty if the file could not be read."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    @property
    def described(self) -> str:
        """Such as "train.py:12 in main (`sleep(60)`)"."""
        return f"{self.place} (`{self.text}`)" if self.text else self.place


class StackGroup(BaseModel):
    """The ranks that stood at the same place when a job hung."""

    ranks: list[int]
    step: int | None
    phase: str
    is_waiting: bool
    frames: list[Location]
    """The user's own frames, the innermost first."""


class ProgramFacts(BaseModel):
    """What the probe or a trace showed of a user's program. What it did not show is None."""

    framework: str | None = None
    parallelism: str | None = None
    trainer: str | None = None
    loader_workers: int | None = None
    has_loader_workers: bool | None = None
    """Set where a trace shows whether there are any, but not how many."""


class NamedTime(BaseModel):
    """What the events of one name take in a mean step of a mean rank."""

    name: str
    seconds: float
    calls: float


class Profile(BaseModel):
    """What a profiler's trace shows besides its steps. Each list has the longest first."""

    kernels: list[NamedTime] = []
    collectives: list[NamedTime] = []
    """With the time in which nothing computes beside them."""
    idle_in: list[NamedTime] = []
    """The GPU's idle time by what the host was in. Annotations may be nested, so these can overlap."""
    kernels_per_step: float | None = None
    synchronisations_per_step: float | None = None

    @property
    def activations_s(self) -> float:
        """The exposed time of the collectives that carry activations, and so grow with the batch."""
        return sum(time.seconds for time in self.collectives if time.name in ("all_to_all", "send and receive"))


class RaisedAlert(BaseModel):
    """An alert that `monitor` raised while the job ran."""

    kind: AlertName
    time_s: Timestamp
    step: int | None = None
    ranks: list[int] = []
    summary: str
    location: Location | None = None
    closed_s: Timestamp | None = None
    """When it no longer held, such as when a hung job went on."""


class Fault(BaseModel):
    """The first thing that went wrong. docs/faults.md lists the kinds."""

    kind: str
    rank: int | None = None
    host: str | None = None
    step: int | None
    phase: str
    message: str
    ranks: list[int] = []
    """All ranks at fault, of which `rank` is the first."""
    location: Location | None = None
    stacks: list[StackGroup] = []
    group: str | None = None
    """The process group in which the others wait, by PyTorch's name for it. Only a flight recorder tells it."""
    group_purpose: str | None = None
    collective: str | None = None
    collective_number: int | None = None

    @model_validator(mode="after")
    def _with_its_rank(self) -> Self:
        if not self.ranks and self.rank is not None:
            self.ranks = [self.rank]
        return self


class Launch(BaseModel):
    """One start of the job. A resumed run has several."""

    source: Source = "train"
    """What wrote the launch. Only `train` knows all that follows; the others leave out what they cannot see."""
    engine: str | None = None
    """The baseline that trained, such as `ddp`. None for hvbench's own loop, and for a user's."""
    token: str = Field(default_factory=secrets.token_hex)
    """Random; a host that reads it back from the run directory shares that directory."""
    run_id: str | None = None
    """The same in all launches of a training run, and in its checkpoints. Release 0.1.0 did not record it."""
    command: list[str]
    preset: str | None = None
    overrides: dict[str, Any] = {}
    config: dict[str, Any] = {}
    """Every setting, by its dotted key."""
    precision: str | None = None
    tf32: bool | None = None
    """Whether the GPUs multiplied float32 matrices in TF32. None on CPUs, and where it is not known."""
    kernels: str | None = None
    early_share: float | None = None
    """The share of the gradients' bytes that may leave before the backward pass ends."""
    touched_rows: list[str] = []
    """The weights for which only the gradient rows that a batch touched are exchanged."""
    matrices: list[Matrix] = []
    """The model's matrices. Empty where they are not known."""
    power_sgd_rank: int | None = Field(default=None, gt=0, lt=2**31)
    """The rank of the approximations, if gradients travelled by PowerSGD."""
    exchanges_every_steps: int = Field(default=1, gt=0, lt=2**31)
    """Above 1, the ranks took local steps and exchanged their weights after this many."""
    is_compressed: bool = False
    """Whether gradients travelled as float16."""
    controller: str | None = None
    collectives: str | None = None
    by_host_up_to: int = Field(default=0, ge=0, lt=2**31)
    """On up to this many hosts, the ranks of each would add up their gradients before these cross its link."""
    transport: Transport | None = None
    """What carries the gradients between hosts, where the library's log says so."""
    interfaces: list[str] = []
    """The interfaces or ports that the library's log names for that."""
    rdma_fault: str | None = None
    """The log's own words on why the library does not use RDMA."""
    allreduce_bytes_per_s: float | None = None
    """The bus bandwidth that a benchmark such as nccl-tests measured for large messages."""
    parameters: int | None = None
    data: DataFacts | None = None
    hosts: list[HostFacts] = Field(min_length=1)
    hosts_known: bool = True
    """Whether `hosts` lists all of the job's hosts. Imported logs may show only some."""
    ranks: list[RankFacts] = []
    """Empty where the number of ranks is not known."""
    dated: bool = True
    """Whether the times are real dates. The times of imported logs without dates start at the import."""
    gpu_times_known: bool = True
    """Whether the time between the GPUs' samples is known. Imported samples without times are set 1 s apart."""
    step_unit: str = "step"
    """What the column `step` counts: `step`, or `epoch` in imported scalars that have no steps."""
    start_step: int = Field(default=0, ge=0, lt=2**62)
    end_step: int | None = Field(default=None, ge=0, lt=2**62)
    """The steps done when the launch ended, where its table does not have a row for every step."""
    started_s: Timestamp
    prepare_s: float | None = None
    """The part of start-up spent reading and preparing data."""
    allreduce_latency_s: float | None = None
    """The time of an allreduce of one number, before the first step."""
    program: ProgramFacts | None = None
    profile: Profile | None = None
    starts_warm: bool = False
    """Whether the first recorded step already comes after warm-up, as a profiler's does."""
    stray_processes: int = 0
    """The processes that trained beside the ranks, as when a command has started several jobs at once."""
    stall_s: float | None = None
    """Set if the ranks were watched for a hang while they ran: the time without progress that counted as one."""
    alerts: list[RaisedAlert] = []
    stated: Stated = Stated()
    imported: list[ImportedFile] = []
    notes: list[str] = []
    """What the reader of a report must know about how the records came to be."""
    ended_s: Timestamp | None = None
    status: Status = "running"
    message: str | None = None
    fault: Fault | None = None
    diverged: bool | None = None
    """Whether divergence is what made the launch fail. None if that was not recorded; see `has_diverged`."""

    @model_validator(mode="before")
    @classmethod
    def _with_facts_from_config(cls, fields: Any) -> Any:
        """Fills in the facts that a launch has only as keys of its `config`."""
        if not isinstance(fields, dict) or not isinstance(fields.get("config"), dict):
            return fields
        config = fields["config"]
        completed = dict(fields)
        for fact, key in _CONFIG_KEY_OF_FACT.items():
            has_right_type = type(config.get(key)) is cls.model_fields[fact].annotation
            if has_right_type:
                completed.setdefault(fact, config[key])
        if any(config.get(key) == "fp16" for key in _COMPRESSION_KEYS):
            completed["is_compressed"] = True
        return completed

    @model_validator(mode="after")
    def _ranks_fit(self) -> Self:
        for number, rank in enumerate(self.ranks):
            if rank.rank != number or not 0 <= rank.host < len(self.hosts):
                raise ValueError("the ranks must count from 0, each on one of the hosts")
        return self

    def show_import_facts_in_config(self) -> None:
        """Adds the `import.*` keys that docs/import.md promises. hvbench itself reads the fields."""
        for fact, key in _CONFIG_KEY_OF_FACT.items():
            self.config[key] = getattr(self, fact)

    @property
    def has_diverged(self) -> bool:
        """Whether the launch failed because training diverged. Earlier releases said so only in the message."""
        if self.diverged is None:
            return (self.message or "").startswith(DIVERGED)
        return self.diverged

    @property
    def sums_by_host(self) -> bool:
        """Whether the ranks of each host added up their gradients before these crossed its link."""
        return bool(self.hosts) and goes_by_host(len(self.ranks), len(self.hosts), self.by_host_up_to)

    @property
    def synthetic_data(self) -> bool | None:
        return self.data.synthetic if self.data else None

    @property
    def has_training_config(self) -> bool:
        """Whether `config` is a whole training config. Launches that store only a few settings have no `mode`."""
        return "mode" in self.config

    def stored_count(self, key: str) -> int | None:
        """A setting such as `batch.size`. None if it is not stored, or if what is stored is no count."""
        value = self.config.get(key)
        if isinstance(value, int) and 0 < value < 2**62:
            return value
        return None

    @property
    def period_s(self) -> float | None:
        """The time between samples. None if none is stored, or if what is stored cannot be one."""
        period_s = self.config.get("monitor.period_s")
        if isinstance(period_s, int | float) and 0.001 <= period_s <= 86_400:
            return float(period_s)
        return None


class RunManifest(BaseModel):
    format: Literal["hvbench-run"] = "hvbench-run"
    format_version: int
    created_s: Timestamp


MAX_MANIFEST_BYTES = 128_000_000
Manifest = TypeVar("Manifest", bound=BaseModel)


def manifest_text(manifest: BaseModel) -> str:
    return json.dumps(manifest.model_dump(), indent=1) + "\n"


def write_manifest(path: Path, manifest: BaseModel) -> None:
    write_atomically(path, manifest_text(manifest))


def read_manifest(path: Path, kind: type[Manifest]) -> Manifest:
    try:
        return kind.model_validate(json.loads(read_at_most(path, MAX_MANIFEST_BYTES)))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "as a whole"
        raise UserError(f"{path} is damaged: {where}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def read_launches(run: RunDirectory) -> dict[int, Launch]:
    """The run's launches by number, in order, as they are stored."""
    if not run.manifest.is_file():
        if (run.path / SWEEP_MANIFEST).is_file():
            raise UserError(f"{run.path} is a sweep. Give one of the run directories in {run.path / 'runs'}.")
        fault = "has no run.json, so it is not a run directory" if run.path.exists() else "does not exist"
        raise UserError(f"{run.path} {fault}. Give the folder that the job recorded into, on rank 0's host.")
    version = read_manifest(run.manifest, RunManifest).format_version
    if version > FORMAT_VERSION:
        raise UserError(f"{run.path} has format {version}; this hvbench reads up to {FORMAT_VERSION}. Upgrade hvbench.")
    paths = {number: launch_manifest(run.launch(number)) for number in run.launch_numbers()}
    launches = {number: read_manifest(path, Launch) for number, path in paths.items() if path.exists()}
    if not launches:
        raise UserError(f"{run.path} has no launch-N/launch.json. Copy the whole run directory.")
    _require_one_run(run, launches)
    return launches


def run_id_of(launches: dict[int, Launch]) -> str:
    """The run's id. A run that began without one is known by its first launch's token."""
    for launch in launches.values():
        if launch.run_id:
            return launch.run_id
    return launches[min(launches)].token


def _require_one_run(run: RunDirectory, launches: dict[int, Launch]) -> None:
    with_id = [number for number, launch in launches.items() if launch.run_id]
    for number in with_id[1:]:
        if launches[number].run_id != launches[with_id[0]].run_id:
            raise UserError(
                f"{run.launch(with_id[0])} and {run.launch(number)} belong to different runs. "
                "Move the one away that was copied here."
            )


def last_training(run: RunDirectory) -> Launch:
    """The last launch of a run that `hvbench train` made. Any other run is refused."""
    launches = read_launches(run)
    launch = launches[max(launches)]
    if launch.source != "train":
        raise UserError(f"{run.path} holds the records of another program. This needs a run of `hvbench train`.")
    return launch
