"""sbatch's options, which come from hvbench, from the user's `slurm.options` and from SBATCH_* variables."""

import os
import re
from collections.abc import Collection, Sequence

from hvbench.errors import UserError

_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
# Options that answer the same question. A variable for one of them would contradict a line for another.
_RIVALS = (_MEMORY_OPTIONS, ("gres", *_GPU_OPTIONS), ("requeue", "no-requeue"))
_IRREGULAR_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX", "switches": "REQ_SWITCH"}


def value_of(name: str, options: Sequence[str]) -> str | None:
    """The value of the last `--name=VALUE`, which is the one that counts. None if there is no such option."""
    for option in reversed(options):
        if _name_of(option) == name:
            return option.partition("=")[2]
    return None


def names_memory(options: Sequence[str]) -> bool:
    """Whether these options, or the environment, say how much memory a job gets."""
    return any(value_of(name, options) is not None or _variable_for(name) in os.environ for name in _MEMORY_OPTIONS)


def with_gpus(options: Sequence[str], gpu_gres: str) -> list[str]:
    """The user's options, with `gpu_gres` unless they ask for GPUs themselves. A job has one --gres for everything."""
    other_gres = value_of("gres", options)
    if any(value_of(name, options) for name in _GPU_OPTIONS) or re.search(r"\bgpu\b", other_gres or ""):
        return list(options)
    gres = f"{gpu_gres},{other_gres}" if other_gres else gpu_gres
    return [f"--gres={gres}", *(option for option in options if _name_of(option) != "gres")]


def overruling_variables(options: Sequence[str]) -> Collection[str]:
    """The variables that would beat these lines of a script, or that no sweep's job can be submitted with."""
    names = {_name_of(option) for option in options} | {"wait", "array"}
    for rivals in _RIVALS:
        if names.intersection(rivals):
            names.update(rivals)
    return {_variable_for(name) for name in names}


def directive(option: str) -> str:
    """An option as a script's #SBATCH line, in which sbatch knows double quotes and backslashes but expands nothing."""
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"--[a-z][a-z-]*", name):
        raise UserError(f"slurm.options: write {name!r} as one long option, like --qos=high.")
    if not re.fullmatch(r"[\w:@/.,+-]*", value):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


def _name_of(option: str) -> str:
    return option.partition("=")[0].removeprefix("--")


def _variable_for(name: str) -> str:
    return "SBATCH_" + _IRREGULAR_VARIABLES.get(name, name.upper().replace("-", "_"))
