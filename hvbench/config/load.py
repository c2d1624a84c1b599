"""From a preset or a file, and --set, to a checked RunConfig. Settings are flat here: {"batch.size": 64}."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from hvbench.config.bolt import PATHS_FILE, bolt_settings, is_bolt
from hvbench.config.networks import Layer
from hvbench.config.optimizers import Optimizer
from hvbench.config.rates import has_suitable_rate, step_alike, suitable_rate
from hvbench.config.run import DataConfig, MachineConfig, MonitorConfig, RunConfig
from hvbench.config.schedules import Schedule
from hvbench.config.section import Section, sentence, suggestion
from hvbench.errors import UserError

Settings = dict[str, Any]
AnySection = typing.TypeVar("AnySection", bound=Section)

MAX_FILE_BYTES = 1_000_000
HYPERPARAMETERS = "optimizer.hyperparameters."
RULE = "optimizer.name"
RATE = "schedule.learning_rate"
CHOSEN_FOR = "schedule.chosen_for"
_RATE_LIMITS = ("schedule.min_rate", "schedule.max_rate")
_ABOVE_ANY_LIMIT = 1e30
_MAX_EXTENDS_DEPTH = 16
_MAX_KEY_PARTS = 32
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){{0,999}}+"|'[^'\n]{{0,999}}+')[ \t]*+){{{_MAX_KEY_PARTS}}}"""
)
# Setting a key on the left unsets the one on the right.
_REPLACES = {"batch.size": "batch.tokens", "batch.tokens": "batch.size", "steps": "epochs", "epochs": "steps"}
# A schedule's or optimizer's own keys mean nothing to another, so a new name drops them. These stay.
_KEPT_ON_RENAME = {
    "model": set(),
    "schedule": set(Schedule.model_fields) - {"learning_rate", "chosen_for"},
    "optimizer": set(Optimizer.model_fields),
}


@dataclass(frozen=True)
class Source:
    """The settings of one preset, one file or the command line. Later sources go on top of earlier ones."""

    settings: Settings
    is_preset: bool = False


def shipped_files(package: str, folder: str = "") -> dict[str, Path]:
    """The TOML files in one of hvbench's packages, by their names without the ending."""
    return {path.stem: path for path in sorted(Path(str(resources.files(package)), folder).glob("*.toml"))}


def shipped_folder(name: str) -> Path:
    return Path(str(resources.files("hvbench.presets")), name)


def preset_names() -> list[str]:
    return list(shipped_files("hvbench.presets"))


def load_config(
    preset_or_file: str,
    overrides: Settings | None = None,
    resumed: Settings | None = None,
    check: Callable[[Settings], RunConfig] | None = None,
) -> RunConfig:
    """A checked config, in which an update rule that was chosen without a rate has one that suits it.

    `resumed` is the stored config of the run that this continues, whose rate is then kept. `check` stands in for
    `validate`, for settings that a run stored.
    """
    check = check or validate
    sources = [*_read_sources(preset_or_file), Source(overrides or {})]
    settings = _merged(sources)
    if not _lacks_rate(sources, settings):
        return check(settings)
    limits = [key for key in _RATE_LIMITS if settings.get(key) and _replaced_rule(sources, key)]
    if resumed is None:
        return check(settings | _chosen_rates(settings, limits, _replaced_rule(sources, RATE)))
    if resumed.get("schedule.name") == settings.get("schedule.name"):
        settings |= {key: resumed.get(key) for key in (RATE, CHOSEN_FOR, *limits)}
    return check(settings)


def inherited_rate(preset_or_file: str, overrides: Settings) -> Settings:
    """The setting that keeps the config's rate where `load_config` would choose another for a new rule, or else {}."""
    sources = [*_read_sources(preset_or_file), Source(overrides)]
    settings = _merged(sources)
    if _lacks_rate(sources, settings) and RATE in settings:
        return {RATE: settings[RATE]}
    return {}


def _rule_of(sources: list[Source]) -> Any:
    """The update rule of the last source that names one, or None."""
    for source in reversed(sources):
        if RULE in source.settings:
            return source.settings[RULE]
    return None


