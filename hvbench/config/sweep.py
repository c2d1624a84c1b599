"""A sweep's file: matrices of runs, and how to run them. docs/sweep.md describes it."""

import difflib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, StringConstraints

from hvbench.config.environment import checked_variables
from hvbench.config.load import Settings, checked, flatten, preset_names, read_file, shipped_files
from hvbench.config.section import Section
from hvbench.errors import UserError
from hvbench.launch.commands import Start

Value = TypeVar("Value")
Scaling = Literal["weak", "strong", "strong_steps"]
Exchange = Literal["vanilla", "wait_free", "compressed", "power_sgd"]
Engine = Literal["horovod", "ddp", "multi_worker", "plain_horovod"]
Ranks = Annotated[int, Field(ge=1, le=1024)]
_AXIS_OF_SETTING = {
    "batch.size": "batch",
    "batch.tokens": "batch",
    "exchange.mode": "exchange",
    "exchange.compression": "exchange",
}
_LONGEST_COMMAND = 10_000
_BARE_PROGRAM = re.compile(r"(\S*/)?(python[\d.]*|torchrun|horovodrun|mpirun|srun|bash|sh)")
_KEYS_OF_COMMANDS = ("command", "start", "folder", "duration_s")
# With each, what to do instead.
_KEYS_OF_WORKLOADS = {
    "workload": "Give each its own [[matrix]].",
    "engine": "To compare programs, list several commands.",
    "exchange": "To compare your program's own options, list several commands.",
    "precision": "Write vary.precision, and {precision} in the command.",
    "data": "Write the data's path into the command.",
    "settings": "Write the program's own options into the command, and variables as environment.NAME.",
}


def _one_line(text: str) -> str:
    if not text or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("it must be one line of text, and not empty")
    return text


def _commands(value: object) -> list[str]:
    """The axis `command`. No error quotes a command, which may hold a secret."""
    commands = []
    for given in value if isinstance(value, list) else [value]:
        if not isinstance(given, str) or given.lstrip().startswith("-") or _BARE_PROGRAM.fullmatch(given.strip()):
            raise ValueError('write a command as one text, like "python train.py". A list is of commands to compare')
        command = _one_line(re.sub(r"\\\r?\n|\t", " ", given).strip())
        if "\xa0" in command:
            raise ValueError("it has no-break spaces, as text from a web page does, which part no words. Retype them")
        if len(command) > _LONGEST_COMMAND:
            raise ValueError(f"it may have {_LONGEST_COMMAND:,} letters. Put a longer one into a script")
        commands.append(command)
    return commands


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _listed_or_split(value: object) -> object:
    """An axis as a list. Text, as `--set ranks=1,2` gives it, is split at its commas."""
    if not isinstance(value, str):
        return _listed(value)
    if re.search(r"\d,0\d\d\b", value):
        raise ValueError(f"a comma parts the values, so write {value} without one between the thousands")
    return [part.strip() for part in value.split(",")]


Line = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_one_line)]
Axis = Annotated[list[Value], BeforeValidator(_listed_or_split), Field(min_length=1)]
TextAxis = Annotated[list[Value], BeforeValidator(_listed), Field(min_length=1)]


class Matrix(Section):
    """Every combination of its axes is a point. None leaves a setting as the workload has it."""

    name: Line | None = None
    workload: TextAxis[Line] = []
    command: Annotated[list[str], BeforeValidator(_commands), Field(min_length=1)] = []
    """Shell commands of the user's, which take the place of workloads."""
    start: Start | None = None
    """None leaves it to each command's text."""
    folder: Line | None = None
    """The working directory of the commands."""
    duration_s: Annotated[float, Field(gt=0)] | None = None
    """A command is stopped when it has trained for this long."""
    ranks: Axis[Ranks] = [1]
    hosts: TextAxis[Line | None] = [None]
    ranks_per_host: Axis[Ranks | None] = [None]
    partition: Axis[Line | None] = [None]
    device: Axis[Literal["auto", "cpu", "gpu"] | None] = [None]
    batch: Axis[PositiveInt | None] = [None]
    precision: Axis[Literal["auto", "float32", "bfloat16", "float16"] | None] = [None]
    exchange: Axis[Exchange | None] = [None]
    engine: Axis[Engine] = ["horovod"]
    link: Axis[Line | None] = [None]
    scaling: Axis[Scaling] = ["weak"]
    steps: PositiveInt | None = None
    spread: bool = False
    each_host: bool = False
    data: Literal["optional", "required", "synthetic"] = "optional"
    settings: Settings = {}
    vary: dict[str, TextAxis[Any]] = {}
    labels: Settings = {}
    """`hvbench tune` says here which trial this is."""


