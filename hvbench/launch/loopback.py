"""Keeping a job that has only one host off the network."""

import hashlib
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

from hvbench.errors import UserError
from hvbench.files import cache_dir, replacing
from hvbench.install.toolchain import require_compiler

_SOURCE = Path(__file__).with_suffix(".cc")


def loopback_variables(environment: dict[str, str]) -> dict[str, str]:
    """What to add to `environment` so that a server that asks for every interface gets loopback."""
    library = loopback_library()
    # LD_PRELOAD cannot hold a path with a space in it, but LD_LIBRARY_PATH can.
    additions = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    variables = {}
    for name, addition in additions.items():
        before = environment.get(name)
        variables[name] = f"{before}:{addition}" if before else addition
    return variables


def loopback_library() -> Path:
    """The path of the library that turns "every interface" into loopback.

    It is compiled at first use, which is in `hvbench setup`, and kept beside Horovod for hosts without a compiler.
    """
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:8]
    name = f"hvbench-loopback/libhvbench-loopback-{platform.machine()}-{digest}.so"
    packages = Path(str(importlib.metadata.distribution("horovod").locate_file("")))
    library = packages / name
    if not library.exists() and not os.access(packages, os.W_OK):
        library = cache_dir().absolute() / name
    if not library.exists():
        _compile(library)
    return library


def _compile(library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with replacing(library) as partial:
        flags = ["-O2", "-shared", "-fPIC", "-std=c++11", "-Wl,--as-needed"]
        command = [require_compiler(), *flags, str(_SOURCE), "-o", str(partial)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            raise UserError(f"{_SOURCE}, which keeps a job off the network, did not compile:\n{result.stderr[-1000:]}")