def _up_to(sources: list[Source], key: str) -> list[Source]:
    """The sources as far as the last one that sets the key. Empty if none does."""
    for last in reversed(range(len(sources))):
        if key in sources[last].settings:
            return sources[: last + 1]
    return []


def _replaced_rule(sources: list[Source], key: str) -> str | None:
    """The update rule that a rate was tuned for, if a later source has changed the rule.

    A preset's rates are for its rule, and so are those of a file that names a rule. Any others hold for every rule.
    """
    earlier = _up_to(sources, key)
    if not earlier or not (earlier[-1].is_preset or RULE in earlier[-1].settings):
        return None
    tuned_for = _rule_of(earlier)
    if tuned_for == _rule_of(sources):
        return None
    return str(tuned_for)


def _lacks_rate(sources: list[Source], settings: Settings) -> bool:
    """Whether hvbench must choose the learning rate, because no source gave one for the final update rule."""
    if not has_suitable_rate(settings.get(RULE)):
        return False
    if RATE in settings:
        return settings[RATE] is None or _replaced_rule(sources, RATE) is not None
    # Where only a new schedule dropped a tuned rate, a general one would be a step back, so validation asks for one.
    return _rule_of(_up_to(sources, RATE)) != settings[RULE]


def _chosen_rates(settings: Settings, limits: list[str], replaced_rule: str | None) -> Settings:
    """The settings that give the update rule a rate that suits it.

    `limits` are the keys of the floor or cap that were tuned with the old rate. They move in proportion.
    """
    rule = settings[RULE]
    has_old_rate = settings.get(RATE) is not None
    if has_old_rate and replaced_rule and step_alike(rule, replaced_rule):
        return {CHOSEN_FOR: rule}
    rate = suitable_rate(validate(settings | {RATE: _ABOVE_ANY_LIMIT}))
    chosen = {RATE: rate, CHOSEN_FOR: rule}
    if has_old_rate and limits:
        growth = rate / validate(settings).schedule.learning_rate
        chosen |= {key: float(settings[key]) * growth for key in limits}
    return chosen


def read_settings(preset_or_file: str) -> Settings:
    """A config's settings as written, on top of those of the files it extends. Only `load_config` chooses a rate."""
    return _merged(_read_sources(preset_or_file))


def _merged(sources: list[Source]) -> Settings:
    settings: Settings = {}
    for source in sources:
        settings = overlay(settings, source.settings)
    return settings


def _read_sources(preset_or_file: str, beside: Path = Path(), depth: int = 0) -> list[Source]:
    """A source for the preset or file, after those of the files that it extends. `beside` anchors a relative path."""
    presets = shipped_files("hvbench.presets")
    path = presets.get(preset_or_file, beside / preset_or_file)
    if not path.is_file():
        raise UserError(f"{preset_or_file} is neither a preset nor a file. The presets: {', '.join(preset_names())}.")
    if depth > _MAX_EXTENDS_DEPTH:
        raise UserError(f"{path}: `extends` goes in a circle, or deeper than {_MAX_EXTENDS_DEPTH} files.")
    document = read_document(path)
    if is_bolt(document):
        return [Source(bolt_settings(document, path, _data_prefixes(path)))]
    settings = flatten(document)
    _resolve_paths(settings, path.parent)
    extended = []
    if "extends" in settings:
        extended = _read_sources(str(settings.pop("extends")), path.parent, depth + 1)
    is_preset = path.stem in presets and path.samefile(presets[path.stem])
    return [*extended, Source(settings, is_preset)]


def _resolve_paths(settings: Settings, folder: Path) -> None:
    """Makes the paths in a file's settings absolute. They are relative to the file's `folder`."""
    data_path = settings.get("data.path")
    if isinstance(data_path, str):
        settings["data.path"] = str((folder / Path(data_path).expanduser()).resolve())
    submission = settings.get("optimizer.file")
    if isinstance(submission, str):
        submission_path = folder / Path(submission).expanduser()
        if submission_path.exists():  # Otherwise it may name a shipped submission.
            settings["optimizer.file"] = str(submission_path.resolve())


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} is missing.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, so it is not a config.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _data_prefixes(bolt_config: Path) -> list[str]:
    """The folders in Bolt's dataset_paths.toml, which lies beside the config or one folder above it."""
    for folder in bolt_config.resolve().parents[:2]:
        if (folder / PATHS_FILE).is_file():
            prefixes = read_file(folder / PATHS_FILE).get("prefixes")
            if not (isinstance(prefixes, list) and all(isinstance(prefix, str) for prefix in prefixes)):
                raise UserError(f'{folder / PATHS_FILE} needs a list of folders: prefixes = ["/data"].')
            return [str(folder / Path(prefix).expanduser()) for prefix in prefixes]
    return []