class SlurmConfig(Section):
    partition: Line | None = None
    account: Line | None = None
    time: Annotated[Line | PositiveInt, Field(union_mode="left_to_right")] = "1:00:00"
    slots: Ranks | None = None
    gpu_type: Line | None = None
    sample_nodes: Annotated[int, Field(ge=1, le=1024)] = 2
    modules: Annotated[list[Line], BeforeValidator(_listed)] = []
    options: Annotated[list[Line], BeforeValidator(_listed)] = []
    save_s: Annotated[int, Field(ge=1, le=65535)] = 120


class SweepConfig(Section):
    repeats: Annotated[int, Field(ge=1, le=1000)] = 3
    stall_s: Annotated[float, Field(ge=15)] = 600.0
    controller: Literal["gloo", "mpi"] = "gloo"
    interface: Annotated[str, StringConstraints(pattern=r"^[\w.:-]+$")] | None = None
    environment: Annotated[dict[str, str | None], BeforeValidator(checked_variables)] = {}
    """None stands for a secret, whose value is kept outside the definition."""
    slurm: SlurmConfig = SlurmConfig()
    matrix: Annotated[list[Matrix], Field(min_length=1)]

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.environment.items() if value is not None}


def read_sweep(preset_or_file: str) -> Settings:
    """A sweep's file as flat settings, in which `matrix` is a list of flat settings."""
    presets = shipped_files("hvbench.presets", "sweeps")
    path = presets.get(preset_or_file, Path(preset_or_file))
    if not path.is_file():
        raise UserError(f"{preset_or_file} is neither a sweep's preset nor a file. The presets: {', '.join(presets)}.")
    settings = read_file(path)
    blocks = settings.pop("matrix", None) or [_pop_table(settings, "matrix")]
    if not isinstance(blocks, list) or not all(isinstance(block, dict) and block for block in blocks):
        raise UserError(f'{path} has no [matrix], so it is not a sweep. The least is: [matrix] workload = "deep-mnist"')
    if any("labels" in block for block in blocks) or any(key.startswith("labels.") for key in blocks[0]):
        raise UserError(f"{path}: a matrix's labels are for `hvbench tune` alone. Give it a name instead.")
    for key in (*SweepConfig.model_fields, *Matrix.model_fields):
        if f"environment.{key}" in settings:
            raise UserError(f"{path}: {key} stands under [environment], where it would be a variable. Move it.")
    defaults_of_commands = {"name": path.stem, "folder": "."}
    blocks = [defaults_of_commands | block if "command" in block else block for block in blocks]
    return settings | {"matrix": [with_whole_paths(flatten(block), path.parent) for block in blocks]}


def with_whole_paths(block: Settings, beside: Path) -> Settings:
    """A matrix with its paths made absolute, since its runs start in another folder and on other hosts."""

    def whole(value: object) -> object:
        if isinstance(value, list):
            return list(map(whole, value))
        if not isinstance(value, str) or value in preset_names() or "\0" in value:
            return value
        return str((beside / Path(value).expanduser()).resolve())

    paths = ("workload", "settings.data.path", "vary.data.path")
    made_whole = {key: whole(value) if key in paths else value for key, value in block.items()}
    if isinstance(block.get("folder"), str):
        made_whole["folder"] = whole(f"{block['folder']}/")  # With the slash, it is never a preset's name.
    return made_whole


def changed(settings: Settings, overrides: Settings, only: Collection[str] = ()) -> Settings:
    """A sweep's settings with the user's `overrides`, and with only the matrices named in `only`, if it names any.

    A key of the sweep replaces the file's. An axis or a run's key does so in every matrix.
    """
    of_sweep = {}
    of_blocks = {}
    for key, value in overrides.items():
        table = key.partition(".")[0]
        if table == "matrix":
            raise UserError(f"--set {key}: name an axis by itself, as in --set ranks=1,2.")
        if table in SweepConfig.model_fields:
            of_sweep[key] = value
        elif key in Matrix.model_fields or key.startswith(("settings.", "vary.")):
            of_blocks[key] = value
        else:
            of_blocks[f"settings.{key}"] = value
    of_blocks = with_whole_paths(of_blocks, Path())
    names = [block.get("name") for block in settings["matrix"]]
    unknown = [name for name in only if name not in names]
    if unknown:
        listed = ", ".join(str(name) for name in names if name)
        raise UserError(f"No matrix is named {unknown[0]}. The names: {listed}.")
    chosen = [block for block in settings["matrix"] if not only or block.get("name") in only]
    blocks = [block | _meant_for(block, of_blocks, chosen) for block in chosen]
    for block in blocks:
        for key in of_blocks:
            _require_not_overruled(key, block)
    return settings | of_sweep | {"matrix": blocks}


