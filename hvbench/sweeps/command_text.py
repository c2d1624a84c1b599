"""What the text of a user's command tells before it runs: its script, its launcher, and any secret in it."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.credentials import Secrets, without_credentials
from hvbench.config.load import MAX_FILE_BYTES
from hvbench.errors import UserError
from hvbench.launch.commands import Start
from hvbench.rundir.sweep import digest

_SCRIPT_ENDINGS = (".py", ".sh")
_LONGEST_LABEL = 40
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SECRET_NAME = re.compile(r"(?i)(?:^|[-_.])(password|passwd|secret|token|(?:api|access|secret|private)[-_]?key)$")
# --eos-token and --use-auth-token take no secret, so a token counts only if it looks like one.
_RANDOM_TEXT = re.compile(r"(?=.*\d|.{24})[A-Za-z0-9][\w.+/=-]{11,}")
_ADVICE_ON_SECRETS = 'Write "$NAME" in its place, and give the value with --set environment.NAME=VALUE.'


@dataclass(frozen=True)
class Launcher:
    """A program that starts ranks."""

    start: Start
    size_options: tuple[str, ...]
    """The options that say how many ranks each copy of it starts."""
    example: str
    finds_size_alone: bool = False
    """Whether it takes its size from the variables that hvbench sets, if its command gives none."""


_TORCHRUN = Launcher(
    "per_host", ("--nproc-per-node", "--nproc_per_node"), "--nproc-per-node {ranks_per_host}", finds_size_alone=True
)
_MPIRUN = Launcher("once", ("-np", "--np", "-n"), "-np {ranks} -H {hosts}")
_LAUNCHERS = {
    "torchrun": _TORCHRUN,
    "torch.distributed.run": _TORCHRUN,
    "torch.distributed.launch": _TORCHRUN,
    "accelerate": Launcher(
        "per_host",
        (),
        "launch --num_processes {ranks} --num_machines {host_count} --machine_rank {host_rank} "
        "--main_process_ip {master_addr} --main_process_port {master_port}",
    ),
    "horovodrun": Launcher("once", ("-np", "--num-proc"), "-np {ranks} -H {hosts}"),
    "mpirun": _MPIRUN,
    "mpiexec": _MPIRUN,
    "srun": Launcher("once", (), "--nodes {host_count} --ntasks {ranks}"),
    "deepspeed": Launcher("once", (), "--num_nodes {host_count} --num_gpus {ranks_per_host}"),
}


@dataclass(frozen=True)
class LauncherCall:
    name: str
    launcher: Launcher
    stated_size: str | None
    """The value of its option for the size, if the command has one."""


def words_of(command: str) -> list[str]:
    """The command's words. Those in quotes are split too, since they may be the command of an inner shell."""
    try:
        words = [part for word in shlex.split(command) for part in word.split()]
    except ValueError:
        raise UserError("A command has a quote that is not closed, or ends in a backslash.") from None
    if not words or words[0].startswith("#"):
        raise UserError("A command is only a comment, or empty.")
    return words


def program_name(command: str) -> str:
    """What people call the program: its script, its module, or else its first word."""
    words = words_of(command)
    scripts = [word for word in words if word.endswith(_SCRIPT_ENDINGS)]
    python_scripts = [word for word in scripts if word.endswith(".py")]
    modules = [word for before, word in itertools.pairwise(words) if before == "-m"]
    others = [word for word in words if not _ASSIGNMENT.match(word)]
    candidates = [*python_scripts, *modules, *reversed(scripts), *others]
    return next((Path(word).name for word in candidates if word not in _LAUNCHERS), "") or "command"


def launcher_in(command: str) -> LauncherCall | None:
    """The first known launcher before the command's Python script."""
    words = []
    for word in words_of(command):
        if word.endswith(".py"):
            break
        words += word.split("=", 1) if word.startswith("-") else [word]
    for place, word in enumerate(words):
        launcher = _LAUNCHERS.get(Path(word).name)
        is_a_value = place > 0 and words[place - 1] in ("--strategy", "--launcher")
        if launcher and not is_a_value:
            pairs = zip(words[place:], words[place + 1 :], strict=False)
            size = next((value for option, value in pairs if option in launcher.size_options), None)
            return LauncherCall(Path(word).name, launcher, size)
    return None


def scripts_digest(command: str, folder: str) -> str:
    """A digest of the Python and shell scripts that the command names, as far as this host has them."""
    texts = []
    for word in words_of(command):
        with contextlib.suppress(OSError, RuntimeError):  # Only other hosts may have it, or its ~user.
            path = Path(folder, Path(word).expanduser())
            if word.endswith(_SCRIPT_ENDINGS) and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                texts.append(path.read_text(errors="replace"))
    return digest(texts)


def labels_of(commands: list[str]) -> dict[str, str]:
    """A short name for each of some distinct commands, made of the words in which it differs from the others."""
    all_words = [words_of(command) for command in commands]
    labels = {}
    for command, words in zip(commands, all_words, strict=True):
        labels[command] = " ".join(_distinct_words(words, all_words)) or program_name(command)
    if len(commands) == 1:
        return labels
    if len(set(labels.values())) == len(commands) and max(map(len, labels.values())) <= _LONGEST_LABEL:
        return labels
    return {command: f"command {number}" for number, command in enumerate(commands, 1)}


def _distinct_words(words: list[str], all_words: list[list[str]]) -> list[str]:
    """The options, each with its value, and the other words, that not all commands have."""
    others = [_options_of(other) for other in all_words]
    distinct = [option for option in _options_of(words) if not all(option in options for options in others)]
    return [Path(option).name if option.endswith(_SCRIPT_ENDINGS) else option for option in distinct]


def _options_of(words: list[str]) -> list[str]:
    """Joins each option with the value after it, so that `--batch 64` stays together."""
    options: list[str] = []
    for word in words:
        awaits_value = bool(options) and re.fullmatch(r"-[\w.-]+", options[-1])
        if awaits_value and not word.startswith("-") and not word.endswith(_SCRIPT_ENDINGS):
            options[-1] += f" {word}"
        else:
            options.append(word)
    return options


def require_no_secret(command: str, variables: Mapping[str, str]) -> None:
    """Refuses a command that seems to hold a secret, without quoting it. `variables` are the sweep's secret ones."""
    words = words_of(command)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if "://" in word and "$" not in word and without_credentials(word) != word:
            _refuse("a URL with a login or a query")
        name, equals, value = word.partition("=")
        if not equals:
            value = following if name.startswith("-") else ""
        kind = _SECRET_NAME.search(name)
        if kind and _is_secret_value(value, is_token=kind[1].lower() == "token"):
            _refuse(f"the value of {name}")
    for name, value in variables.items():
        # Most other variables hold a path or a setting, which a command may well repeat.
        if _SECRET_NAME.search(name) and Secrets({name: value}).are_in(command):
            _refuse(f"the value of environment.{name}")


def _is_secret_value(value: str, is_token: bool) -> bool:
    if not value or value.startswith(("-", "/", "./", "~")) or "$" in value:
        return False
    return bool(_RANDOM_TEXT.fullmatch(value)) if is_token else True


def _refuse(what: str) -> None:
    raise UserError(f"A command holds {what}, which sweep.json and the reports would show. {_ADVICE_ON_SECRETS}")