def bolt_text(preset_or_file: str) -> str | None:
    """The text of the file if it is a Bolt config, and otherwise None."""
    if preset_or_file in preset_names():
        return None
    path = Path(preset_or_file)
    return read_text(path) if is_bolt(read_document(path)) else None


def read_file(path: Path) -> Settings:
    """The flat settings of one TOML or JSON file."""
    return flatten(read_document(path))


def read_document(path: Path) -> dict[str, Any]:
    """The nested content of one TOML or JSON file."""
    kind = "JSON" if path.suffix.lower() == ".json" else "TOML"
    text = read_text(path)
    try:
        if kind == "TOML" and _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of the depth.
            raise ValueError(f"a key has more than {_MAX_KEY_PARTS} parts")
        document = parse_json(text) if kind == "JSON" else tomllib.loads(text)
        if not isinstance(document, dict):
            raise ValueError("it must be one object of settings")
        # Refuses what is nested too deeply, and a key that stands both in its table and with its dotted name.
        _without_duplicates(_flat_pairs(document))
        return document
    except (ValueError, RecursionError) as error:
        hint = ". It has no-break spaces, as text from a web page does; retype them." if "\xa0" in text else ""
        raise UserError(f"{path} is not a valid {kind} config: {error}{hint}") from None


def parse_json(text: str) -> Any:
    """Parses JSON. A key that is given twice, of which `json` alone would keep the last, raises ValueError."""
    return json.loads(text, object_pairs_hook=_without_duplicates)


