"""The stack of a rank whose probe cannot answer, read from outside with py-spy."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

from hvbench.probe import samples, sites
from hvbench.probe.messages import Site

_TIMEOUT_S = 4.0
# The functions in which the frameworks save, compile or load their own code.
_PAUSING_FUNCTIONS = frozenset({"save", "save_file", "_compile", "func_graph_from_py_func", "_find_and_load"})


class Stack(NamedTuple):
    users_lines: list[Site]
    functions: list[str]
    """The names of all functions in it, also those of libraries."""

    def is_in_a_pause(self) -> bool:
        """Whether it evaluates, saves or compiles. A library's `train_and_evaluate` around the loop does not count."""
        users_functions = [site.function for site in self.users_lines]
        innermost_of_users = self.functions.index(users_functions[0]) if users_functions else len(self.functions)
        called = self.functions[: innermost_of_users + 1]
        return any(name in _PAUSING_FUNCTIONS or samples.names_a_pause(name) for name in called)


def stack_of(pid: int, known_files: set[str]) -> Stack | None:
    """The stack of the training thread, or None if the process cannot be read, as where ptrace is forbidden.

    `known_files` are those that the probe has taken for the user's.
    """
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    py_spy = shutil.which("py-spy", path=search_path)
    if py_spy is None:
        return None
    # Without --nonblocking, py-spy would stop the process and then wake one that was meant to be stopped.
    command = [py_spy, "dump", "--json", "--nonblocking", "--pid", str(pid)]
    try:
        threads = json.loads(subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=True).stdout)
        folder = Path(f"/proc/{pid}/cwd").resolve()
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    stacks = [
        Stack(_users_lines(thread["frames"], folder, known_files), [frame["name"] for frame in thread["frames"]])
        for thread in threads
    ]
    # The main thread is the oldest, which py-spy lists last unless it knows the threads' ids.
    for thread, stack in zip(threads, stacks, strict=True):
        if stack.users_lines and (thread.get("os_thread_id") == pid or thread.get("thread_name") == "MainThread"):
            return stack
    with_lines = [stack for stack in stacks if stack.users_lines]
    return with_lines[-1] if with_lines else Stack([], [])


def _users_lines(frames: list[dict], folder: Path, known_files: set[str]) -> list[Site]:
    lines = []
    for frame in frames:
        file = frame["filename"]
        if not file.startswith("<"):
            file = str(folder / file)
        # The job's Python need not be this one, so its standard library is told by the folder's name.
        is_standard = "/lib/python3" in file or "/lib64/python3" in file
        if file in known_files or (sites.is_users_file(file) and not is_standard):
            lines.append(sites.site_at(file, frame["line"], frame["name"]))
    return lines
