"""Keeping secrets out of what is stored and shown: a sweep's variables, and passwords and tokens in URLs."""

import contextlib
import ctypes
import fnmatch
import json
import os
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

SECRET_NAMES_VARIABLE = "HVBENCH_SECRET_NAMES"
"""Tells a job which of its variables are secret, as NAME,NAME."""

# Named one by one: a name does not tell whether a value is secret, and Horovod's own key is among its variables.
_TUNING_VARIABLES = """
    CUDA_VISIBLE_DEVICES OMP_NUM_THREADS TF_ENABLE_ONEDNN_OPTS TF_XLA_FLAGS XLA_FLAGS MALLOC_*_
    HOROVOD_CONTROLLER HOROVOD_CPU_OPERATIONS HOROVOD_CYCLE_TIME HOROVOD_FUSION_THRESHOLD HOROVOD_CACHE_CAPACITY
    HOROVOD_AUTOTUNE HOROVOD_HIERARCHICAL_ALL* HOROVOD_GLOO_IFACE HOROVOD_GLOO_TIMEOUT_SECONDS HOROVOD_STALL_*_SECONDS
    HOROVOD_GLOO_BY_HOST_UP_TO HOROVOD_IDLE_CYCLE_TIME
    NCCL_SOCKET_IFNAME NCCL_IB_DISABLE NCCL_IB_HCA NCCL_P2P_DISABLE NCCL_ALGO NCCL_PROTO NCCL_DEBUG
    OMPI_MCA_btl OMPI_MCA_pml OMPI_MCA_btl_tcp_if_include OMPI_MCA_mpi_yield_when_idle
    NVIDIA_TF32_OVERRIDE SLURM_JOB_ID SLURM_JOB_PARTITION SLURM_JOB_NODELIST
"""
_LOGIN = re.compile(r"""(?<=://)[^\s"\\]{0,2000}@""")
_QUERY = re.compile(r"""(?<=[\w/}])\?[\w-]+=[^\s"'\\]*""")
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:(\S+)@")
_ENVIRONMENT_ASSIGNMENT = re.compile(r"(?:--set=)?\s*environment\.([^=]*)=")
_SLURM_EXPORT = re.compile(r"--export=[^=]*=")
_HIDDEN = "***"
# A value such as 1 or "on" stands in every other line of a log, and hiding it there would give it away.
_SHORTEST_HIDDEN_AS_A_WORD = 4
_SHORTEST_HIDDEN_ANYWHERE = 8
# The field of /proc/self/stat with the command line's address, counted from the one after the program's name.
_ARGUMENTS_FIELD_IN_STAT = 45


def is_tuning_variable(name: str) -> bool:
    """Whether the variable is known to hold a setting, so that its value may be recorded and shown."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _TUNING_VARIABLES.split())


def without_credentials(text: str) -> str:
    """The text without the login and query of each URL. Quotes and backslashes are left, so JSON stays JSON."""
    return _QUERY.sub("", _LOGIN.sub("", text))


class Secrets:
    """The values of some variables, which are replaced by ${NAME} wherever a text has them."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._name_of = {spelling: name for name, value in variables.items() for spelling in _spellings(value)}
        longest_first = sorted(self._name_of, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_for, longest_first)))

    def are_in(self, text: str) -> bool:
        return bool(self._name_of) and self._pattern.search(text) is not None

    def hidden_in(self, text: str) -> str:
        """The text without these values, and without credentials in URLs."""
        if self._name_of:
            text = self._pattern.sub(lambda found: f"${{{self._name_of[found[0]]}}}", text)
        return without_credentials(text)


def _spellings(value: str) -> set[str]:
    """The ways in which programs print a value. A launcher puts its prefix between the lines of one."""
    parts = {value, *(line.strip() for line in value.splitlines()), *_URL_PASSWORD.findall(value)}
    spellings = set()
    for part in parts:
        if len(part) >= _SHORTEST_HIDDEN_AS_A_WORD:
            in_a_url = urllib.parse.quote(part, safe="", errors="surrogateescape")
            spellings |= {part, repr(part)[1:-1], json.dumps(part)[1:-1], in_a_url}
    return spellings


def _pattern_for(spelling: str) -> str:
    if len(spelling) >= _SHORTEST_HIDDEN_ANYWHERE:
        return re.escape(spelling)
    return rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])"


def without_secrets(text: str) -> str:
    """The text without the secret variables that a sweep gave this job, and without credentials in URLs."""
    names = os.environ.get(SECRET_NAMES_VARIABLE, "").split(",")
    return Secrets({name: os.environ[name] for name in names if name in os.environ}).hidden_in(text)


def argument_without_secrets(argument: str) -> str:
    """One word of an hvbench command, as it may be stored and shown."""
    assignment = _ENVIRONMENT_ASSIGNMENT.match(argument)
    if assignment and not is_tuning_variable(assignment[1].strip()):
        return assignment[0] + _HIDDEN
    export = _SLURM_EXPORT.search(argument)
    if export:
        return argument[: export.end()] + _HIDDEN
    return without_credentials(argument)


def hide_own_command_line() -> None:
    """Overwrites the secrets in this process's command line, which `ps` shows to everyone. sys.argv keeps them."""
    with contextlib.suppress(OSError):
        arguments = Path("/proc/self/cmdline").read_bytes()
        shown = []
        for argument in arguments.split(b"\0"):
            hidden = os.fsencode(argument_without_secrets(os.fsdecode(argument)))
            shown.append(hidden[: len(argument)])
        replacement = b"\0".join(shown).ljust(len(arguments), b"\0")
        if replacement == arguments:
            return
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        address = int(fields[_ARGUMENTS_FIELD_IN_STAT])
        if address:
            ctypes.memmove(address, replacement, len(replacement))