def _without_duplicates(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for name, value in pairs:
        if name in seen:
            raise ValueError(f"{name} is given twice")
        seen[name] = value
    return seen


def flatten(document: Mapping[str, Any], prefix: str = "") -> Settings:
    return dict(_flat_pairs(document, prefix))


def _flat_pairs(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flat_pairs(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def parse_assignments(assignments: Sequence[str]) -> Settings:
    """The settings that `--set key=value` flags give. Plain values stay text, since the schema knows their types."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip()
        text = text.strip()
        if not (key and equals and text):
            raise UserError(f"--set takes key=value, such as --set batch.size=64, not {assignment!r}.")
        settings[key] = _assigned_value(key, text)
    return settings


def _assigned_value(key: str, text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    if not text.startswith(("[", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        raise UserError(f"--set {key}: cannot read {text}. Write a list as [1, 2].") from None


def assignments(settings: Settings) -> list[str]:
    """The flags that `parse_assignments` reads back."""

    def text(value: object) -> str:
        plain = isinstance(value, str) and re.fullmatch(r"[\w./+-]+", value) and value.lower() not in ("none", "null")
        return str(value) if plain else json.dumps(value, ensure_ascii=False)

    return [f"--set={key}={text(value)}" for key, value in settings.items()]


def overlay(base: Settings, top: Settings) -> Settings:
    """The settings `base` with `top` over them, less those of `base` that `top` makes meaningless."""
    if top.get("steps") is not None and top.get("epochs") is not None:
        raise UserError("Give steps or epochs, not both.")
    merged = dict(base)
    for section, kept in _KEPT_ON_RENAME.items():
        name = f"{section}.name"
        if name in base and top.get(name, base[name]) != base[name]:
            for key in base:
                parts = key.split(".")
                if parts[0] == section and parts[-1] not in kept:
                    del merged[key]
    for key, replaced in _REPLACES.items():
        if top.get(key) is not None:
            merged.pop(replaced, None)
    if RATE in top:
        merged.pop(CHOSEN_FOR, None)
    return merged | top


def documented_keys() -> Iterator[tuple[str, str | None, FieldInfo]]:
    """Every key, with the `name` of the variant it belongs to, if any."""
    for section, field in RunConfig.model_fields.items():
        options = typing.get_args(field.annotation) or [field.annotation]
        variants = [option for option in options if isinstance(option, type) and issubclass(option, Section)]
        if not variants:
            yield section, None, field
        for variant in variants:
            name = typing.get_args(variant.model_fields["name"].annotation)[0] if field.discriminator else None
            yield from ((f"{section}.{key}", name, inner) for key, inner in variant.model_fields.items())


def nest(settings: Settings) -> dict[str, Any]:
    """Flat settings as the nested tables that pydantic reads. It refuses an unknown key."""
    known = {key for key, _, _ in documented_keys()}
    document: dict[str, Any] = {}
    for key, value in settings.items():
        if key.startswith(HYPERPARAMETERS):
            hyperparameters = document.setdefault("optimizer", {}).setdefault("hyperparameters", {})
            if isinstance(hyperparameters, dict):
                hyperparameters[key.removeprefix(HYPERPARAMETERS)] = value
            continue
        if key not in known:
            raise _unknown_key(key, known)
        section, _, inner = key.partition(".")
        if inner:
            document.setdefault(section, {})[inner] = value
        else:
            document[key] = value
    return document


def _unknown_key(key: str, known: set[str]) -> UserError:
    ending = key.rpartition(".")[2]
    same_ending = sorted(name for name in known if key in name.split(".") or name.endswith(f".{ending}"))
    nearest = same_ending or difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {' or '.join(nearest[:3])}?" if nearest else "docs/config.md lists the keys."
    return UserError(f"Unknown config key {key}. {hint}")


def validate(settings: Settings) -> RunConfig:
    return checked(RunConfig, nest(settings))


def machine_config(settings: Settings) -> MachineConfig:
    document = {key: value for key, value in nest(settings).items() if key in MachineConfig.model_fields}
    return checked(MachineConfig, document)


def without_machine(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in MachineConfig.model_fields}


def data_config(settings: Settings) -> DataConfig:
    return checked(DataConfig, nest(settings).get("data", {}), "data")


def monitor_profile(name_or_file: str, period_s: float | None = None) -> MonitorConfig:
    shipped = shipped_files("hvbench.profiles")
    path = shipped.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        raise UserError(f"{name_or_file} is neither a profile nor a file. The profiles: {', '.join(shipped)}.")
    settings = read_file(path)
    if period_s is not None:
        settings["monitor.period_s"] = period_s
    return checked(MonitorConfig, nest(settings).get("monitor", {}), "monitor")


def checked(kind: type[AnySection], document: dict[str, Any], *prefix: str) -> AnySection:
    """Validates a section, and raises its first faults as one UserError. `prefix` is where the section stands."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        sentences = []
        for problem in error.errors()[:5]:
            location = [*prefix, *map(str, problem["loc"])]
            sentences.append(describe_problem(dict(problem), location))
        raise UserError(" ".join(sentences)) from None


def describe_problem(problem: dict[str, Any], location: list[str]) -> str:
    """One of pydantic's errors as a sentence that names the config key."""
    variant = None
    # Pydantic puts the variant's name into a location, as in (model, transformer, heads).
    if len(location) > 1 and location[0] in _KEPT_ON_RENAME:
        variant = location[1]
        location = [location[0], *location[2:]]
    key = ".".join(location)
    match problem["type"]:
        case "missing" if variant:
            return f"{location[0]} {variant} needs {key}: add --set {key}=VALUE."
        case "missing":
            return f'The config has no {key}. Set it, or start the file with extends = "PRESET".'
        case "extra_forbidden" if len(location) > 2:
            return f"Unknown config key {key}. {suggestion(location[-1], Layer.model_fields)}"
        case "extra_forbidden":
            return f"{key} does not apply to {location[0]} {variant}."
        case "union_tag_invalid" | "union_tag_not_found":
            names = dict.fromkeys(name for known, name, _ in documented_keys() if known == f"{key}.name")
            return f"{key}.name must be one of {', '.join(map(str, names))}."
        case "value_error":
            return sentence(f"{key or 'Config'}: {problem['ctx']['error']}")
    return f"{key} = {str(problem['input'])[:80]}: {problem['msg']}."