def _meant_for(block: Settings, overrides: Settings, all_blocks: list[Settings]) -> Settings:
    """The overrides for one matrix. In a sweep of both commands and workloads, each takes only those of its kind."""
    if len({"command" in other for other in all_blocks}) == 1:
        return overrides
    return {key: value for key, value in overrides.items() if not _is_of_the_other_kind(key, block)}


def _is_of_the_other_kind(key: str, block: Settings) -> bool:
    return key.partition(".")[0] in (_KEYS_OF_WORKLOADS if "command" in block else _KEYS_OF_COMMANDS)


def _require_one_kind(block: Settings) -> None:
    """Refuses a matrix that has neither a workload nor a command, or a key that means nothing to the one it has."""
    if "workload" not in block and "command" not in block:
        raise UserError('A matrix needs its workload, as in workload = "deep-mnist", or a command = "python train.py".')
    for key in block:
        if not _is_of_the_other_kind(key, block):
            continue
        if "command" not in block:
            raise UserError(f"{key} is for a matrix with a command, and this one has a workload.")
        name = "--data" if key == "settings.data.path" else key.removeprefix("settings.")
        advice = _KEYS_OF_WORKLOADS["data" if name == "--data" else key.partition(".")[0]]
        raise UserError(f"{name} is for hvbench's own workloads, and this matrix has a command. {advice}")


def _require_not_overruled(key_of_a_matrix: str, block: Settings) -> None:
    """Refuses a --set of a setting that one of the matrix's axes decides, since it would do nothing."""
    table, _, key = key_of_a_matrix.partition(".")
    if table != "settings" or "command" in block:
        return
    for axis in (f"vary.{key}", _AXIS_OF_SETTING.get(key)):
        if axis and block.get(axis) is not None:
            raise UserError(f"--set {key} would be overruled by the matrix's {axis}. Use --set {axis}=... instead.")


def sweep_config(settings: Settings) -> SweepConfig:
    """Checks a sweep's flat settings."""
    document = dict(settings)
    for table in ("environment", "slurm"):
        if table not in document:
            document[table] = _pop_table(document, table)
    document["matrix"] = [dict(block) for block in settings["matrix"]]
    for block in document["matrix"]:
        as_written = dict(block)
        for table in ("settings", "vary", "labels"):
            if table not in block:
                block[table] = _pop_table(block, table)
        _require_known(block, Matrix, "matrix.")
        _require_one_kind(as_written)
    _require_known(document, SweepConfig, "")
    if isinstance(document["slurm"], dict):
        _require_known(document["slurm"], SlurmConfig, "slurm.")
    return checked(SweepConfig, document)


def _pop_table(settings: Settings, table: str) -> Settings:
    """Removes the keys `TABLE.KEY` from `settings`, and returns their values by KEY."""
    keys = [key for key in settings if key.startswith(f"{table}.")]
    return {key.removeprefix(f"{table}."): settings.pop(key) for key in keys}


def _require_known(table: Settings, kind: type[Section], prefix: str) -> None:
    for key in table:
        if key not in kind.model_fields:
            raise UserError(f"Unknown sweep key {prefix}{key}. {_hint_for_unknown_key(key, kind)}")


def _hint_for_unknown_key(key: str, kind: type[Section]) -> str:
    homes = (("under [matrix]", Matrix), ("under [slurm]", SlurmConfig), ("at the top of the file", SweepConfig))
    for home, other_kind in homes:
        if key in other_kind.model_fields:
            return f"It belongs {home}."
    nearest = difflib.get_close_matches(key, kind.model_fields, n=1, cutoff=0.75)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return "A run's own keys go under [matrix.settings]; docs/sweep.md lists the others."
